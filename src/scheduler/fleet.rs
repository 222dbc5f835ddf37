//! The clusters, prepared once for many decisions. They are kept in name order, which is what breaks ties.
//!
//! An affinity that gives names or labels costs time for the clusters that have them, and none for the rest.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use flotilla_api::karmada::cluster::Cluster;
use flotilla_api::karmada::placement::ClusterAffinity;
use flotilla_api::tenancy::Tenancy;

use super::{Groups, Member};

#[derive(Clone, Default)]
pub struct Fleet {
    members: Vec<Arc<Member>>,
    /// Built on first use, and shared with clones until a name or a label changes.
    index: Arc<OnceLock<Index>>,
    pub tenancy: Tenancy,
    pub groups: Groups,
}

/// Positions in `members`.
#[derive(Default)]
struct Index {
    by_name: HashMap<String, usize>,
    /// By key, then by value.
    by_label: HashMap<String, HashMap<String, Vec<usize>>>,
}

impl Fleet {
    /// Adds a cluster, or returns the one of its name that it replaces.
    pub fn set(&mut self, member: Arc<Member>) -> Option<Arc<Member>> {
        let old = match self.search(member.name()) {
            Ok(position) => Some(std::mem::replace(&mut self.members[position], member.clone())),
            Err(position) => {
                self.members.insert(position, member.clone());
                None
            }
        };
        if old.as_ref().is_none_or(|old| old.cluster.metadata.labels != member.cluster.metadata.labels) {
            self.index = Arc::default();
        }
        old
    }

    pub fn remove(&mut self, name: &str) -> Option<Arc<Member>> {
        let position = self.search(name).ok()?;
        self.index = Arc::default();
        Some(self.members.remove(position))
    }

    pub fn get(&self, name: &str) -> Option<&Member> {
        Some(&self.members[self.position(name)?])
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.members.iter().map(|member| member.name())
    }

    pub fn members(&self) -> &[Arc<Member>] {
        &self.members
    }

    pub(super) fn position(&self, name: &str) -> Option<usize> {
        self.index().by_name.get(name).copied()
    }

    /// Visits the position of each cluster that matches, in no fixed order and perhaps more than once.
    pub(super) fn each_match(&self, affinity: &ClusterAffinity, mut visit: impl FnMut(usize)) {
        let mut excluded: Vec<usize> = affinity.exclude.iter().filter_map(|name| self.position(name)).collect();
        excluded.sort_unstable();
        let check = |position: usize| {
            let cluster = &self.members[position].cluster;
            if excluded.binary_search(&position).is_err() && affinity.selector_mismatch(cluster).is_none() {
                visit(position);
            }
        };
        let labels = affinity.label_selector.iter().flat_map(|selector| &selector.match_labels);
        let rarest = labels.map(|(key, value)| self.labelled(key, value)).min_by_key(|positions| positions.len());
        match (affinity.cluster_names.as_slice(), rarest) {
            ([], Some(positions)) => positions.iter().copied().for_each(check),
            ([], None) => (0..self.members.len()).for_each(check),
            (names, _) => names.iter().filter_map(|name| self.position(name)).for_each(check),
        }
    }

    fn labelled(&self, key: &str, value: &str) -> &[usize] {
        self.index().by_label.get(key).and_then(|values| values.get(value)).map_or(&[], Vec::as_slice)
    }

    /// Does without the index, which a run of changes would otherwise build again after each.
    fn search(&self, name: &str) -> Result<usize, usize> {
        self.members.binary_search_by(|member| member.name().cmp(name))
    }

    fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let mut index = Index::default();
            for (position, member) in self.members.iter().enumerate() {
                index.by_name.insert(member.name().into(), position);
                for (key, value) in &member.cluster.metadata.labels {
                    index.by_label.entry(key.clone()).or_default().entry(value.clone()).or_default().push(position);
                }
            }
            index
        })
    }
}

impl FromIterator<Cluster> for Fleet {
    fn from_iter<I: IntoIterator<Item = Cluster>>(clusters: I) -> Self {
        let mut members: Vec<_> = clusters.into_iter().map(|cluster| Arc::new(Member::new(cluster))).collect();
        members.sort_by(|a, b| a.name().cmp(b.name()));
        Self { members, ..Self::default() }
    }
}
