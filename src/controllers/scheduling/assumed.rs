//! The replicas that were just assigned, and that a member may not show yet.
//!
//! An entry goes when its replicas are ready, when its binding goes, or after five minutes. It lives in memory only:
//! after a restart, the members' own pods say the same.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::api::karmada::binding::{ResourceBinding, TargetCluster};
use crate::api::karmada::demand::{Assumed, Demand};
use crate::api::key::ObjectKey;

const LIFETIME: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Ledger {
    entries: HashMap<ObjectKey, Entry>,
    next_sweep: Option<Instant>,
}

#[derive(Clone)]
pub(super) struct Entry {
    clusters: Vec<(String, Assumed)>,
    lapses: Instant,
}

impl Ledger {
    /// Notes that a binding's clusters are about to become `targets`. Returns the entry that this replaces.
    pub fn record(&mut self, key: &ObjectKey, binding: &ResourceBinding, targets: &[TargetCluster]) -> Option<Entry> {
        let (spec, now) = (&binding.spec, Instant::now());
        if self.next_sweep.is_none_or(|due| due <= now) {
            self.entries.retain(|_, entry| now < entry.lapses);
            self.next_sweep = Some(now + LIFETIME);
        }
        let earlier = self.entries.remove(key).filter(|entry| now < entry.lapses);
        let units =
            |target: &TargetCluster| if spec.components.len() > 1 { 1 } else { target.replicas.max(0).unsigned_abs() };
        let held: HashMap<&str, u32> = spec.clusters.iter().map(|target| (&*target.name, units(target))).collect();
        let open = earlier.iter().flat_map(|entry| &entry.clusters);
        let open: HashMap<&str, u32> = open.map(|(cluster, assumed)| (&**cluster, assumed.units)).collect();
        let ready = binding.ready_replicas();
        let (mut demand, mut clusters, mut grew) = (None, Vec::new(), false);
        for target in targets {
            let count = |counts: &HashMap<&str, u32>| counts.get(&*target.name).copied().unwrap_or(0);
            let total = units(target);
            grew |= total > count(&held);
            let units = (count(&open) + total).saturating_sub(count(&held)).min(total.saturating_sub(count(&ready)));
            if units > 0 {
                let demand = demand.get_or_insert_with(|| Arc::new(Demand::of(spec))).clone();
                clusters.push((target.name.clone(), Assumed { demand, units, total }));
            }
        }
        if !clusters.is_empty() {
            let lapses = earlier.as_ref().filter(|_| !grew).map_or(now + LIFETIME, |entry| entry.lapses);
            self.entries.insert(key.clone(), Entry { clusters, lapses });
        }
        earlier
    }

    /// Undoes a `record` whose write failed.
    pub fn restore(&mut self, key: &ObjectKey, earlier: Option<Entry>) {
        self.remove(key);
        self.entries.extend(earlier.map(|entry| (key.clone(), entry)));
    }

    pub fn remove(&mut self, key: &ObjectKey) {
        self.entries.remove(key);
    }

    pub fn contains(&self, key: &ObjectKey) -> bool {
        self.entries.contains_key(key)
    }

    pub fn by_cluster(&self) -> HashMap<String, Vec<Assumed>> {
        let (mut all, now) = (HashMap::<String, Vec<Assumed>>::new(), Instant::now());
        for (cluster, assumed) in
            self.entries.values().filter(|entry| now < entry.lapses).flat_map(|entry| &entry.clusters)
        {
            all.entry(cluster.clone()).or_default().push(assumed.clone());
        }
        all
    }
}
