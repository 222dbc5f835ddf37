//! A highly available hub: `init` writes a bundle for each node, and `install` puts one in place.
//!
//! A bundle is the node's files under their final paths, so what you read in it is what will run. Both steps can be
//! repeated, and neither ever replaces a key that the nodes share.

mod bundle;
mod cluster;
mod etcd;
mod files;
mod keys;
mod node;
mod preflight;
mod remote;
mod render;
mod rotation;
mod services;
mod settings;
mod ssh;

pub use bundle::{Init, OuterEtcd};
pub use cluster::{Cluster, Node, Ports};
pub use keys::Origin;
pub use node::{Install, Outcome};
pub use remote::Rollout;
pub use rotation::{Rotation, follow_and_restart, refresh_kubeconfig};
pub use ssh::Ssh;

pub const CLUSTER_FILE: &str = "/etc/flotilla/cluster.yaml";
pub const DATA_DIR: &str = "/var/lib/flotilla";

const CONFIG_DIR: &str = "/etc/flotilla";
const ETCD_CONFIG: &str = "/etc/flotilla/etcd.yaml";
const ETCD_DATA_DIR: &str = "/var/lib/flotilla-etcd";
const UNIT_DIR: &str = "/etc/systemd/system";
const PROGRAM: &str = "/usr/local/bin/flotilla";
/// What a bundle's unit calls etcd, until `install` has found the real one.
const ETCD_PROGRAM: &str = "/usr/local/bin/etcd";

/// For root on one of a hub's nodes.
pub fn own_data_dir() -> Option<std::path::PathBuf> {
    (rustix::process::geteuid().is_root() && std::path::Path::new(CLUSTER_FILE).exists()).then(|| DATA_DIR.into())
}
