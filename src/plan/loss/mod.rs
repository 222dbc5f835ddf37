//! Rehearses the loss of some clusters: what the hub would do by itself, and what would be left running or lost.
//!
//! The clusters stop being ready and get the taints that the fleet's policies would give them. Then the move planner and
//! the scheduler take each workload in the order of its eviction, and what one is given is gone for the next.

mod judge;
mod room;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flotilla_api::condition::{self, Condition};
use flotilla_api::karmada::binding::{ResourceBinding, TargetCluster};
use flotilla_api::karmada::cluster::{Cluster, READY, SyncMode};
use flotilla_api::karmada::resources::Amounts;
use flotilla_api::karmada::taint_policy::ClusterTaintPolicy;
use flotilla_api::karmada::work::Work;
use flotilla_api::tenancy::Tenancy;
use flotilla_api::time;
use flotilla_scheduler::{Fleet, Member};
use jiff::Timestamp;
use serde::Serialize;

use self::room::Room;
use crate::world::{ReadVitals, World};
use crate::{Clock, Config, taints};

/// Finds a Work by its cluster and its name.
pub type Works<'a> = &'a (dyn Fn(&str, &str) -> Option<Work> + Sync);

/// A fleet as it is, prepared once for many rehearsals.
pub struct Rehearsal<'a> {
    clusters: BTreeMap<String, Cluster>,
    /// By cluster, for those that report their room.
    free: BTreeMap<String, Amounts>,
    fleet: Fleet,
    hub: Facts<'a>,
}

pub struct Facts<'a> {
    pub taint_policies: Vec<ClusterTaintPolicy>,
    pub tenancy: Tenancy,
    pub works: Works<'a>,
    pub vitals: ReadVitals,
    pub config: Config,
    pub now: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Outcome {
    /// It starts elsewhere, and there is room.
    Moves,
    /// A whole copy of it runs elsewhere already.
    RunsElsewhere,
    /// It could move, but the hub would not move it by itself.
    Stays,
    DoesNotFit,
    NowhereToGo,
    /// It has a volume in a lost cluster, whatever becomes of its pods.
    LosesData,
}

/// What would become of one template.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    pub kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
    pub outcome: Outcome,
    /// Its shares in the lost clusters.
    pub from: Vec<TargetCluster>,
    /// What other clusters would be given besides what they have.
    pub to: Vec<TargetCluster>,
    /// How long it tolerates the taints, from when its clusters stop being ready. `None` if it is never evicted.
    pub after_seconds: Option<i64>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
}

/// One rehearsal under way.
struct Scene<'a> {
    hub: &'a Facts<'a>,
    lost: &'a BTreeSet<String>,
    world: World,
    room: Room<'a>,
}

impl Outcome {
    pub fn is_a_loss(self) -> bool {
        !matches!(self, Self::Moves | Self::RunsElsewhere)
    }
}

impl<'a> Rehearsal<'a> {
    pub fn new(clusters: impl IntoIterator<Item = Cluster>, hub: Facts<'a>) -> Self {
        let (mut fleet, mut kept, mut free) = (Fleet::default(), BTreeMap::new(), BTreeMap::new());
        for mut cluster in clusters {
            let name = cluster.metadata.name.clone();
            free.extend(room::free_in(&cluster).map(|amounts| (name.clone(), amounts)));
            fleet.set(Arc::new(Member::new(cluster.clone())));
            // One that is lost takes nothing new.
            cluster.status.api_enablements = Default::default();
            kept.insert(name, cluster);
        }
        fleet.tenancy = hub.tenancy.clone();
        Self { clusters: kept, free, fleet, hub }
    }

    /// Call it for every binding before a rehearsal: one that no loss touches may still attract or repel another.
    pub fn note(&mut self, binding: &ResourceBinding) {
        self.fleet.groups.note_binding(binding);
    }

    /// Of `bindings`, only those with a copy in a lost cluster matter. What runs nothing and holds no data has no finding.
    pub fn lose<'b>(
        &self,
        lost: &BTreeSet<String>,
        bindings: impl IntoIterator<Item = &'b ResourceBinding>,
    ) -> Vec<Finding> {
        let mut fleet = self.fleet.clone();
        for cluster in lost.iter().filter_map(|name| self.clusters.get(name)) {
            fleet.set(Arc::new(Member::new(self.fallen(cluster.clone()))));
        }
        let Facts { config, vitals, now, .. } = &self.hub;
        let world = World::new(fleet, config.clone(), Clock::new(*now, Timestamp::UNIX_EPOCH), vitals.clone());
        let mut scene = Scene { hub: &self.hub, lost, world, room: Room::new(&self.free) };
        let mut bindings = Vec::from_iter(bindings);
        bindings.sort_by_cached_key(|binding| {
            let priority = binding.spec.schedule_priority.as_ref().map_or(0, |it| it.priority);
            (scene.patience(binding), Reverse(priority), &binding.metadata.namespace, &binding.metadata.name)
        });
        bindings.into_iter().filter_map(|binding| scene.judge(binding)).collect()
    }

    /// The hub finds a push member dead, but only stops hearing from a pull member. A taint policy may tell them apart.
    fn fallen(&self, mut cluster: Cluster) -> Cluster {
        let status = if cluster.spec.sync_mode == SyncMode::Pull { "Unknown" } else { "False" };
        let conditions = &mut cluster.status.conditions;
        if condition::find(conditions, READY).is_none_or(Condition::holds) {
            conditions.retain(|condition| condition.kind != READY);
            conditions.push(Condition { kind: READY.into(), status: status.into(), ..Condition::default() });
        }
        let policies = self.hub.taint_policies.iter().collect();
        cluster.spec.taints = taints::plan(&cluster, policies, &time::format(self.hub.now));
        cluster
    }
}
