//! What one replica says about itself, for `flotilla status`.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub const PATH: &str = "/flotilla/replica";
pub const TRUST_PATH: &str = "/flotilla/trust";

#[derive(Deserialize, Serialize)]
pub struct Report {
    pub version: String,
    pub time: Timestamp,
    /// Why it is not ready.
    pub trouble: Option<String>,
    pub store: StoreStatus,
    /// When each file's certificate expires.
    pub certificates: BTreeMap<String, Timestamp>,
    /// A digest of the keys that all nodes share. A node that is still to be upgraded has none.
    pub keys: Option<String>,
}

/// What a client needs to follow a rotation.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Trust {
    /// In PEM.
    pub authorities: String,
    /// The `kid` of the tokens that are issued now.
    pub token_key: String,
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
