//! flotilla: a Kubernetes multi-cluster control plane in one binary. This crate parses arguments and prints. The
//! work is done by the crates beside it.
//!
//! The public items of every crate may change in any release. The interfaces that the project promises are the HTTP
//! API, gRPC, the command line, config files and stored data.

pub mod cli;
mod install;
