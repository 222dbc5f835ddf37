//! What the commands do: a client in, a typed report out. Nothing here parses arguments or prints.

pub mod account;
pub mod adoption;
pub mod apply;
pub mod dashboard;
pub mod diff;
pub mod explain;
pub mod forecast;
pub mod membership;
pub mod naming;
pub mod neat;
pub mod orphans;
pub mod plan;
pub mod prune;
pub mod removals;
pub mod text;
