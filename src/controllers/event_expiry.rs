//! Removes each Event some time after it last happened. That time is read from the Event, so a restart changes nothing.

use std::sync::Arc;
use std::time::Duration;

use flotilla_api::json::Json;
use flotilla_api::key::ObjectKey;
use flotilla_api::time;
use flotilla_api::well_known::EVENTS;
use flotilla_queue::Queue;
use jiff::Timestamp;
use serde_json::Value;

use super::{Context, WORKERS};

const TIME_TO_LIVE: Duration = Duration::from_secs(3600);

pub async fn run(context: Arc<Context>) {
    let (registry, queue) = (&context.registry, Queue::new("event-expiry"));
    let keys = queue.clone();
    // An update can only put the end off, which the turn at the old end finds out.
    let _observer = registry.cache().observe_from(&[EVENTS], move |change| {
        if change.old.is_none() && change.key().collection == EVENTS {
            keys.add(change.key().clone());
        }
    });
    let turn = async |key: ObjectKey| {
        let Some(event) = registry.cache().get(&key).filter(|event| !event.is_deleting()) else { return Ok(()) };
        let left = TIME_TO_LIVE.saturating_sub(age(&event.value(), Timestamp::now()));
        if left.is_zero() {
            return registry.remove(&event).await;
        }
        queue.add_after(key, left);
        Ok(())
    };
    queue.run(WORKERS, turn).await;
}

/// Times in the future are passed over, so that a client's wrong clock cannot keep an Event for good.
fn age(event: &Value, now: Timestamp) -> Duration {
    let fields: [&[&str]; 3] =
        [&["metadata", "creationTimestamp"], &["lastTimestamp"], &["series", "lastObservedTime"]];
    let ages = fields.iter().filter_map(|field| now.duration_since(time::parse(event.text(field))?).try_into().ok());
    ages.min().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use flotilla_store::Write;
    use serde_json::json;

    use super::*;
    use crate::testing::Running;

    #[tokio::test(start_paused = true)]
    async fn an_event_goes_an_hour_after_it_last_happened() {
        let hub = Running::start(run).await;
        let ago = |minutes: i64| time::format(Timestamp::now() - jiff::SignedDuration::from_mins(minutes));
        for (name, created, mut event, stays) in [
            ("old", 61, json!({}), false),
            ("young", 59, json!({}), true),
            ("repeated", 600, json!({"lastTimestamp": ago(5)}), true),
            ("series", 600, json!({"series": {"lastObservedTime": ago(5)}}), true),
            ("from-a-slow-clock", 5, json!({"lastTimestamp": ago(600)}), true),
            ("from-a-fast-clock", 61, json!({"lastTimestamp": ago(-600)}), false),
        ] {
            let key = EVENTS.key("default", name);
            event.set(&["metadata", "creationTimestamp"], ago(created));
            let value = Some(event.to_string().into());
            hub.store.commit(Write { key: key.clone(), expected: None, value }).await.unwrap();
            hub.settle().await;
            assert_eq!(hub.cache().get(&key).is_some(), stays, "{name}");
        }
    }
}
