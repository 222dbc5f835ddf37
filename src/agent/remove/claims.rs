//! The claims that a StatefulSet or an operator has made for a copy. They outlast it, and are marked as left behind.

use serde_json::{Value, json};

use crate::agent::copies::Address;
use crate::agent::mark;
use crate::agent::{Agent, Hub};
use crate::api::error::ApiError;
use crate::api::json::Json;
use crate::api::karmada::removal::{LEFT_BEHIND, LEFT_BY};
use crate::api::object::Object;
use crate::api::references::CLAIM;
use crate::client::{self, MERGE_PATCH};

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
        let templates = live.items(&["spec", "volumeClaimTemplates"]);
        let stems = Vec::from_iter(templates.iter().map(|template| format!("{}-{}-", template.name(), live.name())));
        let may_own = spares && address.api.api_version.contains('.') && !address.api.api_version.contains(".k8s.io/");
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
