//! Lets each member's impersonator act as those who have been granted that member's proxy on the hub.
//!
//! The role and its binding are not called `karmada-impersonator`, so that a member can be joined to Karmada too while
//! it is being moved: each hub keeps its own, and the account has the rights of both.

use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::removal::{Fate, Reason, Removal};
use flotilla_api::well_known::{
    CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, CLUSTERS, CONFLICT_RESOLUTION, IMPERSONATOR_ACCOUNT, IMPERSONATOR_ROLE,
    NAMESPACES, SYSTEM_LABEL, WORKS, cluster_of_namespace, execution_namespace,
};
use flotilla_members::{Grants, Subjects};
use flotilla_queue::Queue;
use serde_json::{Value, json};

use super::works::{self, Wanted};
use super::{Context, WORKERS, removal, trouble};

const RBAC: &str = "rbac.authorization.k8s.io";
const KINDS: [&str; 2] = ["ClusterRole", "ClusterRoleBinding"];

pub async fn run(context: Arc<Context>) {
    let (queue, cache) = (Queue::<Arc<str>>::new("impersonation"), context.registry.cache());
    let (grants, noticed, seen) = (Grants::new(cache), queue.clone(), cache.clone());
    let _observer = cache.observe_from(&[CLUSTERS, NAMESPACES], move |change| {
        let key = change.key();
        if [CLUSTER_ROLES, CLUSTER_ROLE_BINDINGS].contains(&key.collection) {
            seen.snapshot(&CLUSTERS).range(None, None).for_each(|cluster| noticed.add(cluster.key.name.clone()));
        } else if key.collection == CLUSTERS && !change.is_only_status() {
            noticed.add(key.name.clone());
        } else if key.collection == NAMESPACES {
            cluster_of_namespace(&key.name).into_iter().for_each(|cluster| noticed.add(cluster.into()));
        } else if key.collection == WORKS && key.name.starts_with(IMPERSONATOR_ROLE) && !change.is_only_status() {
            cluster_of_namespace(&key.namespace).into_iter().for_each(|cluster| noticed.add(cluster.into()));
        }
    });
    trouble::run(&context.registry, &queue, WORKERS, |name| reconcile(&context, &grants, name)).await;
}

async fn reconcile(context: &Context, grants: &Grants, name: Arc<str>) -> Result<(), ApiError> {
    let (registry, space) = (&context.registry, execution_namespace(&name));
    // When a cluster leaves, these Works go with its namespace.
    let is_open = registry.cache().get(&NAMESPACES.key("", &space)).is_some_and(|space| !space.is_deleting());
    let Some(cluster) = context.clusters.get(&CLUSTERS.key("", &name)).filter(|_| is_open) else { return Ok(()) };
    for kind in KINDS {
        let key =
            WORKS.key(&space, &Identity { group: RBAC, kind, namespace: "", name: IMPERSONATOR_ROLE }.work_name());
        let old = registry.cache().get(&key);
        match (&cluster.spec.impersonator_secret_ref, &old) {
            (_, Some(old)) if old.is_deleting() => {}
            (Some(secret), _) => {
                let manifest = manifest(kind, &grants.of(&name), &secret.namespace);
                let labels = [(SYSTEM_LABEL.into(), "true".into())].into();
                works::write(context, &key, old.as_ref(), Wanted { manifest, labels, ..Wanted::default() }).await?;
            }
            (None, Some(old)) => {
                removal::remove(context, old, Removal { reason: Reason::ImpersonatorRemoved, fate: Fate::Delete })
                    .await?
            }
            (None, None) => {}
        }
    }
    Ok(())
}

/// As in Karmada, the account's namespace in the member is that of its token's Secret on the hub.
fn manifest(kind: &str, subjects: &Subjects, namespace: &str) -> Value {
    let mut manifest = match kind {
        "ClusterRole" => json!({"rules": subjects.rules()}),
        _ => json!({
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": IMPERSONATOR_ROLE},
            "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": IMPERSONATOR_ACCOUNT}],
        }),
    };
    manifest.set(&["apiVersion"], format!("{RBAC}/v1"));
    manifest.set(&["kind"], kind);
    // One that an earlier hub left behind would otherwise keep that hub's grants for good.
    let annotations = json!({CONFLICT_RESOLUTION: "overwrite"});
    let metadata = json!({"name": IMPERSONATOR_ROLE, "labels": {SYSTEM_LABEL: "true"}, "annotations": annotations});
    manifest.set(&["metadata"], metadata);
    manifest
}
