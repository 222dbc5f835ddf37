//! The room that is left in each cluster, as the displaced workloads take it from each other.

use std::collections::BTreeMap;

use flotilla_api::karmada::cluster::Cluster;
use flotilla_api::karmada::resources::Amounts;

pub(super) struct Room<'a> {
    free: &'a BTreeMap<String, Amounts>,
    /// Only for the clusters that have been given something.
    left: BTreeMap<String, Amounts>,
}

pub(super) fn free_in(cluster: &Cluster) -> Option<Amounts> {
    let summary = cluster.status.resource_summary.as_ref()?;
    let mut free = Amounts::from(&summary.allocatable);
    free.add(&Amounts::from(&summary.allocated), -1);
    free.add(&Amounts::from(&summary.allocating), -1);
    Some(free)
}

impl<'a> Room<'a> {
    pub fn new(free: &'a BTreeMap<String, Amounts>) -> Self {
        Self { free, left: BTreeMap::new() }
    }

    /// For the scheduler. `None` where the cluster's own summary still holds.
    pub fn estimate(&self, cluster: &str, unit: &Amounts) -> Option<u32> {
        self.left.get(cluster).map(|left| left.holds(unit))
    }

    /// Takes as many of `count` units as fit, and returns how many do not. None fits where no room is reported.
    pub fn take(&mut self, cluster: &str, unit: &Amounts, count: u32) -> u32 {
        let Some(free) = self.free.get(cluster) else { return count };
        let left = self.left.entry(cluster.into()).or_insert_with(|| free.clone());
        let fitting = left.holds(unit).min(count);
        left.add(unit, -i64::from(fitting));
        count - fitting
    }
}
