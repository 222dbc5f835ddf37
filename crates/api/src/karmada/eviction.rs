//! What a binding's eviction tasks mean for its clusters. A graceful task keeps a cluster's copy, at the size that it
//! had. A direct one has the copy removed before any other is touched.

use super::binding::{GracefulEvictionTask, ResourceBindingSpec};
use super::policy;

pub const TAINT_UNTOLERATED: &str = "TaintUntolerated";
pub const APPLICATION_FAILURE: &str = "ApplicationFailure";
/// Not in Karmada: the scheduler moved replicas, after an edit or a rebalance.
pub const RESCHEDULED: &str = "Rescheduled";
/// Not in Karmada.
pub const FAILBACK: &str = "Failback";

impl GracefulEvictionTask {
    pub fn is_direct(&self) -> bool {
        policy::is_direct(&self.purge_mode)
    }

    /// Whether the cluster is out of bounds while the task lasts. If not, undoing the cause undoes the move.
    pub fn bars_return(&self) -> bool {
        self.is_direct() || ![TAINT_UNTOLERATED, RESCHEDULED, FAILBACK].contains(&self.reason.as_str())
    }
}

impl ResourceBindingSpec {
    /// The tasks whose clusters keep their copies for now.
    pub fn lingering(&self) -> impl Iterator<Item = &GracefulEvictionTask> {
        self.graceful_eviction_tasks.iter().filter(|task| !task.is_direct())
    }

    /// The labels that carry an evicted copy's state to `cluster`, if it is one of those that took over.
    pub fn preserved_state(&self, cluster: &str) -> impl Iterator<Item = (&String, &String)> {
        let is_new =
            move |task: &&GracefulEvictionTask| !task.clusters_before_failover.iter().any(|old| old == cluster);
        self.graceful_eviction_tasks.iter().filter(is_new).flat_map(|task| &task.preserved_label_state)
    }
}
