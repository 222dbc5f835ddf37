//! What a binding's eviction tasks mean for its clusters. A graceful task keeps a cluster's copy, at the size that it
//! had. A direct one has the copy removed before any other is touched.

use super::binding::{GracefulEvictionTask, ResourceBindingSpec};

/// A binding's condition while a move is due and cannot go on.
pub const BLOCKED: &str = "EvictionBlocked";

pub const TAINT_UNTOLERATED: &str = "TaintUntolerated";
pub const APPLICATION_FAILURE: &str = "ApplicationFailure";
/// Not in Karmada: the scheduler moved replicas, after an edit or a rebalance.
pub const RESCHEDULED: &str = "Rescheduled";
/// Not in Karmada, nor are those below.
pub const FAILBACK: &str = "Failback";
pub const REBALANCED: &str = "Rebalanced";
pub const SCALED_DOWN: &str = "ScaledDown";
pub const PREEMPTED: &str = "Preempted";
/// Its cluster was unjoined with the copy running, and a second one would run twice or without its data.
pub const LEFT_RUNNING: &str = "LeftRunning";

impl GracefulEvictionTask {
    pub fn is_direct(&self) -> bool {
        self.purge_mode.is_direct()
    }

    /// Whether the cluster is out of bounds while the task lasts. If not, undoing the cause undoes the move.
    pub fn bars_return(&self) -> bool {
        let ours = [TAINT_UNTOLERATED, RESCHEDULED, FAILBACK, REBALANCED, SCALED_DOWN, LEFT_RUNNING];
        !ours.contains(&self.reason.as_str()) || self.is_direct() && !self.preserved_label_state.is_empty()
    }
}

impl ResourceBindingSpec {
    pub fn task_of(&self, cluster: &str) -> Option<&GracefulEvictionTask> {
        self.graceful_eviction_tasks.iter().find(|task| task.from_cluster == cluster)
    }

    /// The tasks whose clusters keep their copies for now.
    pub fn lingering(&self) -> impl Iterator<Item = &GracefulEvictionTask> {
        self.graceful_eviction_tasks.iter().filter(|task| !task.is_direct() && task.reason != LEFT_RUNNING)
    }

    /// The labels that carry an evicted copy's state to `cluster`, if it is one of those that took over.
    pub fn preserved_state(&self, cluster: &str) -> impl Iterator<Item = (&String, &String)> {
        let is_new =
            move |task: &&GracefulEvictionTask| !task.clusters_before_failover.iter().any(|old| old == cluster);
        self.graceful_eviction_tasks.iter().filter(is_new).flat_map(|task| &task.preserved_label_state)
    }
}
