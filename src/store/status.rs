//! How the store stands, as one replica sees it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize)]
pub struct Status {
    /// Whether this replica is the leader.
    pub leads: bool,
    /// By URL. Empty on the embedded store.
    pub etcd: BTreeMap<String, Result<EtcdMember, String>>,
}

#[derive(Deserialize, Serialize)]
pub struct EtcdMember {
    pub version: String,
    /// The size of its database.
    pub bytes: u64,
    pub leads: bool,
    /// Its alarms, and whether it lacks a leader.
    pub errors: Vec<String>,
}
