//! What the workloads that need a template ask of its binding. Its cost does not grow with their number.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flotilla_api::karmada::binding::{BindingSnapshot, MANY, ResourceBinding, TargetCluster};
use flotilla_api::karmada::dependencies::Need;
use flotilla_api::karmada::policy::{ConflictResolution, DriftPolicy};
use flotilla_api::karmada::rollout::Rollout;
use flotilla_api::key::ObjectKey;

/// Beyond either of these, `requiredBy` has one entry for all.
const MOST_LISTED: usize = 32;
const MOST_LISTED_PLACES: usize = 2000;

/// A workload's binding, as far as its dependencies care.
#[derive(Debug, PartialEq)]
pub struct Dependent {
    pub snapshot: BindingSnapshot,
    pub needs: Vec<Need>,
    pub overwrites: bool,
    pub preserves: Option<bool>,
    pub rollout: Option<Rollout>,
    pub drift_policy: DriftPolicy,
    pub adopts: bool,
}

/// The workloads that have one need.
#[derive(Default)]
pub struct Tally {
    users: BTreeMap<ObjectKey, Arc<Dependent>>,
    staged: BTreeSet<ObjectKey>,
    /// How many of them have each.
    clusters: BTreeMap<String, isize>,
    terms: Vec<(Terms, isize)>,
}

#[derive(Clone, Copy, PartialEq)]
struct Terms {
    overwrites: bool,
    preserves: Option<bool>,
    adopts: bool,
    drift_policy: DriftPolicy,
}

#[derive(Debug, Default, PartialEq)]
pub struct Demand {
    pub required_by: Vec<BindingSnapshot>,
    pub overwrites: bool,
    pub preserves: Option<bool>,
    pub adopts: bool,
    pub rollout: Option<Rollout>,
    pub drift_policy: DriftPolicy,
}

impl Dependent {
    pub fn new(binding: ResourceBinding, needs: Vec<Need>) -> Self {
        let ResourceBinding { metadata, spec, .. } = binding;
        // Without replicas, so that scaling a workload rewrites none of its dependencies.
        let lingering = spec.lingering().map(|task| &task.from_cluster);
        let names: BTreeSet<_> = spec.clusters.iter().map(|target| &target.name).chain(lingering).collect();
        let clusters = names.into_iter().map(|name| TargetCluster { name: name.clone(), replicas: 0 }).collect();
        Self {
            snapshot: BindingSnapshot { namespace: metadata.namespace, name: metadata.name, clusters },
            needs,
            overwrites: spec.conflict_resolution == ConflictResolution::Overwrite,
            preserves: spec.preserve_resources_on_deletion,
            rollout: spec.rollout,
            drift_policy: spec.drift_policy,
            adopts: spec.adopt_if_identical,
        }
    }
}

impl Tally {
    pub fn set(&mut self, key: &ObjectKey, user: Option<Arc<Dependent>>) {
        if let Some(old) = self.users.remove(key) {
            self.count(&old, -1);
            self.staged.remove(key);
        }
        if let Some(new) = user {
            self.count(&new, 1);
            self.staged.extend(new.rollout.as_ref().map(|_| key.clone()));
            self.users.insert(key.clone(), new);
        }
    }

    pub fn users(&self) -> &BTreeMap<ObjectKey, Arc<Dependent>> {
        &self.users
    }

    fn count(&mut self, user: &Dependent, change: isize) {
        for TargetCluster { name, .. } in &user.snapshot.clusters {
            *self.clusters.entry(name.clone()).or_default() += change;
            if self.clusters[name] == 0 {
                self.clusters.remove(name);
            }
        }
        let Dependent { overwrites, preserves, adopts, drift_policy, .. } = *user;
        let own = Terms { overwrites, preserves, adopts, drift_policy };
        match self.terms.iter_mut().find(|(terms, _)| *terms == own) {
            Some((_, count)) => *count += change,
            None => self.terms.push((own, change)),
        }
        self.terms.retain(|(_, count)| *count != 0);
    }
}

impl Demand {
    /// `tallies` are those of the needs that a template meets.
    pub fn of(tallies: &[&Tally]) -> Self {
        let users = BTreeMap::from_iter(tallies.iter().flat_map(|tally| tally.users.iter().take(MOST_LISTED + 1)));
        let places: usize = users.values().map(|user| user.snapshot.clusters.len()).sum();
        let required_by = if users.len() <= MOST_LISTED && places <= MOST_LISTED_PLACES {
            users.values().map(|user| user.snapshot.clone()).collect()
        } else {
            let names = BTreeSet::from_iter(tallies.iter().flat_map(|tally| tally.clusters.keys()));
            let clusters = names.into_iter().map(|name| TargetCluster { name: name.clone(), replicas: 0 }).collect();
            vec![BindingSnapshot { namespace: String::new(), name: MANY.into(), clusters }]
        };
        let terms = Vec::from_iter(tallies.iter().flat_map(|tally| &tally.terms).map(|(terms, _)| terms));
        let staged = tallies.iter().filter_map(|tally| tally.users.get_key_value(tally.staged.first()?));
        let is_shared = |first: &DriftPolicy| terms.iter().all(|one| one.drift_policy == *first);
        Self {
            required_by,
            overwrites: terms.iter().any(|one| one.overwrites),
            preserves: terms.iter().filter_map(|one| one.preserves).max(),
            adopts: terms.iter().any(|one| one.adopts),
            rollout: staged.min_by_key(|(key, _)| *key).and_then(|(_, user)| user.rollout.clone()),
            drift_policy: terms.first().map(|first| first.drift_policy).filter(is_shared).unwrap_or_default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use flotilla_api::karmada::binding::binding_key;
    use serde_json::json;

    use super::*;

    #[test]
    fn ten_thousand_workloads_on_a_thousand_clusters_take_one_entry_and_leave_no_trace() {
        let (mut tally, key) = (Tally::default(), |index: usize| binding_key("shop", &format!("web-{index}")));
        for index in 0..10_000 {
            let clusters = Vec::from_iter((0..10).map(|step| json!({"name": format!("c{}", (index + step) % 1000)})));
            let resolution = if index == 5000 { "Overwrite" } else { "Abort" };
            let spec = json!({"clusters": clusters, "conflictResolution": resolution});
            let binding = serde_json::from_value(json!({"metadata": {"name": key(index).name}, "spec": spec})).unwrap();
            tally.set(&key(index), Some(Dependent::new(binding, Vec::new()).into()));
        }
        let outline = |tally: &Tally| {
            let Demand { required_by, overwrites, .. } = Demand::of(&[tally, tally]);
            (Vec::from_iter(required_by.iter().map(|one| format!("{} {}", one.name, one.clusters.len()))), overwrites)
        };
        assert_eq!(outline(&tally), (vec![format!("{MANY} 1000")], true));
        (2..10_000).for_each(|index| tally.set(&key(index), None));
        assert_eq!(outline(&tally), (vec!["web-0 10".into(), "web-1 10".into()], false));
    }
}
