//! The store, through the API of real processes: crashes, partitions, no space, and endless updates.

mod front;
mod full;
mod growth;
mod history;
mod linearizable;
mod resuming;
mod storms;
mod watches;
mod workload;

use std::process::Command;

use serde_json::Value;

use crate::harness::{Hub, run, scratch};

/// A replica on etcd. One that goes `beside` another has its keys.
pub(super) fn replica(beside: Option<&Hub>, servers: &[&str], flags: &[&str]) -> Hub {
    let data_dir = scratch("replica").join("data");
    if let Some(first) = beside {
        run(Command::new("cp").arg("-pR").args([&first.data_dir, &data_dir]), "").ok();
    }
    let servers = format!("--etcd-servers={}", servers.join(","));
    Hub::start_in(data_dir, flags.iter().map(ToString::to_string).chain([servers]).collect())
}

/// Of an object or a list; 0 if it has none.
fn revision(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().map_or(0, |text| text.parse().unwrap())
}

/// The latest revision of a whole etcd.
pub(super) fn etcd_revision(etcd: &crate::harness::Etcd) -> u64 {
    let reply: Value = serde_json::from_str(&etcd.etcdctl(&["get", "none", "-w", "json"]).ok()).unwrap();
    reply["header"]["revision"].as_u64().unwrap()
}
