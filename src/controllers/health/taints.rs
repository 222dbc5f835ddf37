//! Keeps each Cluster's taints in step with its conditions: the two built-in `NoSchedule` ones, and those of
//! ClusterTaintPolicies. A taint that stays keeps its time, since tolerations count from it.

use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::taint::Taint;
use flotilla_api::karmada::taint_policy::ClusterTaintPolicy;
use flotilla_api::time;
use flotilla_api::well_known::{CLUSTERS, TAINT_POLICIES};
use flotilla_plan::taints::plan;
use flotilla_queue::Queue;
use flotilla_store::Mirror;
use serde_json::json;

use crate::events::{self, Severity};
use crate::{Context, WORKERS, trouble};

pub async fn run(context: Arc<Context>) {
    let (cache, queue) = (context.registry.cache(), Queue::<Arc<str>>::new("taints"));
    let policies = Mirror::new(cache, &[TAINT_POLICIES], |policy| policy.parse().ok());
    let (noticed, observing) = (queue.clone(), context.clone());
    let _observer = cache.observe(move |change| {
        if change.key().collection == CLUSTERS {
            noticed.add(change.key().name.clone());
        } else if change.key().collection == TAINT_POLICIES {
            observing.clusters.all().keys().for_each(|cluster| noticed.add(cluster.name.clone()));
        }
    });
    trouble::run(&context.registry, &queue, WORKERS, |name| reconcile(&context, &policies, name)).await;
}

async fn reconcile(context: &Context, policies: &Mirror<ClusterTaintPolicy>, name: Arc<str>) -> Result<(), ApiError> {
    let (registry, key) = (&context.registry, CLUSTERS.key("", &name));
    let Some((object, cluster)) = registry.cache().get(&key).zip(context.clusters.get(&key)) else { return Ok(()) };
    // The change that set the two apart brings us back.
    if cluster.metadata.resource_version != object.revision.to_string() {
        return Ok(());
    }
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
