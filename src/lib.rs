//! flotilla: a Kubernetes multi-cluster control plane in one binary.
//!
//! The public items here exist for the binary, its tests and its benchmarks, and may change in any release. The
//! interfaces that the project promises are the HTTP API, gRPC, the command line, config files and stored data.

pub mod api;

pub mod apiserver;

pub mod backends;

pub mod cli;

pub mod overrides;

pub mod members;

pub mod metrics;

pub mod ingress;

pub mod install;

pub mod pki;

pub mod proxy;

pub mod search;

pub mod server;

pub mod store;

pub mod client;
pub mod scheduler;

pub mod controllers;

pub mod pull;

pub mod queue;

pub mod registry;

pub mod estimator;

pub mod agent;

mod extension;
pub mod interpreter;
