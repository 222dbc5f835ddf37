//! Deletes a finished Job when its `ttlSecondsAfterFinished` is up, counted from when the hub saw it finish.

use std::sync::Arc;
use std::time::Duration;

use flotilla_api::json::Json;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::work::{ENDED, Work};
use flotilla_api::key::{Collection, ObjectKey};
use flotilla_api::{condition, time};
use flotilla_queue::Queue;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{Context, WORKERS, trouble};

const JOBS: Collection = Collection::built_in("jobs.batch");
const RECHECK: Duration = Duration::from_secs(5);

pub async fn run(context: Arc<Context>) {
    let (registry, queue) = (&context.registry, Queue::new("job-expiry"));
    let keys = queue.clone();
    let _observer = registry.cache().observe_from(&[JOBS], move |change| {
        if change.new.is_some() && change.key().collection == JOBS {
            keys.add(change.key().clone());
        }
    });
    let turn = async |key: ObjectKey| {
        let job = registry.cache().get(&key).filter(|job| !job.is_deleting() && !job.is_protected());
        let Some(job) = job else { return Ok(()) };
        match time_left(&job.value_without_managers(), Timestamp::now()) {
            Some(Duration::ZERO) if is_running(&context, &key) => queue.add_after(key, RECHECK),
            Some(Duration::ZERO) => return registry.remove(&job).await,
            Some(left) => queue.add_after(key, left),
            None => {}
        }
        Ok(())
    };
    trouble::run(&context.registry, &queue, WORKERS, turn).await;
}

/// A Job has failed as soon as it has in one cluster. The others are not cut short for that.
fn is_running(context: &Context, job: &ObjectKey) -> bool {
    let identity = Identity { group: "batch", kind: "Job", namespace: &job.namespace, name: &job.name };
    let works = context.works.named(&identity.work_name()).into_values().filter_map(|work| work.parse::<Work>().ok());
    works.filter(|work| !condition::holds(&work.status.conditions, ENDED)).any(|work| {
        let status = work.status.manifest_statuses.first().and_then(|reported| reported.status.as_ref());
        status.is_some_and(|status| !context.interpreter.vitals(work.manifest(), status).is_finished)
    })
}

fn time_left(job: &Value, now: Timestamp) -> Option<Duration> {
    let ttl = SignedDuration::from_secs(job["spec"]["ttlSecondsAfterFinished"].as_i64()?);
    let is_end = |it: &&Value| it["status"] == "True" && (it["type"] == "Complete" || it["type"] == "Failed");
    let ended = time::parse(job.items(&["status", "conditions"]).iter().find(is_end)?.text(&["lastTransitionTime"]))?;
    Some(ttl.saturating_sub(now.duration_since(ended)).try_into().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_job_that_has_ended_and_has_a_ttl_expires() {
        for (ttl, kind, status, left) in [
            (Some(90), "Complete", "True", Some(30)),
            (Some(0), "Failed", "True", Some(0)),
            (Some(0), "Complete", "False", None),
            (Some(0), "Suspended", "True", None),
            (None, "Complete", "True", None),
        ] {
            let condition = json!({"type": kind, "status": status, "lastTransitionTime": "2030-01-01T00:00:00Z"});
            let job = json!({"spec": {"ttlSecondsAfterFinished": ttl}, "status": {"conditions": [condition]}});
            let found = time_left(&job, "2030-01-01T00:01:00Z".parse().unwrap());
            assert_eq!(found, left.map(Duration::from_secs), "{ttl:?} {kind} {status}");
        }
    }
}
