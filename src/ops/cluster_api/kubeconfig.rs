//! Reads the kubeconfig in a Cluster API Secret as data alone.
//!
//! Whoever may write that Secret must not get to run a program here, or have a local file sent to a server of theirs.
//! So only the fields that are known to do neither are allowed, in any entry.

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_api::codec;
use flotilla_api::json::Json;
use flotilla_client::{Config, Kubeconfig};
use serde_json::Value;

const OF_A_CLUSTER: &[&str] = &[
    "server",
    "certificate-authority-data",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "proxy-url",
    "disable-compression",
    "extensions",
];
const OF_A_USER: &[&str] =
    &["token", "client-certificate-data", "client-key-data", "username", "password", "extensions"];

/// No error quotes a value of the kubeconfig's credentials.
pub fn config_in(secret: &Value) -> Result<Config> {
    let bytes = BASE64_STANDARD.decode(secret.text(&["data", "value"])).unwrap_or_default();
    let documents = codec::yaml_documents(&bytes).map_err(|_| anyhow!("its key `value` is not YAML"))?;
    let document = documents.into_iter().next().context("it has no kubeconfig under the key `value`")?;
    for (list, sort, allowed) in [("clusters", "cluster", OF_A_CLUSTER), ("users", "user", OF_A_USER)] {
        let fields = document.items(&[list]).iter().filter_map(|entry| entry[sort].as_object()).flatten();
        for (field, _) in fields.filter(|(_, value)| !value.is_null() && *value != "") {
            ensure!(
                allowed.contains(&field.as_str()),
                "its {sort} has {field:?}, and only credentials that are in the Secret itself are used: join it by hand"
            );
        }
    }
    let config = Kubeconfig::of(document, "its kubeconfig").replicas(None)?.swap_remove(0);
    ensure!(config.cluster_url.scheme_str() == Some("https"), "its server is not https: join it by hand");
    Ok(config)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn nothing_that_runs_a_program_or_names_a_file_is_accepted() {
        for (cluster, user, refusal) in [
            (json!({}), json!({"exec": null, "tokenFile": ""}), None),
            (json!({}), json!({"exec": {"command": "plugin"}}), Some("\"exec\"")),
            (json!({}), json!({"auth-provider": {"name": "oidc"}}), Some("\"auth-provider\"")),
            (json!({}), json!({"tokenFile": "token"}), Some("\"tokenFile\"")),
            (json!({}), json!({"client-key": "key"}), Some("\"client-key\"")),
            (json!({}), json!({"client-certificate": "crt"}), Some("\"client-certificate\"")),
            (json!({}), json!({"yet-unknown": "x"}), Some("\"yet-unknown\"")),
            (json!({"certificate-authority": "ca"}), json!({}), Some("\"certificate-authority\"")),
            (json!({"server": "http://east.example"}), json!({}), Some("not https")),
        ] {
            let mut both = json!({"cluster": {"server": "https://east.example"}, "user": {"token": "hush"}});
            json_patch::merge(&mut both, &json!({"cluster": cluster, "user": user}));
            let kubeconfig = json!({
                "current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
                "clusters": [{"name": "c", "cluster": both["cluster"]}], "users": [{"name": "u", "user": both["user"]}],
            });
            let read = config_in(&json!({"data": {"value": BASE64_STANDARD.encode(kubeconfig.to_string())}}));
            match (read.map_err(|error| format!("{error:#}")), refusal) {
                (Ok(config), None) => assert_eq!(config.login.token.as_deref(), Some("hush")),
                (Err(error), Some(words)) => assert!(error.contains(words) && !error.contains("hush"), "{error}"),
                (read, _) => panic!("{both}: {:?}", read.map(drop)),
            }
        }
        assert!(config_in(&json!({})).is_err());
    }
}
