//! The replicas that were just assigned, and that a member may not show yet.
//!
//! An entry goes when its replicas are ready, when its binding goes, or after five minutes. It lives in memory only:
//! after a restart, the members' own pods say the same.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use flotilla_api::karmada::binding::{ResourceBinding, TargetCluster};
use flotilla_api::karmada::demand::{Assumed, Demand};
use flotilla_api::key::ObjectKey;
use tokio::time::Instant;

const LIFETIME: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Ledger {
    entries: HashMap<ObjectKey, Entry>,
    /// The same again, so that a decision reads only the clusters that it asks about.
    by_cluster: HashMap<String, HashMap<ObjectKey, (Assumed, Instant)>>,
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
            let lapsed = self.entries.iter().filter(|(_, entry)| entry.lapses <= now).map(|(key, _)| key.clone());
            Vec::from_iter(lapsed).iter().for_each(|key| _ = self.remove(key));
            self.next_sweep = Some(now + LIFETIME);
        }
        let earlier = self.remove(key).filter(|entry| now < entry.lapses);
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
        let lapses = earlier.as_ref().filter(|_| !grew).map_or(now + LIFETIME, |entry| entry.lapses);
        self.insert(key, Entry { clusters, lapses });
        earlier
    }

    /// Takes the replicas that the binding reports ready off its entry.
    pub fn confirm(&mut self, key: &ObjectKey, binding: &ResourceBinding) {
        let Some(mut entry) = self.remove(key) else { return };
        let ready = binding.ready_replicas();
        entry.clusters.retain_mut(|(cluster, assumed)| {
            let ready = ready.get(cluster.as_str()).copied().unwrap_or(0);
            assumed.units = assumed.units.min(assumed.total.saturating_sub(ready));
            assumed.units > 0
        });
        self.insert(key, entry);
    }

    /// Undoes a `record` whose write failed.
    pub fn restore(&mut self, key: &ObjectKey, earlier: Option<Entry>) {
        self.remove(key);
        earlier.into_iter().for_each(|entry| self.insert(key, entry));
    }

    pub fn remove(&mut self, key: &ObjectKey) -> Option<Entry> {
        let entry = self.entries.remove(key)?;
        for (cluster, _) in &entry.clusters {
            if self.by_cluster.get_mut(cluster).is_some_and(|all| all.remove(key).is_some() && all.is_empty()) {
                self.by_cluster.remove(cluster);
            }
        }
        Some(entry)
    }

    pub fn contains(&self, key: &ObjectKey) -> bool {
        self.entries.contains_key(key)
    }

    pub fn in_cluster(&self, cluster: &str) -> Vec<Assumed> {
        let (all, now) = (self.by_cluster.get(cluster).into_iter().flat_map(HashMap::values), Instant::now());
        all.filter(|(_, lapses)| now < *lapses).map(|(assumed, _)| assumed.clone()).collect()
    }

    fn insert(&mut self, key: &ObjectKey, entry: Entry) {
        for (cluster, assumed) in &entry.clusters {
            self.by_cluster.entry(cluster.clone()).or_default().insert(key.clone(), (assumed.clone(), entry.lapses));
        }
        if !entry.clusters.is_empty() {
            self.entries.insert(key.clone(), entry);
        }
    }
}
