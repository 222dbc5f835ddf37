//! The claims that a StatefulSet or an operator has made for a copy. They outlast it, and are marked as left behind.

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::removal::{LEFT_BEHIND, LEFT_BY};
use flotilla_api::object::Object;
use flotilla_api::references::CLAIM;
use flotilla_client::{self as client, MERGE_PATCH};
use serde_json::{Value, json};

use crate::copies::Address;
use crate::{Agent, Hub, mark};

const WHEN_DELETED: [&str; 3] = ["spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted"];
/// An operator's object may own a StatefulSet, and that the claims.
const DEEPEST_OWNER: usize = 3;

impl<H: Hub> Agent<H> {
    /// With `spares`, also those that would be deleted with `live`. Returns that as it is afterwards.
    pub(super) async fn leave_claims(
        &self,
        work: &Object,
        (address, mut live): (&Address, Value),
        spares: bool,
    ) -> Result<Value, ApiError> {
        let (mut stems, may_own) = (stems_of(&live), spares && is_custom(address));
        let api = self.apis.read().find("v1", CLAIM).filter(|_| !stems.is_empty() || may_own);
        let Some(api) = api else { return Ok(live) };
        if live.at(&WHEN_DELETED) == "Delete" {
            if !spares {
                return Ok(live);
            }
            // Or its controller would make itself their owner again.
            let mut patch = json!({"metadata": mark::preconditions(&live)});
            patch.set(&WHEN_DELETED, "Retain");
            live = self.member.patch(&address.path(), MERGE_PATCH, &patch).await?;
        }
        let sets = self.apis.read().find("apps/v1", "StatefulSet").filter(|_| may_own);
        if let Some(sets) = sets {
            let is_owned = |set: &Value| !set.items(&["metadata", "ownerReferences"]).is_empty();
            for set in self.list(&sets, &address.namespace, is_owned, usize::MAX).await? {
                if self.leads_to(&set["metadata"]["ownerReferences"][0], set.namespace(), &live).await? {
                    stems.extend(stems_of(&set));
                }
            }
        }
        let is_numbered = |claim: &Value| {
            stems.iter().any(|stem| claim.name().strip_prefix(stem).is_some_and(|rest| rest.parse::<u32>().is_ok()))
        };
        let may_be_its =
            |claim: &Value| is_numbered(claim) || !claim.items(&["metadata", "ownerReferences"]).is_empty();
        for claim in self.list(&api, &address.namespace, may_be_its, usize::MAX).await? {
            let (all, mut others) = (claim.items(&["metadata", "ownerReferences"]), Vec::new());
            for owner in all {
                if !spares || !self.leads_to(owner, claim.namespace(), &live).await? {
                    others.push(owner);
                }
            }
            if is_numbered(&claim) || others.len() < all.len() {
                let mut patch = json!({"metadata": mark::preconditions(&claim)});
                patch.set(&["metadata", "labels", LEFT_BEHIND], "true");
                patch.set(&["metadata", "annotations", LEFT_BY], &*work.key.name);
                patch.set(&["metadata", "ownerReferences"], json!(others));
                let path = client::object_path("v1", &api.plural, claim.namespace(), claim.name());
                self.member.patch(&path, MERGE_PATCH, &patch).await?;
            }
        }
        Ok(live)
    }

    /// A copy that has come back, and now runs on without the hub, has taken up the claims that it once left.
    pub(super) async fn reclaim(&self, work: &Object, address: &Address, live: &Value) -> Result<(), ApiError> {
        let api = self.apis.read().find("v1", CLAIM).filter(|_| !stems_of(live).is_empty() || is_custom(address));
        let Some(api) = api else { return Ok(()) };
        let was_left = |claim: &Value| claim.annotation(LEFT_BY) == Some(&work.key.name);
        for claim in self.list(&api, &address.namespace, was_left, usize::MAX).await? {
            let patch = json!({"metadata": {"labels": {LEFT_BEHIND: null}, "annotations": {LEFT_BY: null}}});
            let path = client::object_path("v1", &api.plural, claim.namespace(), claim.name());
            self.member.patch(&path, MERGE_PATCH, &patch).await?;
        }
        Ok(())
    }

    /// Whether deleting `copy` would delete `owner`. A pod's own claim is meant to go with it.
    async fn leads_to(&self, owner: &Value, namespace: &str, copy: &Value) -> Result<bool, ApiError> {
        let mut owner = owner.clone();
        for _ in 0..DEEPEST_OWNER {
            if owner["uid"] == copy["metadata"]["uid"] {
                return Ok(true);
            }
            let api = self.apis.read().find(owner.text(&["apiVersion"]), owner.text(&["kind"]));
            let Some(api) = api.filter(|api| api.kind != "Pod") else { break };
            let home = if api.namespaced { namespace } else { "" };
            let path = client::object_path(&api.api_version, &api.plural, home, owner.text(&["name"]));
            owner = self.member.find(&path).await?.unwrap_or_default()["metadata"]["ownerReferences"][0].take();
        }
        Ok(false)
    }
}

/// How the names of a StatefulSet's claims begin.
fn stems_of(set: &Value) -> Vec<String> {
    let templates = set.items(&["spec", "volumeClaimTemplates"]);
    templates.iter().map(|template| format!("{}-{}-", template.name(), set.name())).collect()
}

fn is_custom(address: &Address) -> bool {
    address.api.api_version.contains('.') && !address.api.api_version.contains(".k8s.io/")
}
