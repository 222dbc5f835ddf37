//! A read-only page on loopback, fed from the hub with the user's own credentials.
//!
//! It is not a proxy. The browser can ask two fixed questions, and each answer is built field by field from what the
//! hub said, so no manifest and no credential can reach the page.

mod detail;
mod gate;
mod index;
mod overview;
mod row;
mod serve;

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use flotilla_client::{Client, Config};
use parking_lot::RwLock;
use tokio::net::TcpListener;

use self::gate::Gate;
use self::index::{Index, Source};

pub struct Dashboard {
    client: Client,
    /// The hub's host and port.
    hub: String,
    /// Empty for all.
    namespace: String,
    index: RwLock<Index>,
    gate: Gate,
    on_next_link: fn(&str),
}

/// Returns the first link, and a future that serves for as long as it is polled. A link works once.
pub async fn start(
    replicas: Vec<Config>,
    namespace: String,
    port: u16,
    on_next_link: fn(&str),
) -> Result<(String, impl Future<Output = ()> + use<>)> {
    let url = replicas.first().map(|config| config.cluster_url.clone()).unwrap_or_default();
    let hub = format!("{}:{}", url.host().unwrap_or_default(), url.port_u16().unwrap_or(443));
    let client = Client::across(replicas)?;
    match client.get(&format!("{}?limit=1", Source::Bindings.path(&namespace))).await {
        Ok(_) => crate::forecast::check_namespace(&client, &namespace).await?,
        Err(error) if error.is_not_found() => {
            bail!("{hub} is not a hub, since it has no ResourceBindings: check --kubeconfig and --context")
        }
        Err(error) if error.code == 403 && namespace.is_empty() => {
            bail!("{error}: name a namespace that you may read, with -n")
        }
        Err(error) => return Err(error).with_context(|| format!("cannot read the hub at {hub}")),
    }
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .await
        .with_context(|| format!("cannot listen on 127.0.0.1:{port}; choose another --port, or none"))?;
    let gate = Gate::new(listener.local_addr()?);
    let link = gate.link();
    let dashboard = Arc::new(Dashboard { client, hub, namespace, index: RwLock::default(), gate, on_next_link });
    Ok((link, async move {
        tokio::join!(index::keep_current(&dashboard), serve::serve(&dashboard, listener));
    }))
}
