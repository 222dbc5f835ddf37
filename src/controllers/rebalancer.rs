//! WorkloadRebalancer: asks the scheduler, once for each listed workload, to disregard where its replicas are now.

use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::rebalancer::{ObservedWorkload, WorkloadRebalancer};
use flotilla_api::key::{Collection, ObjectKey};
use flotilla_api::object::Object;
use flotilla_api::time;
use flotilla_queue::Queue;
use flotilla_store::registry::Registry;
use jiff::{SignedDuration, Timestamp};

use super::{Context, trouble};

pub(super) const REBALANCERS: Collection = Collection::built_in("workloadrebalancers.apps.karmada.io");
const SUCCESSFUL: &str = "Successful";

pub async fn run(context: Arc<Context>) {
    let queue = Queue::new("rebalancer");
    let adding = queue.clone();
    let _observer = context.registry.cache().observe_from(&[REBALANCERS], move |change| {
        if change.key().collection == REBALANCERS {
            adding.add(change.key().clone());
        }
    });
    trouble::run(&context.registry, &queue, 1, |key| turn(&context.registry, &queue, key)).await;
}

async fn turn(registry: &Registry, queue: &Queue<ObjectKey>, key: ObjectKey) -> Result<(), ApiError> {
    let Some(object) = registry.cache().get(&key).filter(|object| !object.is_deleting()) else { return Ok(()) };
    let WorkloadRebalancer { metadata, spec, mut status, .. } = object.parse().map_err(ApiError::internal)?;
    let finished = status
        .finish_time
        .as_deref()
        .and_then(time::parse)
        .filter(|_| status.observed_generation == object.meta.generation);
    if let Some(finished) = finished {
        let Some(ttl) = spec.ttl_seconds_after_finished else { return Ok(()) };
        match (SignedDuration::from_secs(ttl.into()) - Timestamp::now().duration_since(finished)).try_into() {
            Ok(left) => queue.add_after(key, left),
            Err(_) => registry.remove(&object).await?,
        }
        return Ok(());
    }

    let made = metadata.creation_timestamp.as_deref().and_then(time::parse).filter(|_| metadata.generation <= 1);
    let asked = made.unwrap_or_else(Timestamp::now);
    let observed = &mut status.observed_workloads;
    observed.retain(|one| one.result == SUCCESSFUL || !one.result.is_empty() && spec.workloads.contains(&one.workload));
    // What succeeds is recorded even if something else fails, or the next turn would trigger it again.
    let mut failure = None;
    for workload in spec.workloads {
        if observed.iter().all(|one| one.workload != workload) {
            let (result, reason) = match super::links::binding(registry.cache(), Identity::of(&workload)).ok() {
                Some(binding) => match trigger(registry, &binding, asked).await {
                    Ok(()) => (SUCCESSFUL, ""),
                    Err(error) => {
                        failure = Some(error);
                        continue;
                    }
                },
                None => ("Failed", "ReferencedBindingNotFound"),
            };
            observed.push(ObservedWorkload { workload, result: result.into(), reason: reason.into() });
            status.finish_time = None;
        }
    }
    observed.sort_by_cached_key(|ObservedWorkload { workload: one, .. }| {
        [&one.api_version, &one.kind, &one.namespace, &one.name].map(String::clone)
    });
    status.observed_generation = object.meta.generation;
    status.finish_time = failure.is_none().then(|| status.finish_time.take().unwrap_or_else(time::now));
    registry.set_status(&object, serde_json::json!(status)).await?;
    failure.map_or(Ok(()), Err)
}

/// As in Karmada, the trigger is the time at which the rebalancer was made, unless the binding has had that one.
///
/// A rebalance is due while the trigger is later than the last decision. Times are whole seconds, so a decision that is
/// not earlier is put a second back, until the scheduler makes the next.
async fn trigger(registry: &Registry, binding: &Arc<Object>, asked: Timestamp) -> Result<(), ApiError> {
    const SECOND: SignedDuration = SignedDuration::from_secs(1);
    let mark = |new: &mut serde_json::Value| {
        let earlier = time::parse(new.text(&["spec", "rescheduleTriggeredAt"]))
            .filter(|earlier| earlier.as_second() >= asked.as_second());
        let at = earlier.map_or(asked, |it| it.checked_add(SECOND).unwrap_or(it).max(Timestamp::now()));
        new.set(&["spec", "rescheduleTriggeredAt"], time::format(at));
        let before = Timestamp::from_second(at.as_second() - 1).unwrap_or(at);
        if time::parse(new.text(&["status", "lastScheduledTime"])).is_some_and(|last| last > before) {
            new.set(&["status", "lastScheduledTime"], time::format(before));
        }
    };
    registry.edit(binding, mark).await.map(drop)
}
