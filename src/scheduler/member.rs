//! What the scheduler keeps of one cluster.

use flotilla_api::karmada::cluster::{Cluster, Enablements};
use flotilla_api::karmada::removal::Standing;
use flotilla_api::karmada::resources::Amounts;

/// One cluster, with its status digested.
pub struct Member {
    pub(super) cluster: Cluster,
    pub(super) apis: Enablements,
    /// What its summary says is left, if it has one.
    pub(super) free: Option<Amounts>,
    standing: Standing,
}

impl Member {
    pub fn new(mut cluster: Cluster) -> Self {
        let standing = Standing::of(&cluster);
        let status = std::mem::take(&mut cluster.status);
        cluster.metadata.managed_fields = Vec::new();
        let free = status.resource_summary.as_ref().map(|summary| {
            let mut free = Amounts::from(&summary.allocatable);
            free.add(&Amounts::from(&summary.allocated), -1);
            free.add(&Amounts::from(&summary.allocating), -1);
            free
        });
        Self { cluster, apis: status.api_enablements, free, standing }
    }

    pub fn name(&self) -> &str {
        &self.cluster.metadata.name
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn has_api(&self, api_version: &str, kind: &str) -> bool {
        self.apis.serves(&format!("{api_version}/{kind}"))
    }

    /// Whether the two pass the same filters and fall in the same groups. Only their room may differ.
    pub fn is_filtered_like(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.cluster, &other.cluster);
        ours.spec == theirs.spec
            && ours.metadata.labels == theirs.metadata.labels
            && self.standing == other.standing
            && self.apis == other.apis
    }

    /// Whether it is reported as not ready, so that nothing said about its room can be trusted.
    pub fn is_down(&self) -> bool {
        self.standing.is_down
    }

    pub fn standing(&self) -> &Standing {
        &self.standing
    }

    pub(super) fn is_leaving(&self) -> bool {
        self.standing.unjoin.is_some()
    }
}
