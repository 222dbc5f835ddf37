//! How many replicas fit in a member, node by node: from its own nodes, pods and quotas, or from a remote estimator.

mod fit;
mod follower;
pub mod grpc;
mod inventory;
mod node;
mod pods;
mod quota;
#[cfg(test)]
mod tests;

pub use follower::{Estimators, Follower, View};
pub use inventory::{Inventory, Part};
