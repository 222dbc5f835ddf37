//! The scheduling loops on an in-memory store, with a paused clock and members whose room is made up.

use flotilla_api::json::Json;
use flotilla_api::karmada::binding::ObjectReference;
use flotilla_api::karmada::cluster::Cluster;
use flotilla_api::karmada::demand::{Assumed, Demand, Workload};
use flotilla_api::well_known::{BINDINGS, EVENTS};
use flotilla_store::Store;
use flotilla_store::registry::Registry;
use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::*;
use crate::rebalancer::{self, REBALANCERS};

/// Reads a cluster's room, and its stuck pods, from its annotations.
struct MadeUp;

fn noted(cluster: &Cluster, key: &str) -> Option<u32> {
    cluster.metadata.annotations.get(key)?.parse().ok()
}

impl Capacity for MadeUp {
    fn room<'a>(
        &'a self,
        cluster: &'a Cluster,
        _: &'a Arc<Demand>,
        assumed: Vec<Assumed>,
        _: Option<Vec<Workload>>,
    ) -> BoxFuture<'a, Option<u32>> {
        let room = noted(cluster, "room").map(|room| room.saturating_sub(assumed.iter().map(|one| one.units).sum()));
        tokio::task::yield_now().map(move |()| room).boxed()
    }

    fn unschedulable<'a>(
        &'a self,
        cluster: &'a Cluster,
        _: &'a ObjectReference,
        _: Duration,
    ) -> BoxFuture<'a, Option<u32>> {
        std::future::ready(noted(cluster, "stuck")).boxed()
    }
}

struct Hub {
    registry: Registry,
    loops: JoinSet<()>,
}

impl Hub {
    async fn with(rooms: &[(&str, u32)]) -> Self {
        let mut hub = Self { registry: Registry::open(Store::temporary()).await.unwrap(), loops: JoinSet::new() };
        for (name, room) in rooms {
            let apis =
                json!([{"groupVersion": "apps/v1", "resources": [{"name": "deployments", "kind": "Deployment"}]}]);
            hub.registry.insert(&CLUSTERS.key("", name), json!({"spec": {"syncMode": "Pull"}})).await.unwrap();
            hub.set(CLUSTERS.key("", name), &["status", "apiEnablements"], apis).await;
            hub.note(name, "room", *room).await;
        }
        hub.restart();
        hub
    }

    fn restart(&mut self) {
        self.loops.abort_all();
        let mut config = crate::Config::default();
        config.scheduling.capacity = Arc::new(MadeUp);
        let context = Arc::new(Context::new(self.registry.clone(), config));
        self.loops.spawn(run(context.clone()));
        self.loops.spawn(rebalancer::run(context));
    }

    async fn set(&self, key: ObjectKey, path: &[&str], value: Value) {
        self.registry.edit(&self.registry.cache().get(&key).unwrap(), |object| object.set(path, value)).await.unwrap();
    }

    async fn note(&self, cluster: &str, key: &str, count: u32) {
        self.set(CLUSTERS.key("", cluster), &["metadata", "annotations", key], count.to_string().into()).await;
    }

    async fn bind(&self, name: &str, replicas: u32, mut spec: Value) {
        spec["resource"] = json!({"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "default", "name": name});
        spec["replicas"] = replicas.into();
        self.registry.insert(&key(name), json!({"spec": spec})).await.unwrap();
    }

    async fn report_ready(&self, name: &str, cluster: &str, ready: u32) {
        let items = json!([{"clusterName": cluster, "status": {"readyReplicas": ready}}]);
        self.set(key(name), &["status", "aggregatedStatus"], items).await;
    }

    /// A binding's shares, as `a=1 b=2`, after so many seconds. The clock moves only once every loop is idle.
    async fn shares(&self, name: &str, seconds: u64) -> String {
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        let targets = self.binding(name).spec.clusters;
        targets.iter().map(|one| format!("{}={}", one.name, one.replicas)).collect::<Vec<_>>().join(" ")
    }

    fn binding(&self, name: &str) -> ResourceBinding {
        self.registry.cache().get(&key(name)).unwrap().parse().unwrap()
    }

    fn event_reasons(&self) -> Vec<String> {
        let events = self.registry.cache().snapshot(&EVENTS);
        let mut reasons: Vec<_> =
            events.range(None, None).map(|event| event.value().text(&["reason"]).to_owned()).collect();
        reasons.sort();
        reasons
    }
}

fn key(name: &str) -> ObjectKey {
    BINDINGS.key("default", &format!("{name}-deployment"))
}

fn aggregated() -> Value {
    json!({"placement": {"replicaScheduling": {"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Aggregated"}}})
}

#[tokio::test(start_paused = true)]
async fn a_decision_takes_one_write_and_a_restart_none() {
    for (spec, shares) in [(aggregated(), "a=3"), (json!({"placement": {}}), "a=3 b=3")] {
        let mut hub = Hub::with(&[("a", 9), ("b", 5)]).await;
        hub.bind("web", 3, spec).await;
        let written = hub.registry.cache().revision().0;
        assert_eq!(hub.shares("web", 1).await, shares);
        let binding = hub.binding("web");
        assert_eq!(binding.status.scheduler_observed_generation, binding.metadata.generation);
        hub.restart();
        assert_eq!(hub.shares("web", 3600).await, shares);
        assert_eq!(hub.registry.cache().revision().0, written + 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_does_not_land_in_the_same_room() {
    let hub = Hub::with(&[("a", 5), ("b", 4)]).await;
    for name in ["one", "two", "three"] {
        hub.bind(name, 4, aggregated()).await;
    }
    assert_eq!(
        [hub.shares("one", 1).await, hub.shares("two", 0).await, hub.shares("three", 0).await],
        ["a=4", "b=4", ""]
    );
    let refusal = &hub.binding("three").status.conditions[0];
    assert!(!refusal.holds() && refusal.message.contains("room for 1 of 4"), "{refusal:?}");
    assert_eq!(hub.event_reasons(), ["ScheduleBindingFailed"]);

    // Ready replicas are the member's to count, and this one still says that it has room for five.
    hub.report_ready("one", "a", 4).await;
    assert_eq!(hub.shares("three", 20).await, "a=4");
    // Those that never get ready stop counting after five minutes, the oldest first.
    hub.bind("four", 4, aggregated()).await;
    assert_eq!([hub.shares("four", 200).await, hub.shares("four", 150).await], ["", "b=4"]);
}

#[tokio::test(start_paused = true)]
async fn a_binding_hears_of_a_cluster_that_begins_or_ceases_to_match() {
    let hub = Hub::with(&[("a", 5), ("b", 5)]).await;
    let affinity = json!({"labelSelector": {"matchLabels": {"env": "prod"}}});
    hub.bind("web", 1, json!({"placement": {"clusterAffinity": affinity}})).await;
    assert_eq!(hub.shares("web", 1).await, "");
    for (cluster, env, shares) in [("a", "prod", "a=1"), ("b", "prod", "a=1 b=1"), ("a", "test", "b=1")] {
        hub.set(CLUSTERS.key("", cluster), &["metadata", "labels", "env"], env.into()).await;
        assert_eq!(hub.shares("web", 1).await, shares);
    }
}

#[tokio::test(start_paused = true)]
async fn suspended_bindings_and_those_of_other_schedulers_are_left_alone() {
    let hub = Hub::with(&[("a", 5)]).await;
    hub.bind("paused", 1, json!({"placement": {}, "suspension": {"scheduling": true}})).await;
    hub.bind("foreign", 1, json!({"placement": {}, "schedulerName": "other"})).await;
    assert_eq!([hub.shares("paused", 1).await, hub.shares("foreign", 0).await], ["", ""]);
    hub.set(key("paused"), &["spec", "suspension"], Value::Null).await;
    assert_eq!(hub.shares("paused", 1).await, "a=1");
}

#[tokio::test(start_paused = true)]
async fn stuck_replicas_move_only_where_there_is_room_and_ready_ones_never() {
    let hub = Hub::with(&[("a", 9), ("b", 0)]).await;
    hub.bind("web", 5, aggregated()).await;
    assert_eq!(hub.shares("web", 1).await, "a=5");
    hub.report_ready("web", "a", 2).await;
    hub.note("a", "stuck", 4).await;
    assert_eq!(hub.shares("web", 600).await, "a=5");
    hub.note("b", "room", 1).await;
    assert_eq!(hub.shares("web", 130).await, "a=4 b=1");
    hub.note("b", "room", 9).await;
    assert_eq!(hub.shares("web", 600).await, "a=2 b=3");
    assert!(hub.event_reasons().contains(&"DescheduleBindingSucceed".into()));
}

#[tokio::test(start_paused = true)]
async fn a_rebalancer_acts_once_even_within_the_second_of_the_last_decision() {
    let hub = Hub::with(&[("a", 5), ("b", 0)]).await;
    hub.bind("web", 3, aggregated()).await;
    assert_eq!(hub.shares("web", 1).await, "a=3");
    hub.note("b", "room", 50).await;
    assert_eq!(hub.shares("web", 1).await, "a=3");

    let workload = |name| json!({"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "default", "name": name});
    let rebalancer = REBALANCERS.key("", "now");
    hub.registry
        .insert(&rebalancer, json!({"spec": {"workloads": [workload("web"), workload("absent")]}}))
        .await
        .unwrap();
    assert_eq!(hub.shares("web", 1).await, "b=3");
    let failed = json!({"workload": workload("absent"), "result": "Failed", "reason": "ReferencedBindingNotFound"});
    let status = hub.registry.cache().get(&rebalancer).unwrap().value()["status"].take();
    assert_eq!(status["observedWorkloads"], json!([failed, {"workload": workload("web"), "result": "Successful"}]));

    hub.note("a", "room", 500).await;
    hub.set(rebalancer.clone(), &["spec", "ttlSecondsAfterFinished"], 0.into()).await;
    assert_eq!(hub.shares("web", 1).await, "b=3");
    assert!(hub.registry.cache().get(&rebalancer).is_none());
}

#[tokio::test(start_paused = true)]
async fn a_binding_that_names_another_namespace_leaves_no_event_there() {
    let hub = Hub::with(&[]).await;
    let template = hub.registry.catalog().by_kind("v1", "ConfigMap").unwrap().collection.key("kube-system", "theirs");
    hub.registry.insert(&template, json!({})).await.unwrap();
    let resource = json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": "kube-system", "name": "theirs"});
    hub.registry.insert(&key("web"), json!({"spec": {"resource": resource, "placement": {}}})).await.unwrap();
    assert_eq!(hub.shares("web", 1).await, "");
    let events = hub.registry.cache().snapshot(&EVENTS);
    assert_eq!(["default", "kube-system"].map(|namespace| events.range(Some(namespace), None).count()), [1, 0]);
}

#[tokio::test(start_paused = true)]
async fn room_goes_to_the_highest_priority_that_can_use_it() {
    let hub = Hub::with(&[("a", 0)]).await;
    for (name, replicas, priority) in [("low", 2, -1), ("usual", 2, 0), ("high", 2, 5), ("huge", 50, 9)] {
        let mut spec = aggregated();
        spec["schedulePriority"] = json!({"priority": priority});
        hub.bind(name, replicas, spec).await;
        assert_eq!(hub.shares(name, 1).await, "");
    }
    for (room, placed) in [(2, ["", "", "a=2"]), (4, ["", "a=2", "a=2"]), (6, ["a=2"; 3])] {
        hub.note("a", "room", room).await;
        assert_eq!([hub.shares("low", 20).await, hub.shares("usual", 0).await, hub.shares("high", 0).await], placed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_one_anti_affinity_group_shares_no_cluster() {
    let hub = Hub::with(&[("a", 9), ("b", 9)]).await;
    let mut spec = aggregated();
    spec["workloadAffinityGroups"] = json!({"antiAffinityGroup": "app=db"});
    let names = ["one", "two", "three"];
    futures::future::join_all(names.map(|name| hub.bind(name, 1, spec.clone()))).await;
    let mut shares = futures::future::join_all(names.map(|name| hub.shares(name, 1))).await;
    shares.sort();
    assert_eq!(shares, ["", "a=1", "b=1"]);
}

#[tokio::test(start_paused = true)]
async fn room_that_is_promised_to_components_is_counted() {
    let hub = Hub::with(&[("a", 1), ("b", 1)]).await;
    let components = ["driver", "workers"].map(|name| json!({"name": name, "replicas": 2}));
    let in_one = json!({"spreadConstraints": [{"spreadByField": "cluster", "minGroups": 1, "maxGroups": 1}]});
    for (name, shares) in [("one", "a=0"), ("two", "b=0"), ("three", "")] {
        hub.bind(name, 0, json!({"components": components, "placement": in_one})).await;
        assert_eq!(hub.shares(name, 1).await, shares);
    }
}
