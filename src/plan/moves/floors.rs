//! How many ready replicas each cluster needs for a move to lose none, those that an autoscaler added included.

use std::collections::BTreeMap;

use flotilla_api::karmada::binding::{GracefulEvictionTask, TargetCluster};

use super::{Planner, share};

impl Planner<'_> {
    pub(super) fn floors_after(
        &self,
        clusters: &[TargetCluster],
        tasks: &[GracefulEvictionTask],
    ) -> BTreeMap<String, i32> {
        let floors = &self.plan.memo.floors;
        if tasks.is_empty() || self.facts.binding.spec.clusters == clusters {
            return floors.clone();
        }
        let old = &self.holders();
        let size = |targets: &[TargetCluster], name: &str| unsigned(share(targets, name).unwrap_or(0));
        // The replicas that change hands: in all, those of them that are ready, and an autoscaler's beyond those.
        let (mut lost, mut moved, mut extra) = (0, 0, 0);
        for loser in old.iter().filter(|old| unsigned(old.replicas) > size(clusters, &old.name)) {
            let (had, held) = (unsigned(loser.replicas), self.held(loser));
            let gone = had - size(clusters, &loser.name);
            lost += gone;
            moved += (held.min(had) * gone).div_ceil(had);
            // Where it stays, its autoscaler keeps the count.
            extra += if gone == had && tasks.iter().any(|task| task.from_cluster == loser.name) {
                held.saturating_sub(had)
            } else {
                0
            };
        }
        let gain = |target: &TargetCluster| unsigned(target.replicas).saturating_sub(size(old, &target.name));
        let gained: u64 = clusters.iter().map(gain).sum();
        let weight = |target: &TargetCluster| if gained > 0 { gain(target) } else { unsigned(target.replicas) };
        let weights: u64 = clusters.iter().map(weight).sum();
        let floor = |target: &TargetCluster| {
            let taken = (gain(target) * moved).div_ceil(lost.max(gained).max(1))
                + (weight(target) * extra).div_ceil(weights.max(1));
            if taken == 0 && !floors.contains_key(&target.name) {
                return None;
            }
            let own = old
                .iter()
                .find(|old| old.name == target.name && old.replicas > 0)
                .map_or(0, |old| self.held(old) * unsigned(target.replicas.min(old.replicas)) / unsigned(old.replicas));
            Some((target.name.clone(), i32::try_from(own + taken).unwrap_or(i32::MAX))).filter(|(_, floor)| *floor > 0)
        };
        clusters.iter().filter_map(floor).collect()
    }

    /// The binding's clusters. If an unjoin has left replicas without a place, they are those of its old copies again.
    fn holders(&self) -> Vec<TargetCluster> {
        let (binding, spec) = (self.facts.binding, &self.facts.binding.spec);
        let placed: u64 = spec.clusters.iter().map(|target| unsigned(target.replicas)).sum();
        let is_short = binding.is_unschedulable() && placed < unsigned(spec.replicas);
        let left = spec.lingering().filter(|task| is_short && share(&spec.clusters, &task.from_cluster).is_none());
        let left =
            left.filter(|task| self.living(&task.from_cluster).is_some() && self.stays_joined(&task.from_cluster));
        let left =
            left.map(|task| TargetCluster { name: task.from_cluster.clone(), replicas: task.replicas.unwrap_or(0) });
        spec.clusters.iter().cloned().chain(left).collect()
    }

    /// The ready replicas that a cluster's present share stands for.
    fn held(&self, old: &TargetCluster) -> u64 {
        let floor = self.plan.memo.floors.get(&old.name).copied();
        unsigned(floor.unwrap_or_else(|| match self.living(&old.name) {
            Some(copy) if copy.vitals.is_autoscaled => copy.ready(),
            Some(copy) => copy.ready().min(old.replicas),
            None => 0,
        }))
    }
}

fn unsigned(count: i32) -> u64 {
    count.max(0).unsigned_abs().into()
}
