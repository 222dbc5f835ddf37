//! Finds a kubeconfig as kubectl does: the file named, else those in `KUBECONFIG`, else `~/.kube/config`.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use flotilla_api::codec;
use flotilla_api::well_known::REPLICAS_EXTENSION;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

use super::failure::causes;

pub async fn load_config(file: Option<&Path>, context: Option<&str>) -> Result<kube::Config> {
    Ok(load_replicas(file, context).await?.swap_remove(0))
}

/// The context's server, and then those that its cluster lists as the same hub.
pub async fn load_replicas(file: Option<&Path>, context: Option<&str>) -> Result<Vec<kube::Config>> {
    let files = file.map_or_else(default_files, |file| Ok(vec![file.into()]))?;
    let source = files.iter().map(|file| file.display().to_string()).collect::<Vec<_>>().join(":");
    let kubeconfig = files.iter().try_fold(Kubeconfig::default(), |merged, file| {
        merged.merge(read(file)?).with_context(|| format!("{} is not a kubeconfig like the others", file.display()))
    })?;
    replicas_of(kubeconfig, &source, context).await
}

/// The same for a kubeconfig that has been read. `source` names it in errors.
pub async fn replicas_of(kubeconfig: Kubeconfig, source: &str, context: Option<&str>) -> Result<Vec<kube::Config>> {
    let names: Vec<_> = kubeconfig.contexts.iter().map(|context| context.name.as_str()).collect();
    match context.or(kubeconfig.current_context.as_deref()) {
        _ if names.is_empty() => bail!("{source} has no contexts: is it a kubeconfig?"),
        Some(name) if names.contains(&name) => {}
        Some(name) => bail!("{source} has no context {name:?}: choose one of {}", names.join(", ")),
        None => bail!("{source} has no current context: choose one of {}", names.join(", ")),
    }
    let options = KubeConfigOptions { context: context.map(Into::into), ..KubeConfigOptions::default() };
    let others = other_servers(&kubeconfig, context).unwrap_or_default();
    let config = kube::Config::from_custom_kubeconfig(kubeconfig, &options).await;
    let mut configs = vec![config.with_context(|| format!("cannot use {source}"))?; 1 + others.len()];
    for (config, url) in configs[1..].iter_mut().zip(others) {
        config.cluster_url = url.parse().with_context(|| format!("{source} lists {url:?}, which is not a URL"))?;
    }
    Ok(configs)
}

/// Like kubectl, it passes over those that do not exist.
fn default_files() -> Result<Vec<PathBuf>> {
    let listed = env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
    let home = || env::home_dir().unwrap_or_default().join(".kube/config").into_os_string();
    let list = listed.unwrap_or_else(home);
    let files: Vec<_> = env::split_paths(&list).filter(|file| file.try_exists().unwrap_or(true)).collect();
    ensure!(!files.is_empty(), "there is no kubeconfig at {}: give --kubeconfig, or export KUBECONFIG", list.display());
    Ok(files)
}

fn read(file: &Path) -> Result<Kubeconfig> {
    let mut kubeconfig = Kubeconfig::read_from(file).map_err(|error| {
        let syntax = std::fs::read(file).ok().and_then(|bytes| codec::yaml_documents(&bytes).err());
        let why = match (syntax, error) {
            (Some(syntax), _) => syntax.to_string(),
            // The parser quotes the lines around the fault, which may hold a key.
            (None, KubeconfigError::Parse(_)) => "check it with `kubectl config view`".into(),
            (None, error) => return anyhow!("cannot read {}: {}", file.display(), causes(&error)),
        };
        anyhow!("{} is not a valid kubeconfig: {why}", file.display())
    })?;
    // kubectl writes an empty one where none is chosen, and a later file's then counts.
    kubeconfig.current_context.take_if(|name| name.is_empty());
    Ok(kubeconfig)
}

/// None if the server is not on the list: someone has pointed the cluster elsewhere since.
fn other_servers(kubeconfig: &Kubeconfig, context: Option<&str>) -> Option<Vec<String>> {
    let name = context.or(kubeconfig.current_context.as_deref())?;
    let context = kubeconfig.contexts.iter().find(|each| each.name == name)?.context.as_ref()?;
    let cluster = kubeconfig.clusters.iter().find(|each| each.name == context.cluster)?.cluster.as_ref()?;
    let listed = cluster.extensions.iter().flatten().find(|each| each.name == REPLICAS_EXTENSION)?;
    let mut servers: Vec<String> = serde_json::from_value(listed.extension["servers"].clone()).ok()?;
    let own = servers.iter().position(|url| Some(url) == cluster.server.as_ref())?;
    servers.rotate_left(own);
    Some(servers.split_off(1))
}
