//! Kubeconfigs for this hub. Each is self-contained, so it can be copied to another machine.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_api::well_known::REPLICAS_EXTENSION;
use serde_json::{Value, json};

use super::{Error, Leaf, ServerUrl, files};

pub struct Kubeconfig<'a> {
    /// Each gets a context. The first is `flotilla`, and the current one; the next is `flotilla-2`.
    pub urls: &'a [ServerUrl],
    pub ca_pem: &'a str,
    pub user: &'a str,
    pub namespace: Option<&'a str>,
    pub credential: Credential<'a>,
}

pub enum Credential<'a> {
    Certificate(&'a Leaf),
    Token(&'a str),
}

impl Kubeconfig<'_> {
    pub fn to_yaml(&self) -> String {
        let name = |index| if index == 0 { "flotilla".into() } else { format!("flotilla-{}", index + 1) };
        let context = |name: String, cluster: String| {
            let mut context = json!({"cluster": cluster, "user": self.user});
            self.namespace.into_iter().for_each(|namespace| context["namespace"] = namespace.into());
            json!({"name": name, "context": context})
        };
        let clusters = self.urls.iter().enumerate().map(|(index, url)| {
            let mut cluster = json!({"server": url.to_string(), "certificate-authority-data": self.ca()});
            if self.urls.len() > 1 {
                let servers = Vec::from_iter(self.urls.iter().map(ToString::to_string));
                cluster["extensions"] = json!([{"name": REPLICAS_EXTENSION, "extension": {"servers": servers}}]);
            }
            json!({"name": name(index), "cluster": cluster})
        });
        // Scripts written for Karmada ask for this context by name.
        let karmada = context("karmada-apiserver".into(), name(0));
        let contexts = (0..self.urls.len()).map(|index| context(name(index), name(index))).chain([karmada]);
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name(0),
            "clusters": Vec::from_iter(clusters),
            "contexts": Vec::from_iter(contexts),
            "users": [{"name": self.user, "user": Value::from_iter(self.credentials())}],
        });
        // Each value stays on the line of its key, where scripts grep for it. Failing that, JSON is YAML too.
        let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
        serde_saphyr::to_string_with_options(&config, options).unwrap_or_else(|_| config.to_string())
    }

    /// Replaces `path`, for its owner's eyes only. kubectl edits such files, to set a default namespace for example,
    /// so one that already has these URLs and credentials is left as it is.
    pub fn write(&self, path: &Path) -> Result<(), Error> {
        let credentials = self.credentials().into_iter().map(|(_, text)| text);
        let mut parts = self.urls.iter().map(ToString::to_string).chain(credentials).chain([self.ca()]);
        let present = files::read(path)?.unwrap_or_default();
        if parts.all(|part| present.split_whitespace().any(|word| word.trim_matches('"') == part)) {
            return Ok(());
        }
        files::replace(path, &self.to_yaml())
    }

    fn ca(&self) -> String {
        BASE64_STANDARD.encode(self.ca_pem)
    }

    fn credentials(&self) -> Vec<(&'static str, String)> {
        match self.credential {
            Credential::Certificate(leaf) => vec![
                ("client-certificate-data", BASE64_STANDARD.encode(leaf.cert_pem())),
                ("client-key-data", BASE64_STANDARD.encode(leaf.key_pem())),
            ],
            Credential::Token(token) => vec![("token", token.into())],
        }
    }
}
