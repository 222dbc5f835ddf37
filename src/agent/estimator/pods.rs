//! A member's pods, in a few dozen bytes each, with running totals by node and by owner.
//!
//! The totals always equal the sums over the pods, so that an estimate never has to walk them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use flotilla_api::condition::{self, Condition};
use flotilla_api::karmada::demand::Workload;
use flotilla_api::karmada::pod::PodSpec;
use flotilla_api::karmada::resources::Amounts;
use flotilla_api::object::OwnerReference;
use flotilla_api::time;
use jiff::Timestamp;
use serde::Deserialize;

/// Names are kept only as keyed hashes. Among 150,000, the odds of any collision are one in a billion.
#[derive(Default)]
pub(super) struct Pods {
    all: HashMap<u64, Pod>,
    hasher: RandomState,
    /// Each different set of requests, once.
    requests: HashSet<Arc<Amounts>>,
    /// By node name. Pods that have no node yet are under the empty name.
    used: HashMap<Arc<str>, Amounts>,
    owners: BTreeMap<Owner, Tally>,
    /// By owner and pod: since when it has found no node.
    unschedulable: BTreeMap<(Owner, u64), Timestamp>,
}

struct Pod {
    node: Arc<str>,
    requests: Arc<Amounts>,
    owner: Owner,
    is_leaving: bool,
    is_stale: bool,
}

/// A pod's controller. The ReplicaSets of one Deployment are one family, and anything else is a family by itself.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Owner {
    family: u64,
    own: u64,
}

/// An owner's pods, without those that are being deleted.
#[derive(Default)]
struct Tally {
    count: u32,
    on_nodes: u32,
    newest: Timestamp,
}

impl Pods {
    pub fn update(&mut self, json: &[u8], exists: bool) -> serde_json::Result<()> {
        let Wire { metadata, spec, status } = serde_json::from_slice(json)?;
        let id = self.hasher.hash_one((&metadata.namespace, &metadata.name));
        self.remove(id);
        if !exists || matches!(status.phase.as_str(), "Succeeded" | "Failed") {
            return Ok(());
        }
        let controller = metadata.owner_references.iter().find(|owner| owner.controller == Some(true));
        let (kind, name) = controller.map_or(("Pod", &metadata.name), |owner| (&owner.kind, &owner.name));
        let (owner, requests) = (self.owner(&metadata.namespace, kind, name), Amounts::of_pod(&spec.requests()));
        let requests = self.requests.get(&requests).cloned().unwrap_or_else(|| Arc::new(requests));
        self.requests.insert(requests.clone());
        let known = self.used.get_key_value(&*spec.node_name).map(|(name, _)| name.clone());
        let node = known.unwrap_or_else(|| spec.node_name.into());
        self.used.entry(node.clone()).or_default().add(&requests, 1);

        let is_leaving = metadata.deletion_timestamp.is_some();
        if !is_leaving {
            let tally = self.owners.entry(owner).or_default();
            tally.count += 1;
            tally.on_nodes += u32::from(!node.is_empty());
            tally.newest = tally.newest.max(metadata.creation_timestamp.unwrap_or_default());
            let refusal = condition::find(&status.conditions, "PodScheduled")
                .filter(|one| node.is_empty() && one.status == "False" && one.reason == "Unschedulable");
            let since = |one: &Condition| one.last_transition_time.as_deref().and_then(time::parse).unwrap_or_default();
            self.unschedulable.extend(refusal.map(|refusal| ((owner, id), since(refusal))));
        }
        self.all.insert(id, Pod { node, requests, owner, is_leaving, is_stale: false });
        Ok(())
    }

    pub fn mark_stale(&mut self) {
        self.all.values_mut().for_each(|pod| pod.is_stale = true);
    }

    pub fn drop_stale(&mut self) {
        let stale: Vec<u64> = self.all.iter().filter(|(_, pod)| pod.is_stale).map(|(id, _)| *id).collect();
        stale.into_iter().for_each(|id| self.remove(id));
    }

    /// What the pods on a node ask for, if it has any.
    pub fn used_on(&self, node: &str) -> Option<&Amounts> {
        self.used.get(node)
    }

    /// What would be asked of each node that has pods of these workloads, or ones that are leaving, with those gone.
    /// This alone walks the pods.
    pub fn used_without(&self, workloads: &[Workload]) -> HashMap<&str, Amounts> {
        let gone =
            HashSet::<u64>::from_iter(workloads.iter().map(|it| self.owner(&it.namespace, &it.kind, &it.name).own));
        let goes = |pod: &&Pod| pod.is_leaving || gone.contains(&pod.owner.own) || gone.contains(&pod.owner.family);
        let mut left = HashMap::new();
        for pod in self.all.values().filter(goes) {
            let used = || self.used_on(&pod.node).cloned().unwrap_or_default();
            left.entry(&*pod.node).or_insert_with(used).add(&pod.requests, -1);
        }
        left
    }

    /// What all the pods that have a node ask for.
    pub fn allocated(&self) -> Amounts {
        let mut sum = Amounts::default();
        self.used.iter().filter(|(node, _)| !node.is_empty()).for_each(|(_, used)| sum.add(used, 1));
        sum
    }

    pub fn on_nodes(&self, workload: &Workload) -> u32 {
        self.tallies(workload).map(|(_, tally)| tally.on_nodes).sum()
    }

    /// Of a Deployment, only the ReplicaSet with the newest pod counts: the others are on their way out.
    pub fn unschedulable(&self, workload: &Workload, before: Timestamp) -> u32 {
        let stuck = |owner: Owner| {
            let refused = self.unschedulable.range((owner, 0)..=(owner, u64::MAX));
            refused.filter(|(_, since)| **since <= before).count() as u32
        };
        self.tallies(workload).map(|(owner, tally)| (tally.newest, stuck(*owner))).max().map_or(0, |(_, stuck)| stuck)
    }

    fn tallies(&self, Workload { namespace, kind, name }: &Workload) -> impl Iterator<Item = (&Owner, &Tally)> {
        let owner = self.owner(namespace, kind, name);
        let (first, last) = if kind == "Deployment" { (0, u64::MAX) } else { (owner.own, owner.own) };
        self.owners.range(Owner { own: first, ..owner }..=Owner { own: last, ..owner })
    }

    /// A Deployment's ReplicaSets are known by their names, `NAME-HASH`, which saves watching them.
    fn owner(&self, namespace: &str, kind: &str, name: &str) -> Owner {
        let hash = |kind: &str, name: &str| self.hasher.hash_one((namespace, kind, name));
        let (own, deployment) = (hash(kind, name), name.rsplit_once('-').filter(|_| kind == "ReplicaSet"));
        Owner { family: deployment.map_or(own, |(deployment, _)| hash("Deployment", deployment)), own }
    }

    fn remove(&mut self, id: u64) {
        let Some(Pod { node, requests, owner, is_leaving, .. }) = self.all.remove(&id) else { return };
        if let Some(used) = self.used.get_mut(&node) {
            used.add(&requests, -1);
            if used.get("pods") == 0 {
                self.used.remove(&node);
            }
        }
        if !is_leaving && let Some(tally) = self.owners.get_mut(&owner) {
            tally.count -= 1;
            tally.on_nodes -= u32::from(!node.is_empty());
            self.unschedulable.remove(&(owner, id));
            if tally.count == 0 {
                self.owners.remove(&owner);
            }
        }
        // The set holds one reference, and this function the other.
        if Arc::strong_count(&requests) == 2 {
            self.requests.remove(&requests);
        }
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
            && self.requests.is_empty()
            && self.unschedulable.is_empty()
            && self.used.is_empty()
            && self.owners.is_empty()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Metadata,
    spec: PodSpec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    owner_references: Vec<OwnerReference>,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
    conditions: Vec<Condition>,
}
