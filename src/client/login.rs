//! Who a client is: a token, a certificate, or a plugin that hands out either. No error quotes a secret.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use flotilla_api::json::Json;
use flotilla_api::time;
use http::HeaderValue;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

#[derive(Clone, Default)]
pub struct Login {
    pub token: Option<String>,
    /// It wins over the token, if it can be read.
    pub token_file: Option<PathBuf>,
    /// `USER:PASSWORD`, in base64.
    pub basic: Option<String>,
    pub certificate: Option<Pem>,
    pub key: Option<Pem>,
    /// It is asked only if there is nothing else.
    pub plugin: Option<Arc<Plugin>>,
}

#[derive(Clone)]
pub enum Pem {
    Text(Vec<u8>),
    File(PathBuf),
}

/// What a login comes to, for now.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Credential {
    pub authorization: Option<HeaderValue>,
    /// A certificate and its key, in PEM.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
    pub expires: Option<Timestamp>,
}

/// A kubeconfig's `exec`. It runs once for all the clients that share it, since it may ask the user.
pub struct Plugin {
    exec: Value,
    /// What `provideClusterInfo` tells it.
    cluster: Value,
    issued: Mutex<Option<Credential>>,
}

impl Login {
    /// Whether reading it again may give another credential.
    pub(super) fn may_change(&self) -> bool {
        self.token_file.is_some() || self.plugin.is_some() || matches!(self.certificate, Some(Pem::File(_)))
    }

    /// It may block. `refused` is what a server has just answered with 401.
    pub(super) fn read(&self, refused: Option<&Credential>) -> Result<Credential> {
        let identity = match (&self.certificate, &self.key) {
            (Some(certificate), Some(key)) => Some((certificate.read()?, key.read()?)),
            (None, None) => None,
            _ => bail!("a client certificate and its key need each other"),
        };
        let from_file = self.token_file.as_deref().map(read_file).transpose();
        let from_file = if self.token.is_some() { from_file.unwrap_or_default() } else { from_file? };
        let authorization = match (from_file.as_ref().or(self.token.as_ref()), &self.basic, &self.plugin) {
            (Some(token), ..) => Some(header("Bearer", token)?),
            (_, Some(basic), _) => Some(header("Basic", basic)?),
            (.., Some(plugin)) if identity.is_none() => return plugin.credential(refused),
            _ => None,
        };
        Ok(Credential { authorization, identity, expires: None })
    }
}

impl Pem {
    pub(super) fn read(&self) -> Result<Vec<u8>> {
        match self {
            Self::Text(text) => Ok(text.clone()),
            Self::File(path) => read_file(path).map(Into::into),
        }
    }
}

impl Plugin {
    pub(super) fn new(exec: Value, cluster: Value) -> Self {
        Self { exec, cluster, issued: Mutex::default() }
    }

    fn credential(&self, refused: Option<&Credential>) -> Result<Credential> {
        let mut issued = self.issued.lock();
        issued.take_if(|held| Some(&*held) == refused || held.expires.is_some_and(|end| end <= Timestamp::now()));
        if let Some(held) = &*issued {
            return Ok(held.clone());
        }
        let fresh = self.run().map_err(|why| anyhow!("the plugin {}: {why:#}", self.exec.text(&["command"])))?;
        Ok(issued.insert(fresh).clone())
    }

    fn run(&self) -> Result<Credential> {
        let (exec, mode) = (&self.exec, self.exec.text(&["interactiveMode"]));
        let is_interactive = mode != "Never" && std::io::stdin().is_terminal();
        ensure!(is_interactive || mode != "Always", "it needs a terminal");
        let mut question = json!({"apiVersion": exec["apiVersion"], "kind": "ExecCredential"});
        question.set(&["spec", "interactive"], is_interactive);
        question.set(&["spec", "cluster"], (exec["provideClusterInfo"] == true).then(|| self.cluster.clone()));
        let output = Command::new(exec.text(&["command"]))
            .args(exec.items(&["args"]).iter().filter_map(Value::as_str))
            .envs(exec.items(&["env"]).iter().map(|variable| (variable.text(&["name"]), variable.text(&["value"]))))
            .env("KUBERNETES_EXEC_INFO", question.to_string())
            .stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() })
            .stderr(Stdio::inherit())
            .output()
            .map_err(|error| anyhow!("{error}. {}", exec.text(&["installHint"]).trim()))?;
        ensure!(output.status.success(), "it ended with {}", output.status);
        let answer = flotilla_api::codec::yaml_documents(&output.stdout).unwrap_or_default().pop().unwrap_or_default();
        let field = |name| Some(answer.text(&["status", name])).filter(|text| !text.is_empty());
        let identity = field("clientCertificateData").zip(field("clientKeyData"));
        ensure!(
            identity.is_some() || field("token").is_some(),
            "it printed no ExecCredential with a token or a certificate"
        );
        Ok(Credential {
            authorization: field("token").map(|token| header("Bearer", token)).transpose()?,
            identity: identity.map(|(certificate, key)| (certificate.into(), key.into())),
            expires: field("expirationTimestamp").and_then(time::parse),
        })
    }
}

fn read_file(path: &Path) -> Result<String> {
    flotilla_files::read_text(path).map_err(|error| anyhow!("cannot read {}: {error}", path.display()))
}

fn header(scheme: &str, secret: &str) -> Result<HeaderValue> {
    let value = HeaderValue::try_from(format!("{scheme} {}", secret.trim())).ok();
    let mut value = value.context("the token has a character that HTTP cannot carry")?;
    value.set_sensitive(true);
    Ok(value)
}
