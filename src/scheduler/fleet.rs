//! The clusters, prepared once for many decisions. They are kept in name order, which is what breaks ties.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::api::condition;
use crate::api::karmada::cluster::{Cluster, READY};
use crate::api::karmada::placement::ClusterAffinity;
use crate::api::karmada::resources::Amounts;

#[derive(Clone, Default)]
pub struct Fleet {
    members: Vec<Arc<Member>>,
    positions: HashMap<String, usize>,
}

impl Fleet {
    /// Adds a cluster, or replaces the one of its name.
    pub fn set(&mut self, member: Member) {
        match self.position(member.name()) {
            Some(position) => self.members[position] = Arc::new(member),
            // Clusters are loaded in name order, which then takes linear time.
            None if self.members.last().is_none_or(|last| last.name() < member.name()) => {
                self.positions.insert(member.name().into(), self.members.len());
                self.members.push(Arc::new(member));
            }
            None => {
                self.members.push(Arc::new(member));
                self.index();
            }
        }
    }

    pub fn remove(&mut self, name: &str) {
        self.members.retain(|member| member.name() != name);
        self.index();
    }

    pub fn get(&self, name: &str) -> Option<&Member> {
        Some(&self.members[self.position(name)?])
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.members.iter().map(|member| member.name())
    }

    pub(super) fn members(&self) -> &[Arc<Member>] {
        &self.members
    }

    pub(super) fn position(&self, name: &str) -> Option<usize> {
        self.positions.get(name).copied()
    }

    /// Visits the position of each cluster that matches. Names are looked up, so that a weight list with a rule for
    /// each cluster costs linear time.
    pub(super) fn each_match(&self, affinity: &ClusterAffinity, mut visit: impl FnMut(usize)) {
        let mut excluded: Vec<usize> = affinity.exclude.iter().filter_map(|name| self.position(name)).collect();
        excluded.sort_unstable();
        let check = |position: usize| {
            let cluster = &self.members[position].cluster;
            if excluded.binary_search(&position).is_err() && affinity.selector_mismatch(cluster).is_none() {
                visit(position);
            }
        };
        match affinity.cluster_names.as_slice() {
            [] => (0..self.members.len()).for_each(check),
            names => names.iter().filter_map(|name| self.position(name)).for_each(check),
        }
    }

    fn index(&mut self) {
        self.members.sort_by(|a, b| a.name().cmp(b.name()));
        self.positions = self.members.iter().enumerate().map(|(at, member)| (member.name().to_owned(), at)).collect();
    }
}

impl FromIterator<Cluster> for Fleet {
    fn from_iter<I: IntoIterator<Item = Cluster>>(clusters: I) -> Self {
        let members = clusters.into_iter().map(|cluster| Arc::new(Member::new(cluster))).collect();
        let mut fleet = Self { members, positions: HashMap::new() };
        fleet.index();
        fleet
    }
}

/// One cluster, with its status digested.
pub struct Member {
    pub(super) cluster: Cluster,
    /// As `API_VERSION/KIND`.
    pub(super) kinds: HashSet<Box<str>>,
    /// What its summary says is left, if it has one.
    pub(super) free: Option<Amounts>,
    is_down: bool,
}

impl Member {
    pub fn new(mut cluster: Cluster) -> Self {
        let status = std::mem::take(&mut cluster.status);
        cluster.metadata.managed_fields = Vec::new();
        let kinds = status.api_enablements.iter().flat_map(|api| {
            api.resources.iter().map(|resource| format!("{}/{}", api.group_version, resource.kind).into())
        });
        let free = status.resource_summary.as_ref().map(|summary| {
            let mut free = Amounts::from(&summary.allocatable);
            free.add(&Amounts::from(&summary.allocated), -1);
            free.add(&Amounts::from(&summary.allocating), -1);
            free
        });
        let is_down = condition::find(&status.conditions, READY).is_some_and(|ready| !ready.holds());
        Self { cluster, kinds: kinds.collect(), free, is_down }
    }

    pub fn name(&self) -> &str {
        &self.cluster.metadata.name
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn has_api(&self, api_version: &str, kind: &str) -> bool {
        self.kinds.contains(format!("{api_version}/{kind}").as_str())
    }

    /// Whether the two pass the same filters and fall in the same groups. Only their room may differ.
    pub fn is_filtered_like(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.cluster, &other.cluster);
        ours.spec == theirs.spec
            && ours.metadata.labels == theirs.metadata.labels
            && self.is_leaving() == other.is_leaving()
            && self.is_down == other.is_down
            && self.kinds == other.kinds
    }

    /// Whether it is reported as not ready, so that nothing said about its room can be trusted.
    pub fn is_down(&self) -> bool {
        self.is_down
    }

    pub(super) fn is_leaving(&self) -> bool {
        self.cluster.metadata.deletion_timestamp.is_some()
    }
}
