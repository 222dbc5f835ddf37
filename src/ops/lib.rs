//! What the commands do: a client in, a typed report out. Nothing here parses arguments or prints.

pub mod account;
pub mod adoption;
pub mod apply;
pub mod credentials;
pub mod dashboard;
pub mod diff;
pub mod drain;
pub mod explain;
pub mod forecast;
pub mod join;
pub mod members;
pub mod membership;
pub mod naming;
pub mod neat;
pub mod orphans;
pub mod plan;
pub mod prune;
pub mod remark;
pub mod removals;
pub mod rollout;
pub mod simulation;
pub mod status;
pub mod taint;
pub mod tenant;
pub mod text;
pub mod unjoin;
