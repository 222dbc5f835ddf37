//! Sets a pull-mode cluster's Ready condition to Unknown when its agent stops renewing its Lease.
//!
//! Silence is timed on this process's own clock, so an agent's wrong clock does no harm, and a new leader gives every
//! agent the whole grace period.

use std::collections::HashMap;
use std::sync::Arc;

use flotilla_api::condition::{self, Condition};
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::cluster::{Cluster, READY, SyncMode};
use flotilla_api::well_known::{CLUSTER_NAMESPACE, CLUSTERS, LEASES};
use flotilla_queue::Queue;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use crate::{Context, WORKERS, trouble};

struct Monitor {
    context: Arc<Context>,
    queue: Queue<Arc<str>>,
    /// When each cluster that is being timed was last heard from.
    heard: Mutex<HashMap<Arc<str>, Instant>>,
}

pub async fn run(context: Arc<Context>) {
    let monitor = Arc::new(Monitor { context, queue: Queue::new("leases"), heard: Mutex::default() });
    let observing = monitor.clone();
    let _observer = monitor.context.registry.cache().observe_from(&[CLUSTERS, LEASES], move |change| {
        let key = change.key();
        if key.collection == CLUSTERS {
            observing.queue.add(key.name.clone());
        } else if key.collection == LEASES
            && *key.namespace == *CLUSTER_NAMESPACE
            && change.new.is_some()
            && let Some(heard) = observing.heard.lock().get_mut(&key.name)
        {
            *heard = Instant::now();
        }
    });
    trouble::run(&monitor.context.registry, &monitor.queue, WORKERS, |name| monitor.check(name)).await;
}

impl Monitor {
    async fn check(&self, name: Arc<str>) -> Result<(), ApiError> {
        let Context { registry, clusters, config, .. } = &*self.context;
        let key = CLUSTERS.key("", &name);
        let is_timed = |cluster: &Arc<Cluster>| {
            let ready = condition::find(&cluster.status.conditions, READY);
            cluster.spec.sync_mode == SyncMode::Pull && ready.is_none_or(|ready| ready.status != "Unknown")
        };
        let Some((object, cluster)) = registry.cache().get(&key).zip(clusters.get(&key).filter(is_timed)) else {
            self.heard.lock().remove(&name);
            return Ok(());
        };
        let (grace, reason) = match condition::find(&cluster.status.conditions, READY) {
            Some(_) => (config.health.monitor_grace, "ClusterStatusUnknown"),
            None => (config.health.startup_grace, "ClusterStatusNeverUpdated"),
        };
        let silence = self.heard.lock().entry(name.clone()).or_insert_with(Instant::now).elapsed();
        if silence < grace {
            self.queue.add_after(name, grace - silence);
            return Ok(());
        }
        let message = format!("its agent has not renewed the Lease {CLUSTER_NAMESPACE}/{name} for {grace:?}");
        tracing::warn!(cluster = &*name, "{message}");
        let mut conditions = object.parse::<Cluster>().map_err(ApiError::internal)?.status.conditions;
        condition::set(
            &mut conditions,
            Condition { status: "Unknown".into(), ..Condition::new(READY, false, reason, message) },
        );
        registry.edit(&object, |new| new.set(&["status", "conditions"], json!(conditions))).await?;
        self.heard.lock().remove(&name);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::testing::Running;

    #[tokio::test(start_paused = true)]
    async fn a_pull_cluster_is_unknown_once_its_lease_has_been_left_alone_for_the_grace_period() {
        let hub = Running::start(run).await;
        let get = |name: &str| hub.cache().get(&CLUSTERS.key("", name)).unwrap();
        let report = async |name: &str| {
            let ready = json!([Condition::new(READY, true, "ClusterReady", "")]);
            hub.edit(&get(name), |new| new.set(&["status", "conditions"], ready)).await.unwrap();
        };
        let states_after = async |seconds| {
            tokio::time::sleep(Duration::from_secs(seconds)).await;
            ["pull", "push", "new"]
                .map(|name| get(name).value()["status"]["conditions"][0].text(&["status"]).to_owned())
        };
        for (name, mode) in [("pull", "Pull"), ("push", "Push"), ("new", "Pull")] {
            hub.insert(&CLUSTERS.key("", name), json!({"spec": {"syncMode": mode}})).await.unwrap();
        }
        report("pull").await;
        report("push").await;
        assert_eq!(states_after(30).await, ["True", "True", ""]);
        let renewed_by_a_wrong_clock = json!({"spec": {"renewTime": "2001-01-01T00:00:00.000000Z"}});
        hub.insert(&LEASES.key(CLUSTER_NAMESPACE, "pull"), renewed_by_a_wrong_clock).await.unwrap();
        assert_eq!(states_after(39).await, ["True", "True", "Unknown"]);
        assert_eq!(states_after(2).await, ["Unknown", "True", "Unknown"]);
        report("pull").await;
        assert_eq!(states_after(39).await[0], "True");
        assert_eq!(states_after(2).await[0], "Unknown");
    }
}
