//! flotilla: a Kubernetes multi-cluster control plane in one binary.
//!
//! The public items here exist for the binary, its tests and its benchmarks, and may change in any release. The
//! interfaces that the project promises are the HTTP API, gRPC, the command line, config files and stored data.

pub mod agent;
pub mod apiserver;
pub mod cli;
pub mod controllers;
pub mod estimator;
mod extension;
pub mod install;
pub mod interpreter;
pub mod members;
pub mod overrides;
pub mod pki;
pub mod pull;
pub mod queue;
pub mod registry;
pub mod scheduler;
pub mod search;
pub mod server;
pub mod store;

pub use flotilla_api as api;
pub use flotilla_client as client;
use flotilla_metrics as metrics;
pub use flotilla_traffic::{ingress, proxy};
