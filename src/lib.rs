//! flotilla: a Kubernetes multi-cluster control plane in one binary.
//!
//! The public items here exist for the binary, its tests and its benchmarks, and may change in any release. The
//! interfaces that the project promises are the HTTP API, gRPC, the command line, config files and stored data.

pub mod agent;
pub mod api;
pub mod apiserver;
pub mod backends;
pub mod cli;
pub mod client;
pub mod controllers;
pub mod estimator;
mod extension;
pub mod ingress;
pub mod install;
pub mod interpreter;
pub mod members;
pub mod metrics;
pub mod overrides;
pub mod pki;
pub mod proxy;
pub mod pull;
pub mod queue;
pub mod registry;
pub mod scheduler;
pub mod search;
pub mod server;
pub mod store;
