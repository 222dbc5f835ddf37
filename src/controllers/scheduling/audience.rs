//! Which bindings a change to a cluster may concern, so that it does not wake all the others.
//!
//! A binding that is placed, with no move under way, depends only on the clusters that its affinities match. Any other
//! is unsettled, and hears of every cluster. So does one whose turn has begun.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use flotilla_api::karmada::placement::{ClusterAffinity, Placement};
use flotilla_api::key::ObjectKey;
use flotilla_scheduler::Member;

/// With more clusters than this, it is quicker to wake every binding than to work out which.
const MOST_MATCHED: usize = 64;

#[derive(Default)]
pub(super) struct Audience {
    /// By the JSON of their affinities. The bindings of one policy share a group.
    groups: HashMap<Arc<str>, Group>,
    group_of: HashMap<ObjectKey, Arc<str>>,
    unsettled: HashSet<ObjectKey>,
}

struct Group {
    /// None allows every cluster.
    affinities: Vec<ClusterAffinity>,
    bindings: HashSet<ObjectKey>,
}

impl Audience {
    /// To be called before the turn reads the fleet.
    pub fn begin_turn(&mut self, key: &ObjectKey) {
        self.unsettled.insert(key.clone());
    }

    pub fn end_turn(&mut self, key: &ObjectKey, placement: Option<&Placement>, is_settled: bool) {
        if is_settled {
            self.unsettled.remove(key);
        }
        let affinities = Vec::from_iter(placement.into_iter().flat_map(affinities));
        let name = serde_json::to_string(&affinities).unwrap_or_default();
        if self.group_of.get(key).is_some_and(|group| **group == name) {
            return;
        }
        self.leave_group(key);
        let new = || Group { affinities: affinities.into_iter().cloned().collect(), bindings: HashSet::new() };
        let group = self.groups.entry(name.into());
        self.group_of.insert(key.clone(), group.key().clone());
        group.or_insert_with(new).bindings.insert(key.clone());
    }

    pub fn forget(&mut self, key: &ObjectKey) {
        self.unsettled.remove(key);
        self.leave_group(key);
    }

    /// `changed` holds each cluster as it was and as it is.
    pub fn of(&self, changed: &[Arc<Member>]) -> impl Iterator<Item = &ObjectKey> {
        let groups = self.groups.values().filter(|group| group.allows_any(changed));
        groups.flat_map(|group| &group.bindings).chain(&self.unsettled)
    }

    pub fn may_use(&self, key: &ObjectKey, clusters: &[Arc<Member>]) -> bool {
        self.group_of.get(key).and_then(|name| self.groups.get(name)).is_none_or(|group| group.allows_any(clusters))
    }

    fn leave_group(&mut self, key: &ObjectKey) {
        if let Some(name) = self.group_of.remove(key)
            && self.groups.get_mut(&name).is_some_and(|group| group.bindings.remove(key) && group.bindings.is_empty())
        {
            self.groups.remove(&name);
        }
    }
}

impl Group {
    fn allows_any(&self, clusters: &[Arc<Member>]) -> bool {
        let matches = |affinity: &ClusterAffinity| clusters.iter().any(|member| affinity.matches(member.cluster()));
        self.affinities.is_empty() || clusters.len() > MOST_MATCHED || self.affinities.iter().any(matches)
    }
}

fn affinities(placement: &Placement) -> impl Iterator<Item = &ClusterAffinity> {
    let terms = placement.cluster_affinities.iter();
    let overflows = terms.clone().flat_map(|term| &term.overflow_affinities).map(|overflow| &overflow.affinity);
    placement.cluster_affinity.iter().chain(terms.map(|term| &term.affinity)).chain(overflows)
}

#[cfg(test)]
mod tests {
    use flotilla_api::well_known::BINDINGS;
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_cluster_wakes_those_that_may_use_it_and_the_unsettled() {
        let named = |name| json!({"affinityName": name, "clusterNames": [name]});
        let mut spills = named("a");
        spills["overflowAffinities"] = json!([named("c")]);
        let mut audience = Audience::default();
        let turns = [
            ("anywhere", json!({}), true),
            ("edited", json!({"clusterAffinity": named("a")}), false),
            ("edited", json!({"clusterAffinity": named("b")}), true),
            ("ordered", json!({"clusterAffinities": [spills, named("b")]}), true),
            ("unplaced", json!({"clusterAffinity": named("a")}), false),
        ];
        for (name, placement, is_settled) in &turns {
            audience.begin_turn(&BINDINGS.key("n", name));
            audience.end_turn(&BINDINGS.key("n", name), Some(&from_value(placement.clone()).unwrap()), *is_settled);
        }
        for (cluster, expected) in [
            ("a", "anywhere ordered unplaced"),
            ("b", "anywhere edited ordered unplaced"),
            ("c", "anywhere ordered unplaced"),
            ("d", "anywhere unplaced"),
        ] {
            let changed = [Arc::new(Member::new(from_value(json!({"metadata": {"name": cluster}})).unwrap()))];
            let woken = std::collections::BTreeSet::from_iter(audience.of(&changed).map(|key| &*key.name));
            assert_eq!(Vec::from_iter(woken).join(" "), expected, "{cluster}");
        }
        turns.iter().for_each(|(name, ..)| audience.forget(&BINDINGS.key("n", name)));
        assert!(audience.groups.is_empty() && audience.group_of.is_empty() && audience.unsettled.is_empty());
    }
}
