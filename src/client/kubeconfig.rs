//! Finds a kubeconfig as kubectl does: the file named, else those in `KUBECONFIG`, else `~/.kube/config`.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

pub async fn load_config(file: Option<&Path>, context: Option<&str>) -> Result<kube::Config> {
    let (source, read) = match file {
        Some(file) => (file.display().to_string(), Kubeconfig::read_from(file)),
        None => ("the default kubeconfig (KUBECONFIG, or ~/.kube/config)".into(), Kubeconfig::read()),
    };
    let kubeconfig = read.map_err(|error| match error {
        // The parser quotes the lines around the fault, which may hold a key.
        KubeconfigError::Parse(_) => anyhow!("{source} is not a valid kubeconfig: check it with `kubectl config view`"),
        error => anyhow!("cannot read {source}: {}", super::causes(&error)),
    })?;
    let names: Vec<_> = kubeconfig.contexts.iter().map(|context| context.name.as_str()).collect();
    match context.or(kubeconfig.current_context.as_deref()) {
        _ if names.is_empty() => bail!("{source} has no contexts: is it a kubeconfig?"),
        Some(name) if names.contains(&name) => {}
        Some(name) => bail!("{source} has no context {name:?}: choose one of {}", names.join(", ")),
        None => bail!("{source} has no current context: choose one of {}", names.join(", ")),
    }
    let options = KubeConfigOptions { context: context.map(Into::into), ..KubeConfigOptions::default() };
    kube::Config::from_custom_kubeconfig(kubeconfig, &options).await.with_context(|| format!("cannot use {source}"))
}
