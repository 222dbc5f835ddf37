//! Trades a bootstrap token for an agent's credential. The key is made here, and never leaves for the hub.

use anyhow::{Context, Result, bail, ensure};
use flotilla_api::enrolment::{Application, Issued, REGISTER_PATH};
use flotilla_client::{Client, Config};
use flotilla_pki::{self as pki, ServerUrl};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::json;

use super::credential::{self, Credential};
use super::{Pin, Storage, trust};

/// Nothing is asked of the hub until it is known that the credential can be kept.
pub async fn register(
    urls: &[ServerUrl],
    token: &str,
    pins: &[Pin],
    application: Application,
    storage: &Storage,
) -> Result<()> {
    let server = first_genuine(credential::replicas(&credential::with_token(urls, token)?)?, pins).await?;
    if let Some(held) = storage.load().await? {
        let trusted = Vec::from_iter(CertificateDer::pem_slice_iter(&held.authorities()).flatten());
        let is_same_hub = trusted.iter().filter_map(|authority| Pin::of(authority)).any(|pin| pins.contains(&pin));
        ensure!(
            held.cluster == application.name && is_same_hub,
            "{storage} holds the credential of the cluster {}{}: if that is no longer needed, delete it first",
            held.cluster,
            if is_same_hub { "" } else { ", under another CA" },
        );
    }
    storage.check_writable().await?;

    let (key, request) = pki::new_request()?;
    let (url, name) = (server.cluster_url.clone(), application.name.clone());
    let reply = Client::new(server)?.create(REGISTER_PATH, &json!(Application { request, ..application })).await;
    let reply = match reply {
        Err(error) if error.code == 401 => {
            bail!("the token is unknown, used or expired: run `flotilla token create` again")
        }
        reply => reply.with_context(|| format!("the hub at {url} did not register {name}"))?,
    };
    let issued: Issued = serde_json::from_value(reply).context("the hub's answer cannot be read")?;
    storage.save(&Credential::new(urls, &issued, &key)?).await.with_context(|| {
        format!(
            "{name} is registered, but must be again, with a token from `flotilla token create --cluster-name {name}`"
        )
    })
}

/// The first replica that shows a pinned CA, set to trust only that.
async fn first_genuine(replicas: Vec<Config>, pins: &[Pin]) -> Result<Config> {
    let mut failures = Vec::new();
    for mut replica in replicas {
        match trust::pinned_authorities(&replica, pins).await {
            Ok(authorities) => {
                replica.root_cert = Some(authorities);
                return Ok(replica);
            }
            Err(error) => failures.push(format!("{}: {error:#}", replica.cluster_url)),
        }
    }
    bail!("cannot reach the hub at {}", failures.join(", nor at "))
}
