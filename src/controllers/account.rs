//! Gives up the hub's account in a member that is leaving, as the last thing that it does with it.
//!
//! Whichever part went first would leave no right to delete the others. So they are given to the binding, and the
//! member collects them once that has gone.

use std::time::Duration;

use flotilla_api::error::ApiError;
use flotilla_api::karmada::cluster::{Cluster, OWN_ACCOUNT, OWN_ROLE_PREFIX};
use flotilla_api::karmada::removal::{Standing, Unjoin};
use flotilla_api::object::Object;
use flotilla_api::well_known::SECRETS;
use flotilla_client::{Client, MERGE_PATCH, member_client, object_path, within};
use serde_json::json;

use crate::Context;
use crate::events::{self, Severity};

const RBAC: &str = "rbac.authorization.k8s.io/v1";
const TIMEOUT: Duration = Duration::from_secs(10);

/// Only one that `flotilla join` made. A member that does not answer holds nothing up.
pub async fn close(context: &Context, object: &Object) {
    let Ok(cluster) = object.parse::<Cluster>() else { return };
    let Some((account, token)) = cluster.metadata.annotations.get(OWN_ACCOUNT).zip(cluster.spec.secret_ref.as_ref())
    else {
        return;
    };
    let standing = Standing::of(&cluster);
    if standing.unjoin == Some(Unjoin::Abandon) || standing.is_restored {
        return;
    }
    let secret = context.registry.cache().get(&SECRETS.key(&token.namespace, &token.name));
    let closing = async {
        let member = member_client(&cluster.spec, &secret.map(|secret| secret.value()).unwrap_or_default())?;
        delete(&member, &token.namespace, account).await
    };
    match within(TIMEOUT, closing).await {
        Err(error) if ![401, 403, 404].contains(&error.code) => {
            let message =
                format!("delete the ClusterRoleBinding {OWN_ROLE_PREFIX}{account} in the member by hand: {error}");
            tracing::warn!(cluster = %object.key.name, "{message}");
            events::record(&context.registry, object, Severity::Warning, "AccountLeftOpen", &message).await;
        }
        _ => {}
    }
}

async fn delete(member: &Client, namespace: &str, account: &str) -> Result<(), ApiError> {
    let role = format!("{OWN_ROLE_PREFIX}{account}");
    let binding = object_path(RBAC, "clusterrolebindings", "", &role);
    let uid = member.get(&binding).await?["metadata"]["uid"].take();
    let owner = json!({"apiVersion": RBAC, "kind": "ClusterRoleBinding", "name": role, "uid": uid});
    let own = ["serviceaccounts", "secrets"].map(|plural| object_path("v1", plural, namespace, account));
    for path in own.into_iter().chain([object_path(RBAC, "clusterroles", "", &role)]) {
        let given = member.patch(&path, MERGE_PATCH, &json!({"metadata": {"ownerReferences": [owner]}})).await;
        given.map(drop).or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })?;
    }
    member.delete(&binding, json!({"uid": uid})).await.map(drop)
}
