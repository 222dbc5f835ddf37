//! `workloadAffinity`: where the other workloads of a binding's groups are, and which clusters that rules out.
//!
//! A group lies within one namespace. Nothing moves because a neighbour did: a cluster that holds the template is judged
//! only under a new placement, or in a rebalance.

use std::collections::BTreeSet;
use std::sync::Arc;

use flotilla_api::condition;
use flotilla_api::karmada::binding::{ResourceBinding, SCHEDULED};
use flotilla_api::karmada::taint::NO_EXECUTE;
use imbl::OrdMap;

use super::decision::{Dropped, NO_CLUSTER_FIT};
use super::{Fleet, Member};

/// The bindings that are in a group. A clone costs the same however many they are.
#[derive(Clone, Default)]
pub struct Groups {
    /// By group, and then by name.
    members: OrdMap<Group, OrdMap<String, Arc<Neighbour>>>,
    /// By namespace and name.
    bindings: OrdMap<(String, String), Arc<Neighbour>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Group {
    namespace: String,
    label: String,
    repels: bool,
}

#[derive(PartialEq)]
struct Neighbour {
    groups: Vec<Group>,
    clusters: BTreeSet<String>,
    /// Where a copy of it is on its way out.
    lingers_in: BTreeSet<String>,
    /// Whether none of its clusters suits it any more. Two that waited for each other to move first would never move.
    is_misplaced: bool,
}

impl Groups {
    /// Takes in a binding as it is now. Returns the names of the others whose choices that changes.
    pub fn note(&mut self, namespace: &str, name: &str, binding: Option<&ResourceBinding>) -> Vec<String> {
        let key = (namespace.to_owned(), name.to_owned());
        let new = binding.and_then(|binding| Neighbour::of(namespace, binding)).map(Arc::new);
        if self.bindings.get(&key) == new.as_ref() {
            return Vec::new();
        }
        let old = self.bindings.remove(&key);
        for group in old.iter().flat_map(|old| &old.groups) {
            if self.members.get_mut(group).is_some_and(|all| all.remove(name).is_some() && all.is_empty()) {
                self.members.remove(group);
            }
        }
        let groups = old.iter().chain(&new).flat_map(|it| &it.groups);
        let others = BTreeSet::from_iter(groups.filter_map(|group| self.members.get(group)).flat_map(OrdMap::keys));
        let others = others.into_iter().cloned().collect();
        if let Some(new) = new {
            for group in &new.groups {
                self.members.entry(group.clone()).or_default().insert(name.into(), new.clone());
            }
            self.bindings.insert(key, new);
        }
        others
    }

    pub fn note_binding(&mut self, binding: &ResourceBinding) {
        self.note(&binding.metadata.namespace, &binding.metadata.name, Some(binding));
    }

    pub fn contains(&self, namespace: &str, name: &str) -> bool {
        !self.bindings.is_empty() && self.bindings.contains_key(&(namespace.to_owned(), name.to_owned()))
    }
}

impl Neighbour {
    fn of(namespace: &str, binding: &ResourceBinding) -> Option<Self> {
        let (spec, groups) = (&binding.spec, groups_of(namespace, binding));
        let scheduled = condition::find(&binding.status.conditions, SCHEDULED);
        (!groups.is_empty()).then(|| Self {
            groups,
            clusters: spec.clusters.iter().map(|target| target.name.clone()).collect(),
            lingers_in: spec.graceful_eviction_tasks.iter().map(|task| task.from_cluster.clone()).collect(),
            is_misplaced: scheduled.is_some_and(|it| it.reason == NO_CLUSTER_FIT),
        })
    }
}

fn groups_of(namespace: &str, binding: &ResourceBinding) -> Vec<Group> {
    let named = binding.spec.workload_affinity_groups.iter();
    let labels = named.flat_map(|it| [(&it.affinity_group, false), (&it.anti_affinity_group, true)]);
    let group = |(label, repels): (&String, bool)| Group { namespace: namespace.into(), label: label.clone(), repels };
    labels.filter(|(label, _)| !label.is_empty()).map(group).collect()
}

/// The neighbours of one binding, by name.
pub(super) struct Neighbours<'a> {
    followed: Vec<(&'a str, &'a Neighbour)>,
    avoided: Vec<(&'a str, &'a Neighbour)>,
}

impl<'a> Neighbours<'a> {
    /// None if it has none.
    pub fn of(binding: &ResourceBinding, fleet: &'a Fleet) -> Option<Self> {
        // One that is in no cluster where it can stay must not keep the rest of its group from failing over.
        let is_lasting = |name: &String| {
            let evicts = |member: &Member| member.cluster.spec.taints.iter().any(|taint| taint.effect == NO_EXECUTE);
            fleet.get(name).is_some_and(|member| member.standing().is_sound() && !evicts(member))
        };
        let (mut followed, mut avoided) = (Vec::new(), Vec::new());
        for group in groups_of(&binding.metadata.namespace, binding) {
            let all = fleet.groups.members.get(&group).into_iter().flatten();
            for (name, other) in all.filter(|(name, _)| **name != binding.metadata.name) {
                if group.repels {
                    avoided.push((name.as_str(), &**other));
                } else if !other.is_misplaced && other.clusters.iter().any(is_lasting) {
                    followed.push((name.as_str(), &**other));
                }
            }
        }
        (!followed.is_empty() || !avoided.is_empty()).then_some(Self { followed, avoided })
    }

    pub fn admit(&self, cluster: &str, holds: bool) -> Result<(), Dropped<'a>> {
        let is_there = |other: &Neighbour| other.clusters.contains(cluster);
        if let Some((name, _)) = self.followed.iter().find(|(_, other)| !is_there(other)) {
            return Err(Dropped::Without(name));
        }
        let is_in_the_way = |other: &Neighbour| is_there(other) || !holds && other.lingers_in.contains(cluster);
        self.avoided
            .iter()
            .find(|(_, other)| is_in_the_way(other))
            .map_or(Ok(()), |(name, _)| Err(Dropped::Beside(name)))
    }
}
