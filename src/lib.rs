//! flotilla: a Kubernetes multi-cluster control plane in one binary.
//!
//! The public items here exist for the binary, its tests and its benchmarks, and may change in any release. The
//! interfaces that the project promises are the HTTP API, gRPC, the command line, config files and stored data.
//! A module that they do not need is private, so that the compiler finds its dead code.

pub mod agent;
mod apiserver;
pub mod cli;
pub mod controllers;
pub mod estimator;
mod extension;
mod install;
mod interpreter;
mod members;
mod overrides;
pub mod pki;
mod pull;
pub mod queue;
pub mod registry;

mod search;
pub mod server;
pub mod store;

pub use flotilla_api as api;
pub use flotilla_client as client;
use flotilla_metrics as metrics;
pub use flotilla_plan as plan;
pub use flotilla_scheduler as scheduler;
use flotilla_traffic::{ingress, proxy};
