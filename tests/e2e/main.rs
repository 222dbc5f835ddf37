//! The binary and the store, driven from outside against real programs. `scripts/test` gets those.
//!
//! This is one test binary, so that it links once and its tests can share slow servers.

mod access;
mod applications;
mod autoscaling;
mod backups;
mod certificates;
mod clients;
mod cluster_inventory;
mod cluster_proxy;
mod command_line;
mod copies;
mod costly;
mod dashboard;
mod dependencies;
mod differential;
mod encodings;
mod estimator;
mod extensions;
mod failover;
mod faults;
mod file_variants;
mod harness;
mod high_availability;
mod ingress;
mod kubeconfigs;
mod lifecycle;
mod limits;
mod manual;
mod membership;
mod migration;
mod operations;
mod propagation;
mod proxy;
mod pull;
mod rehearsal;
mod removal;
mod scheduling;
mod search;
mod serve;
mod services;
mod storage;
mod store_conformance;
mod store_etcd;
mod teams;
mod tools;
