//! What one replica says about itself, for `flotilla status`.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub const PATH: &str = "/flotilla/replica";

#[derive(Deserialize, Serialize)]
pub struct Report {
    pub version: String,
    pub time: Timestamp,
    /// Why it is not ready.
    pub trouble: Option<String>,
    pub store: StoreStatus,
    /// When each file's certificate expires.
    pub certificates: BTreeMap<String, Timestamp>,
}

#[derive(Deserialize, Serialize)]
pub struct StoreStatus {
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
