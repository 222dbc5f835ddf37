//! Finds a kubeconfig as kubectl does: the file named, else those in `KUBECONFIG`, else `~/.kube/config`.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

use crate::api::codec;
use crate::pki::REPLICAS_EXTENSION;

pub async fn load_config(file: Option<&Path>, context: Option<&str>) -> Result<kube::Config> {
    Ok(load_replicas(file, context).await?.swap_remove(0))
}

/// The context's server, and then those that its cluster lists as the same hub.
pub async fn load_replicas(file: Option<&Path>, context: Option<&str>) -> Result<Vec<kube::Config>> {
    let (source, read) = match file {
        Some(file) => (file.display().to_string(), Kubeconfig::read_from(file)),
        None => ("the default kubeconfig (KUBECONFIG, or ~/.kube/config)".into(), Kubeconfig::read()),
    };
    let kubeconfig = read.map_err(|error| match error {
        // The parser quotes the lines around the fault, which may hold a key.
        KubeconfigError::Parse(_) => {
            let syntax = file.and_then(|file| codec::yaml_documents(&std::fs::read(file).ok()?).err());
            let why = syntax.map_or("check it with `kubectl config view`".into(), |error| error.to_string());
            anyhow!("{source} is not a valid kubeconfig: {why}")
        }
        error => anyhow!("cannot read {source}: {}", super::causes(&error)),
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
