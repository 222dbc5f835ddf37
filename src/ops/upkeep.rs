//! Keeps a kubeconfig from `flotilla kubeconfig` working for as long as its holder runs: it takes on the hub's new CAs,
//! and gets a new token when the old one is half spent or the hub has another key.
//!
//! A new credential is tried before it is used. Whoever edits the file is obeyed, with no restart.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_api::json::Json;
use flotilla_api::replica::{TRUST_PATH, Trust};
use flotilla_api::{codec, secret};
use flotilla_client::{Client, Config, Kubeconfig, MERGE_PATCH, object_path, tls};
use flotilla_pki as pki;
use jiff::Timestamp;
use parking_lot::RwLock;
use serde_json::{Value, json};

const PERIOD: Duration = Duration::from_secs(5);
const AUTHORITIES: &[&str] = &["cluster", "certificate-authority-data"];
const TOKEN: &[&str] = &["user", "token"];
/// In the Secret that the file is mounted from.
const SECRET_KEY: &str = "kubeconfig";

pub struct Upkeep {
    file: PathBuf,
    context: Option<String>,
    /// The client for a pod's own cluster, and the path of the Secret there. Without one, the file is rewritten.
    secret: Option<(Client, String)>,
    /// What the file held when it was last read.
    read: Value,
    held: Value,
    is_saved: bool,
    client: Arc<RwLock<Client>>,
}

impl Upkeep {
    /// `None` for any other kind of kubeconfig, whose credential is its owner's to renew.
    pub fn open(file: PathBuf, context: Option<String>, secret: Option<(&str, &str)>) -> Result<Option<Self>> {
        let Some(held) = read(&file) else { return Ok(None) };
        let secret = match secret {
            Some((namespace, name)) => {
                let cluster = Client::new(Config::in_cluster().context("cannot use the pod's service account")?)?;
                Some((cluster, object_path("v1", "secrets", namespace, name)))
            }
            None => None,
        };
        let client = Arc::new(RwLock::new(connect(&held, context.as_deref())?));
        Ok(Some(Self { file, context, secret, read: held.clone(), held, is_saved: true, client }))
    }

    /// It always has the latest credential.
    pub fn client(&self) -> Client {
        let current = self.client.clone();
        Client::from_fn(move |request| {
            let client = current.read().clone();
            async move { client.send(request).await }
        })
    }

    /// Runs until it is dropped.
    pub async fn run(mut self) {
        let mut said = String::new();
        loop {
            let complaint = self.turn().await.err().map(|error| format!("{error:#}")).unwrap_or_default();
            if !complaint.is_empty() && complaint != said {
                tracing::warn!(error = complaint, "cannot keep the credential for the hub up to date");
            }
            said = complaint;
            tokio::time::sleep(PERIOD).await;
        }
    }

    async fn turn(&mut self) -> Result<()> {
        if let Some(edited) = read(&self.file).filter(|now| *now != self.read) {
            self.read = edited.clone();
            self.take_up(edited).await?;
            self.is_saved = true;
        }
        let hub = self.client.read().clone();
        // That the hub is away is told elsewhere.
        let Ok(trust) = hub.get(TRUST_PATH).await else { return Ok(()) };
        let Trust { authorities, token_key } = serde_json::from_value(trust)?;
        // One at a time, so that an account which may not renew its token still follows the CA.
        if let Some(next) = with_authorities(&self.held, &authorities) {
            self.take_up(next).await?;
        }
        self.save().await?;
        if let Some(token) = new_token(&hub, self.held["users"][0].text(TOKEN), &token_key).await? {
            let mut next = self.held.clone();
            next["users"][0].set(TOKEN, token);
            self.take_up(next).await?;
        }
        self.save().await
    }

    async fn take_up(&mut self, document: Value) -> Result<()> {
        if document != self.held {
            let client = connect(&document, self.context.as_deref())?;
            client.get("/api").await.context("the hub refuses the new credential")?;
            tracing::info!("the credential for the hub has changed");
            (*self.client.write(), self.held, self.is_saved) = (client, document, false);
        }
        Ok(())
    }

    async fn save(&mut self) -> Result<()> {
        if self.is_saved {
            return Ok(());
        }
        let text = codec::to_yaml(&self.held);
        match &self.secret {
            Some((cluster, path)) => {
                let mut patch = json!({});
                secret::set_text(&mut patch, SECRET_KEY, &text);
                cluster.patch(path, MERGE_PATCH, &patch).await.context("cannot write its Secret")?;
            }
            None => pki::replace_file(&self.file, &text).context("a restart would lose it; see --kubeconfig-secret")?,
        }
        self.is_saved = true;
        Ok(())
    }
}

fn read(file: &std::path::Path) -> Option<Value> {
    let [document] = <[_; 1]>::try_from(codec::yaml_documents(&std::fs::read(file).ok()?).ok()?).ok()?;
    let is_issued = matches!(document.items(&["users"]), [user] if pki::peek_at_token(user.text(TOKEN)).is_some());
    let is_whole = document.items(&["clusters"]).iter().all(|cluster| !cluster.text(AUTHORITIES).is_empty());
    (is_issued && is_whole).then_some(document)
}

fn connect(document: &Value, context: Option<&str>) -> Result<Client> {
    Ok(Client::across(Kubeconfig::of(document.clone(), "the hub's kubeconfig").replicas(context)?)?)
}

/// `None` if nothing changes. A cluster that shares no CA with the hub is reached through something else.
fn with_authorities(held: &Value, pem: &str) -> Option<Value> {
    let (mut next, new) = (held.clone(), tls::certificates(pem.as_bytes())?);
    for cluster in next.items_mut(&["clusters"]) {
        let old = tls::certificates(&BASE64_STANDARD.decode(cluster.text(AUTHORITIES)).ok()?)?;
        if old != new && old.iter().any(|one| new.contains(one)) {
            cluster.set(AUTHORITIES, BASE64_STANDARD.encode(pem));
        }
    }
    (next != *held).then_some(next)
}

/// `None` unless one is due.
async fn new_token(hub: &Client, held: &str, key: &str) -> Result<Option<String>> {
    let Some((claims, own_key)) = pki::peek_at_token(held) else { return Ok(None) };
    let Some(lifetime) = claims.exp.map(|end| end - claims.iat) else { return Ok(None) };
    if own_key.as_deref() == Some(key) && Timestamp::now().as_second() < claims.iat + lifetime / 2 {
        return Ok(None);
    }
    let account = object_path("v1", "serviceaccounts", &claims.holder.namespace, &claims.holder.account.name);
    let reply = hub.create(&format!("{account}/token"), &json!({"spec": {"expirationSeconds": lifetime}})).await;
    let reply = reply.context("cannot renew the token: apply deploy/ingress/hub.yaml, which allows that")?;
    Ok(Some(reply.text(&["status", "token"]).into()))
}
