//! Which template a member's pod belongs to.
//!
//! Kubernetes' own controllers name what they make after its owner, so a list needs to read nothing but the pods.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use flotilla_api::karmada::binding::ObjectReference;
use flotilla_api::karmada::cluster::ClusterStatus;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::object::{ObjectMeta, OwnerReference};
use flotilla_api::resource::group_and_version;
use flotilla_api::well_known::{CLUSTERS, MANAGED_LABEL, WORK_NAME, WORK_NAMESPACE, execution_namespace};
use flotilla_search::{Form, Missing, Source};
use parking_lot::Mutex;

use super::sent::Sent;
use super::{Found, Pods};

pub(super) const HASH: &str = "pod-template-hash";
const MAX_DEPTH: usize = 8;
const MAX_PARENTS: usize = 20_000;
const PARENTS_LAST: Duration = Duration::from_secs(300);

/// By cluster and UID, the owner of an object between a pod and a custom resource, and when that was read.
pub(super) type Parents = Mutex<HashMap<(String, String), (Instant, Option<OwnerReference>)>>;

impl Pods {
    pub(super) async fn template_of(
        &self,
        sent: &mut Sent,
        cluster: &str,
        pod: &ObjectMeta,
    ) -> Result<Option<Arc<ObjectReference>>, Missing> {
        let named = by_names(pod).into_iter().find_map(|identity| sent.in_cluster(cluster, identity));
        if named.is_some() || !sent.has_custom(&pod.namespace) {
            return Ok(named);
        }
        let mut next = controller(pod).cloned();
        for _ in 0..MAX_DEPTH {
            let Some(owner) = next else { break };
            if let Some(template) = sent.in_cluster(cluster, identity(&owner, &pod.namespace)) {
                return Ok(Some(template));
            }
            next = self.parent(cluster, &pod.namespace, &owner).await?;
        }
        Ok(None)
    }

    /// Whether the pod's owners, read now and matched by UID, lead to a copy of `template` with the hub's mark.
    pub(super) async fn is_proven(&self, pod: &Found, template: &ObjectReference) -> Result<bool, Missing> {
        let marks =
            [(WORK_NAME, Identity::of(template).work_name()), (WORK_NAMESPACE, execution_namespace(&pod.cluster))];
        let mut meta = pod.meta.clone();
        for _ in 0..MAX_DEPTH {
            if meta.name == template.name
                && meta.labels.contains_key(MANAGED_LABEL)
                && marks.iter().all(|(key, value)| meta.annotations.get(*key) == Some(value))
            {
                return Ok(true);
            }
            let Some(owner) = controller(&meta) else { break };
            let Some(owner) = self.read(&pod.cluster, &pod.meta.namespace, owner).await? else { break };
            meta = owner;
        }
        Ok(false)
    }

    async fn parent(
        &self,
        cluster: &str,
        namespace: &str,
        of: &OwnerReference,
    ) -> Result<Option<OwnerReference>, Missing> {
        let key = (cluster.to_owned(), of.uid.clone());
        if let Some((_, parent)) = self.parents.lock().get(&key).filter(|(read, _)| read.elapsed() < PARENTS_LAST) {
            return Ok(parent.clone());
        }
        let parent = self.read(cluster, namespace, of).await?.as_ref().and_then(controller).cloned();
        let mut parents = self.parents.lock();
        if parents.len() >= MAX_PARENTS {
            parents.clear();
        }
        parents.insert(key, (Instant::now(), parent.clone()));
        Ok(parent)
    }

    async fn read(
        &self,
        cluster: &str,
        namespace: &str,
        owner: &OwnerReference,
    ) -> Result<Option<ObjectMeta>, Missing> {
        let Some(plural) = self.plural(cluster, owner) else { return Ok(None) };
        let search = self.search(&owner.api_version, (&owner.kind, &plural), &owner.name, Form::Metadata);
        let found = search.one(&Source::new(cluster, namespace)).await?;
        Ok(found.map(|found| Found::new(found).meta).filter(|meta| meta.uid == owner.uid))
    }

    fn plural(&self, cluster: &str, OwnerReference { api_version, kind, .. }: &OwnerReference) -> Option<String> {
        if let Some(resource) = self.registry.catalog().by_kind(api_version, kind) {
            return Some(resource.plural.clone());
        }
        let status: ClusterStatus = self.registry.cache().get(&CLUSTERS.key("", cluster))?.status().ok()?;
        let served = status.api_enablements.iter().filter(|api| api.group_version == *api_version);
        served
            .flat_map(|api| &api.resources)
            .find(|resource| resource.kind == *kind)
            .map(|resource| resource.name.clone())
    }
}

/// What the pod would belong to, if each is a template.
fn by_names(pod: &ObjectMeta) -> Vec<Identity<'_>> {
    let namespace = &*pod.namespace;
    let Some(owner) = controller(pod).map(|owner| identity(owner, namespace)) else {
        return vec![Identity { group: "", kind: "Pod", namespace, name: &pod.name }];
    };
    let maker = owner.name.rsplit_once('-').and_then(|(name, suffix)| match (owner.group, owner.kind) {
        ("apps", "ReplicaSet") if pod.labels.get(HASH)? == suffix => {
            Some(Identity { kind: "Deployment", name, ..owner })
        }
        // The minutes since 1970.
        ("batch", "Job") if suffix.len() == 8 && suffix.bytes().all(|byte| byte.is_ascii_digit()) => {
            Some(Identity { kind: "CronJob", name, ..owner })
        }
        _ => None,
    });
    [owner].into_iter().chain(maker).collect()
}

pub(super) fn controller(meta: &ObjectMeta) -> Option<&OwnerReference> {
    meta.owner_references.iter().find(|owner| owner.controller == Some(true)).or(meta.owner_references.first())
}

fn identity<'a>(owner: &'a OwnerReference, namespace: &'a str) -> Identity<'a> {
    Identity { group: group_and_version(&owner.api_version).0, kind: &owner.kind, namespace, name: &owner.name }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_belongs_to_its_owner_or_to_what_named_that() {
        let cases = [
            (json!(null), "Pod n/p"),
            (json!(["apps/v1", "ReplicaSet", "web-api-7d4b"]), "ReplicaSet n/web-api-7d4b, Deployment n/web-api"),
            (json!(["apps/v1", "ReplicaSet", "web-api"]), "ReplicaSet n/web-api"),
            (json!(["other.io/v1", "ReplicaSet", "web-7d4b"]), "ReplicaSet n/web-7d4b"),
            (json!(["apps/v1", "StatefulSet", "db-7d4b"]), "StatefulSet n/db-7d4b"),
            (json!(["batch/v1", "Job", "report-29977800"]), "Job n/report-29977800, CronJob n/report"),
            (json!(["batch/v1", "Job", "report-2"]), "Job n/report-2"),
        ];
        for (owner, expected) in cases {
            let owners = owner.as_array().map(|it| json!({"apiVersion": it[0], "kind": it[1], "name": it[2]}));
            let pod = json!({"name": "p", "namespace": "n", "labels": {HASH: "7d4b"}, "ownerReferences": Vec::from_iter(owners)});
            let pod = serde_json::from_value(pod).unwrap();
            assert_eq!(Vec::from_iter(by_names(&pod).iter().map(ToString::to_string)).join(", "), expected);
        }
    }
}
