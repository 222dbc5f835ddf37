//! The binary and the store, driven from outside against real programs. `scripts/test` gets those.
//!
//! This is one test binary, so that it links once and its tests can share slow servers.

mod harness;

mod high_availability;

mod proxy;

mod encodings;

mod extensions;

mod access;

mod backups;

mod applications;

mod certificates;

mod clients;

mod cluster_proxy;

mod command_line;
mod dashboard;

mod file_variants;

mod migration;

mod orphans;

mod differential;

mod ingress;

mod limits;

mod search;

mod serve;

mod lifecycle;

mod operations;

mod storage;

mod store_conformance;

mod store_etcd;

mod dependencies;

mod failover;

mod membership;

mod pull;

mod estimator;
mod propagation;

mod scheduling;

mod safety;

mod services;
