//! Refuses to adopt what a Karmada could still delete, or to do so with a credential that its unjoin would revoke.
//!
//! Karmada deletes any copy of its Works that has the label `karmada.io/managed`, which ours have too. A Work that
//! preserves is not enough: as it goes, Karmada writes the Work's old manifest over the copy.

use anyhow::{Context, Result, bail, ensure};
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::cluster::{OWN_ACCOUNT, SyncMode};
use flotilla_api::karmada::removal::KARMADAS_MARK;
use serde_json::Value;

use super::member::Member;
use super::plan::Step;
use super::{Adoption, Plan, title};
use crate::account::KarmadasAccess;

impl Adoption {
    pub(super) async fn check_karmada(&self, plan: &Plan) -> Result<()> {
        for (index, member) in self.members().enumerate() {
            // Karmada would take a namespace or a CRD of its own with everything in it.
            let mut containers = Vec::from_iter(Some(plan.namespace.clone()).filter(|it| !it.is_null()));
            containers.extend(plan.steps.iter().filter_map(Step::definition));
            containers.dedup();
            let mut live = Vec::new();
            for container in &containers {
                match member.find(container).await {
                    Err(error) if is_forbidden(&error) => {}
                    found => live.extend(found?),
                }
            }
            let copies = plan.steps.iter().filter_map(|step| step.copies.get(index)?.live.as_ref());
            check(member, copies.chain(&live).find(|copy| copy.label(KARMADAS_MARK).is_some())).await?;
        }
        Ok(())
    }
}

/// `sent` is something in the member that Karmada sent.
async fn check(member: &Member, sent: Option<&Value>) -> Result<()> {
    let name = member.name();
    let access = match (member.karmadas_access().await, sent) {
        (Err(error), None) if error.code == 403 => KarmadasAccess::default(),
        (read, _) => read.with_context(|| format!("cannot tell from its ClusterRoleBindings if Karmada has {name}"))?,
    };
    let has_own_account = member.cluster.spec.sync_mode != SyncMode::Push
        || member.cluster.metadata.annotations.contains_key(OWN_ACCOUNT);
    ensure!(
        has_own_account || !access.has_joined && sent.is_none(),
        "the hub reaches {name} with Karmada's account, which `karmadactl unjoin` deletes: first give it one of its \
         own with `flotilla join {name} --cluster-kubeconfig FILE`"
    );
    if let Some((sent, remedy)) = sent.zip(access.remedy()) {
        bail!("Karmada sent {} to {name}, and `karmadactl unjoin` would delete it: first {remedy}", title(sent));
    }
    Ok(())
}

fn is_forbidden(error: &anyhow::Error) -> bool {
    error.downcast_ref::<ApiError>().is_some_and(|error| error.code == 403)
}
