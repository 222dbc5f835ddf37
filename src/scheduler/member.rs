//! What the scheduler keeps of one cluster.

use std::collections::HashSet;

use flotilla_api::condition;
use flotilla_api::karmada::cluster::{Cluster, READY};
use flotilla_api::karmada::resources::Amounts;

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
