//! A compact picture of one member's nodes, pods and quotas, and the answers that follow from it. No I/O.

use std::collections::{BTreeMap, HashMap};

use flotilla_api::karmada::cluster::{NodeSummary, ResourceSummary};
use flotilla_api::karmada::demand::{Assumed, Demand, Workload};
use flotilla_api::karmada::resources::Amounts;
use jiff::Timestamp;

use super::fit::Board;
use super::node::Node;
use super::pods::Pods;
use super::quota::Quota;

#[derive(Clone, Copy, Debug)]
pub enum Part {
    Nodes,
    Pods,
    Quotas,
}

#[derive(Default)]
pub struct Inventory {
    nodes: Listed<Box<str>, Node>,
    pods: Pods,
    /// By namespace and name.
    quotas: Listed<(String, String), Quota>,
}

impl Inventory {
    /// Takes in an object's JSON, or its last state if it no longer exists.
    pub fn update(&mut self, part: Part, json: &[u8], exists: bool) -> serde_json::Result<()> {
        match part {
            Part::Nodes => Node::parse(json).map(|node| self.nodes.update(node.name.clone(), exists.then_some(node))),
            Part::Pods => self.pods.update(json, exists),
            Part::Quotas => Quota::parse(json).map(|quota| {
                self.quotas.update((quota.namespace.clone(), quota.name.clone()), exists.then_some(quota));
            }),
        }
    }

    /// Begins a new list. Until it ends, the answers still count what was known before.
    pub fn begin_list(&mut self, part: Part) {
        match part {
            Part::Nodes => self.nodes.mark_stale(),
            Part::Pods => self.pods.mark_stale(),
            Part::Quotas => self.quotas.mark_stale(),
        }
    }

    /// Forgets what the list did not bring.
    pub fn end_list(&mut self, part: Part) {
        match part {
            Part::Nodes => self.nodes.drop_stale(),
            Part::Pods => self.pods.drop_stale(),
            Part::Quotas => self.quotas.drop_stale(),
        }
    }

    /// How many more units of `demand` fit, once those of `assumed` that are not on nodes yet have their places.
    pub fn room(&self, demand: &Demand, assumed: &[Assumed]) -> u32 {
        self.room_given(demand, assumed, &HashMap::new())
    }

    /// The same, once the pods of these workloads have gone, and every pod that is shutting down.
    pub fn room_without(&self, demand: &Demand, assumed: &[Assumed], gone: &[Workload]) -> u32 {
        let staying = Vec::from_iter(assumed.iter().filter(|one| !gone.contains(&one.demand.workload)).cloned());
        self.room_given(demand, &staying, &self.pods.used_without(gone))
    }

    /// `imagined` says what is in use on the nodes where that is not as it is now.
    fn room_given(&self, demand: &Demand, assumed: &[Assumed], imagined: &HashMap<&str, Amounts>) -> u32 {
        let unseen = assumed.iter().map(|one| {
            let pods: u64 = one.demand.components.iter().map(|component| u64::from(component.pods())).sum();
            let seen = u64::from(self.pods.on_nodes(&one.demand.workload)) / pods.max(1);
            (&*one.demand, one.units.min(one.total.saturating_sub(seen as u32)))
        });
        let unseen: Vec<(&Demand, u32)> = unseen.filter(|(_, units)| *units > 0).collect();

        let namespace = &demand.workload.namespace;
        let quotas = self.quotas.0.range((namespace.clone(), String::new())..).map(|(_, (quota, _))| quota);
        let allowed = quotas.take_while(|quota| quota.namespace == *namespace).map(|quota| {
            let neighbours = unseen.iter().filter(|(other, _)| other.workload.namespace == *namespace);
            quota.allows(&demand.components, neighbours.map(|(other, units)| (&other.components[..], *units)))
        });
        let allowed = allowed.fold(i32::MAX as u32, u32::min);

        let used = |node: &str| imagined.get(node).or_else(|| self.pods.used_on(node));
        let mut board = Board::new(self.nodes.values().map(|node| (node, used(&node.name))));
        board.reserve(&unseen);
        board.count(&demand.components, allowed)
    }

    /// How many of a workload's pods have been without a node since `before` or earlier.
    pub fn unschedulable(&self, workload: &Workload, before: Timestamp) -> u32 {
        self.pods.unschedulable(workload, before)
    }

    /// For the Cluster's status.
    pub fn summary(&self) -> (NodeSummary, ResourceSummary) {
        let (mut nodes, mut allocatable) = (NodeSummary::default(), Amounts::default());
        for node in self.nodes.values() {
            nodes.total_num += 1;
            nodes.ready_num += i32::from(node.is_ready);
            allocatable.add(&node.allocatable, 1);
        }
        let resources = ResourceSummary {
            allocatable: (&allocatable).into(),
            allocated: (&self.pods.allocated()).into(),
            allocating: self.pods.used_on("").map(Into::into).unwrap_or_default(),
            allocatable_modelings: Vec::new(),
        };
        (nodes, resources)
    }
}

/// Objects by key, each with whether the list that is under way has yet to bring it.
struct Listed<K, T>(BTreeMap<K, (T, bool)>);

impl<K, T> Default for Listed<K, T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord, T> Listed<K, T> {
    fn update(&mut self, key: K, value: Option<T>) {
        match value {
            Some(value) => self.0.insert(key, (value, false)),
            None => self.0.remove(&key),
        };
    }

    fn mark_stale(&mut self) {
        self.0.values_mut().for_each(|(_, is_stale)| *is_stale = true);
    }

    fn drop_stale(&mut self) {
        self.0.retain(|_, (_, is_stale)| !*is_stale);
    }

    fn values(&self) -> impl Iterator<Item = &T> {
        self.0.values().map(|(value, _)| value)
    }
}
