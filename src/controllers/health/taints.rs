//! Keeps each Cluster's taints in step with its conditions: the two built-in `NoSchedule` ones, and those of
//! ClusterTaintPolicies. A taint that stays keeps its time, since tolerations count from it.

use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::taint::Taint;
use flotilla_api::karmada::taint_policy::ClusterTaintPolicy;
use flotilla_api::time;
use flotilla_api::well_known::TAINT_POLICIES;
use flotilla_plan::taints::plan;
use flotilla_store::Mirror;
use serde_json::json;

use crate::events::{self, Severity};
use crate::{Context, WORKERS, trouble};

pub async fn run(context: Arc<Context>) {
    let policies = Mirror::new(context.registry.cache(), &[TAINT_POLICIES], |policy| policy.parse().ok());
    let (queue, _observer) = super::clusters_under(&context, TAINT_POLICIES, "taints");
    trouble::run(&context.registry, &queue, WORKERS, |name| reconcile(&context, &policies, name)).await;
}

async fn reconcile(context: &Context, policies: &Mirror<ClusterTaintPolicy>, name: Arc<str>) -> Result<(), ApiError> {
    let registry = &context.registry;
    let Some((object, cluster)) = super::current(context, &name) else { return Ok(()) };
    let taints = plan(&cluster, policies.all().values().map(|policy| &**policy).collect(), &time::now());
    if taints == cluster.spec.taints {
        return Ok(());
    }
    registry.edit(&object, |new| new.set(&["spec", "taints"], (!taints.is_empty()).then(|| json!(taints)))).await?;
    let listed: Vec<_> = taints.iter().map(Taint::to_string).collect();
    let message = format!("Its taints are now [{}]", listed.join(", "));
    events::record(registry, &object, Severity::Normal, "TaintClusterSucceed", &message).await;
    Ok(())
}
