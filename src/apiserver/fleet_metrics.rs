//! The series about clusters and bindings. They are counted at each scrape, so any replica gives the same.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;

use flotilla_api::condition::{self, Condition};
use flotilla_api::karmada::binding::{FULLY_APPLIED, RENDERED, SCHEDULED, STALLED};
use flotilla_api::karmada::cluster::{NodeSummary, READY, ResourceSummary};
use flotilla_api::karmada::rollout::Phase;
use flotilla_api::karmada::work::{DRIFTED, Health};
use flotilla_api::well_known::{BINDINGS, CLUSTER_BINDINGS, CLUSTERS};
use flotilla_metrics::{Label, register};
use flotilla_plan::scope::Scope;
use flotilla_store::registry::Registry;
use flotilla_store::registry::unclaimed::SELECTING;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use serde::Deserialize;

type ByCluster = Family<[(&'static str, String); 1], Gauge<f64, AtomicU64>>;
type Reading = fn(&ClusterStatus) -> Option<f64>;
type Test = fn(&BindingStatus) -> bool;

/// Under Karmada's names.
const OF_CLUSTERS: [(&str, &str, Reading); 9] = [
    ("cluster_ready_state", "1 if the member answers", |it| {
        Some(u8::from(condition::holds(&it.conditions, READY)).into())
    }),
    ("cluster_node_number", "Its nodes", |it| Some(it.node_summary.as_ref()?.total_num.into())),
    ("cluster_ready_node_number", "Its ready nodes", |it| Some(it.node_summary.as_ref()?.ready_num.into())),
    ("cluster_cpu_allocatable_number", "The cores that it has", |it| it.allocatable("cpu")),
    ("cluster_cpu_allocated_number", "The cores that its pods ask for", |it| it.allocated("cpu")),
    ("cluster_memory_allocatable_bytes", "The memory that it has", |it| it.allocatable("memory")),
    ("cluster_memory_allocated_bytes", "The memory that its pods ask for", |it| it.allocated("memory")),
    ("cluster_pod_allocatable_number", "The pods that it has room for", |it| it.allocatable("pods")),
    ("cluster_pod_allocated_number", "Its pods", |it| it.allocated("pods")),
];
const TROUBLES: [(&str, Test); 7] = [
    ("unplaced", |it| it.fails(SCHEDULED)),
    ("unapplied", |it| it.fails(FULLY_APPLIED)),
    ("unhealthy", |it| it.aggregated_status.iter().any(|copy| copy.health == Some(Health::Unhealthy))),
    ("drifted", |it| condition::holds(&it.conditions, DRIFTED)),
    ("held", |it| it.fails(RENDERED) || condition::holds(&it.conditions, STALLED)),
    ("rollout_failed", |it| it.rollout.as_ref().is_some_and(Rollout::has_failed)),
    ("awaiting_approval", |it| it.rollout.as_ref().is_some_and(|rollout| rollout.phase == Phase::AwaitingApproval)),
];

static CLUSTER_GAUGES: LazyLock<[ByCluster; 9]> =
    LazyLock::new(|| OF_CLUSTERS.map(|(name, help, _)| register(name, help)));
static UNCLAIMED: LazyLock<Gauge> =
    LazyLock::new(|| register("flotilla_unclaimed_templates", "Templates that no policy claims"));
static IDLE_SELECTORS: LazyLock<Gauge> =
    LazyLock::new(|| register("flotilla_idle_selectors", "Selectors of policies that match nothing"));
static TROUBLED: LazyLock<Family<Label, Gauge>> =
    LazyLock::new(|| register("flotilla_troubled_bindings", "Bindings that need attention"));

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClusterStatus {
    conditions: Vec<Condition>,
    node_summary: Option<NodeSummary>,
    resource_summary: Option<ResourceSummary>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BindingStatus {
    conditions: Vec<Condition>,
    aggregated_status: Vec<Report>,
    rollout: Option<Rollout>,
}

#[derive(Deserialize)]
struct Report {
    health: Option<Health>,
}

#[derive(Deserialize)]
struct Rollout {
    phase: Phase,
    failure: Option<String>,
}

impl Rollout {
    /// One that has undone itself needs a person too: the hub shows a version that runs nowhere.
    fn has_failed(&self) -> bool {
        self.phase == Phase::Failed || self.phase == Phase::Undone && self.failure.is_some()
    }
}

/// It reads every binding, so it belongs off the threads that serve.
pub(super) fn refresh(registry: &Registry, scope: &Scope) {
    let (cache, strays) = (registry.cache(), registry.strays(scope, ""));
    let selectors = strays.iter().filter(|stray| SELECTING.contains(&stray.key.collection)).count();
    IDLE_SELECTORS.set(selectors as i64);
    UNCLAIMED.set((strays.len() - selectors) as i64);
    CLUSTER_GAUGES.iter().for_each(Family::clear);
    for cluster in cache.snapshot(&CLUSTERS).range(None, None) {
        let (status, label) =
            (cluster.status().unwrap_or_default(), [("member_cluster", cluster.key.name.to_string())]);
        for (gauges, (_, _, read)) in CLUSTER_GAUGES.iter().zip(OF_CLUSTERS) {
            if let Some(value) = read(&status) {
                gauges.get_or_create(&label).set(value);
            }
        }
    }
    let mut counts = BTreeMap::from(TROUBLES.map(|(name, _)| (name, 0)));
    for bindings in [BINDINGS, CLUSTER_BINDINGS].map(|collection| cache.snapshot(&collection)) {
        for status in bindings.range(None, None).filter_map(|binding| binding.status().ok()) {
            TROUBLES.iter().filter(|(_, has)| has(&status)).for_each(|(name, _)| *counts.entry(name).or_default() += 1);
        }
    }
    for (name, count) in counts {
        TROUBLED.get_or_create(&[("trouble", name)]).set(count);
    }
}

impl ClusterStatus {
    fn allocatable(&self, name: &str) -> Option<f64> {
        Some(self.resource_summary.as_ref()?.allocatable.get(name)?.as_float())
    }

    fn allocated(&self, name: &str) -> Option<f64> {
        Some(self.resource_summary.as_ref()?.allocated.get(name).map_or(0.0, |amount| amount.as_float()))
    }
}

impl BindingStatus {
    fn fails(&self, kind: &str) -> bool {
        condition::find(&self.conditions, kind).is_some_and(|found| !found.holds())
    }
}
