//! Changes the hub's list of void credentials.

use anyhow::Result;
use flotilla_api::json::Json;
use flotilla_api::revocation::{self, NAME, RESTORED};
use flotilla_api::well_known::SYSTEM_NAMESPACE;
use flotilla_client::{Client, MERGE_PATCH, object_path};
use serde_json::{Map, Value, json};

fn path(name: &str) -> String {
    object_path("v1", "configmaps", SYSTEM_NAMESPACE, name)
}

pub async fn revoke(hub: &Client, entries: Vec<(String, String)>) -> Result<()> {
    match hub.create(path("").trim_end_matches('/'), &revocation::empty()).await {
        Err(error) if error.code != 409 => return Err(error.into()),
        _ => {}
    }
    let data = Map::from_iter(entries.into_iter().map(|(key, value)| (key, value.into())));
    Ok(hub.patch(&path(NAME), MERGE_PATCH, &json!({"data": data})).await.map(drop)?)
}

/// The time of the restore that holds the older credentials back, if one does.
pub async fn held_since(hub: &Client) -> Result<Option<String>> {
    Ok(hub.find(&path(NAME)).await?.and_then(|list| list["data"][RESTORED].as_str().map(String::from)))
}

/// Who has rights by a role binding that is not Kubernetes' own, and which bootstrap tokens there are.
pub async fn holders(hub: &Client) -> Result<Vec<String>> {
    let mut holders = std::collections::BTreeSet::new();
    for plural in ["clusterrolebindings", "rolebindings"] {
        let all = hub.get(&format!("/apis/rbac.authorization.k8s.io/v1/{plural}")).await?;
        for binding in all.items(&["items"]).iter().filter(|binding| !binding.name().starts_with("system:")) {
            let (role, home) =
                (binding.text(&["roleRef", "name"]), Some(binding.namespace()).filter(|it| !it.is_empty()));
            holders.extend(binding.items(&["subjects"]).iter().map(|subject| {
                let name = format!("{}/{}", subject.text(&["namespace"]), subject.text(&["name"]));
                let place = home.map(|home| format!(" in {home}")).unwrap_or_default();
                format!("{} {}: {role}{place}", subject.text(&["kind"]), name.trim_start_matches('/'))
            }));
        }
    }
    let tokens =
        hub.get("/api/v1/namespaces/kube-system/secrets?fieldSelector=type%3Dbootstrap.kubernetes.io/token").await?;
    holders.extend(tokens.items(&["items"]).iter().map(|token: &Value| format!("Secret kube-system/{}", token.name())));
    Ok(holders.into_iter().collect())
}

pub async fn release(hub: &Client) -> Result<()> {
    Ok(hub.patch(&path(NAME), MERGE_PATCH, &json!({"data": {RESTORED: null}})).await.map(drop)?)
}
