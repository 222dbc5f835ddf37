//! Publishes the hub's questions, and deletes the Lease of a replica that has fallen silent.
//!
//! The questions follow from what is stored, so a new leader asks the same ones and no count starts over. Silence is timed
//! on this process's own clock, so a replica's wrong clock does no harm.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::ResourceBinding;
use flotilla_api::karmada::front_door::{MAX_QUESTIONS, QUESTIONS, Question, REPORT};
use flotilla_api::key::{ObjectKey, Revision};
use flotilla_api::object::Object;
use flotilla_api::selector::Labels;
use flotilla_api::well_known::{BINDINGS, WORKS, cluster_of_namespace};
use flotilla_queue::Queue;
use flotilla_store::Mirror;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use super::{ASKS, is_lease, key, withdrawals};
use crate::{Context, WORKERS, trouble};

/// Whatever a Lease says of its own duration.
const MAX_SILENCE: u64 = 300;
/// Of all questions, under the limit on an object's annotations.
const MAX_BYTES: usize = 250 << 10;

struct Keeper {
    context: Arc<Context>,
    queue: Queue<ObjectKey>,
    questions: Mirror<Vec<Question>>,
    /// The latest version of each replica's Lease, and when it was first seen.
    heard: Mutex<HashMap<ObjectKey, (Revision, Instant)>>,
}

pub async fn run(context: Arc<Context>) {
    let (registry, queue) = (&context.registry, Queue::new("front-doors"));
    let questions = Mirror::new(registry.cache(), &[WORKS, BINDINGS], questions_of);
    let keeper = Keeper { context: context.clone(), queue: queue.clone(), questions, heard: Mutex::default() };
    let _observer = registry.cache().observe(move |change| {
        let asks = |it: &Arc<Object>| withdrawals::is_marked(it) || it.meta.labels.value_of(ASKS).is_some();
        if is_lease(change.key()) {
            queue.add(change.key().clone());
            queue.add(key());
        } else if change.old.iter().chain(&change.new).any(asks) {
            queue.add(key());
        }
    });
    let turn =
        async |lease: ObjectKey| if lease == key() { keeper.publish().await } else { keeper.expire(lease).await };
    trouble::run(registry, &keeper.queue, WORKERS, turn).await;
}

fn questions_of(object: &Object) -> Option<Vec<Question>> {
    if object.key.collection == BINDINGS {
        object.meta.labels.value_of(ASKS)?;
        let binding: ResourceBinding = object.parse().ok()?;
        return Some(binding.spec.rollout?.questions(&object.key.namespace, &binding.status.rollout?));
    }
    let withdrawal = withdrawals::mark_of(object).filter(|_| !object.is_deleting())?;
    let cluster = cluster_of_namespace(&object.key.namespace)?;
    Some(withdrawal.services.iter().map(|service| withdrawal.question(service, cluster)).collect())
}

impl Keeper {
    async fn publish(&self) -> Result<(), ApiError> {
        let Context { registry, front_doors, .. } = &*self.context;
        let all = self.questions.all();
        // Those of removals come first, since they soon make room.
        let sorted = BTreeSet::from_iter(all.values().flat_map(|own| own.iter()).map(|it| (it.topic, it)));
        let mut room = MAX_BYTES;
        let fits = |question: &String| room.checked_sub(question.len() + 1).map(|left| room = left).is_some();
        let texts = sorted.into_iter().map(|(_, question)| json!(question).to_string());
        let asked = Vec::from_iter(texts.filter(fits).take(MAX_QUESTIONS));
        let text = format!("[{}]", asked.join(","));
        match registry.cache().get(&key()) {
            Some(old) if old.annotation(QUESTIONS).as_ref() == Some(&text) => Ok(()),
            Some(old) => {
                registry.edit(&old, |new| new.set(&["metadata", "annotations", QUESTIONS], text)).await.map(drop)
            }
            None if front_doors.is_empty() || asked.is_empty() => Ok(()),
            None => registry.insert(&key(), json!({"metadata": {"annotations": {QUESTIONS: text}}})).await.map(drop),
        }
    }

    async fn expire(&self, key: ObjectKey) -> Result<(), ApiError> {
        let registry = &self.context.registry;
        let Some(lease) = registry.cache().get(&key).filter(|lease| lease.annotation(REPORT).is_some()) else {
            self.heard.lock().remove(&key);
            return Ok(());
        };
        let silence = {
            let mut heard = self.heard.lock();
            let latest = heard.entry(key.clone()).or_insert((lease.revision, Instant::now()));
            if latest.0 != lease.revision {
                *latest = (lease.revision, Instant::now());
            }
            latest.1.elapsed()
        };
        let seconds = lease.value()["spec"]["leaseDurationSeconds"].as_u64().unwrap_or(MAX_SILENCE);
        let duration = Duration::from_secs(seconds.min(MAX_SILENCE));
        if silence < duration {
            self.queue.add_after(key, duration - silence);
            return Ok(());
        }
        tracing::warn!(replica = &*key.name, "a front door has not reported for {duration:?}, and no longer counts");
        registry.remove(&lease).await
    }
}

#[cfg(test)]
mod tests {
    use flotilla_api::karmada::front_door::NAMESPACE;
    use flotilla_api::well_known::{LEASES, NAMESPACES};

    use super::*;
    use crate::testing::Running;

    #[tokio::test(start_paused = true)]
    async fn a_replica_counts_until_it_has_been_silent_for_the_duration_of_its_lease() {
        let (hub, key) = (Running::start(run).await, LEASES.key(NAMESPACE, "door-1"));
        hub.insert(&NAMESPACES.key("", NAMESPACE), json!({})).await.unwrap();
        let spec = json!({"leaseDurationSeconds": 40, "renewTime": "2001-01-01T00:00:00.000000Z"});
        let lease = json!({"metadata": {"annotations": {REPORT: r#"{"routed": "*"}"#}}, "spec": spec});
        let lease = hub.insert(&key, lease).await.unwrap();
        let counts_after = async |seconds| {
            tokio::time::sleep(Duration::from_secs(seconds)).await;
            hub.context.front_doors.route_to("shop", "web")
        };
        assert!(counts_after(39).await);
        hub.edit(&lease, |new| new.set(&["spec", "renewTime"], "2001-01-01T00:00:01.000000Z")).await.unwrap();
        assert!(counts_after(39).await);
        assert!(!counts_after(2).await);
    }
}
