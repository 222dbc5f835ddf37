//! Gets etcd onto a node, and the node into an etcd that runs already.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use flotilla_store::EtcdOptions;
use flotilla_store::etcd_upkeep::{Roster, Seat};

use super::services::{self, run};
use super::{Cluster, Node, preflight};

/// Where there is apt, and no etcd yet.
pub fn fetch() -> Result<()> {
    if preflight::on_path("etcd").is_some() || preflight::on_path("apt-get").is_none() {
        return Ok(());
    }
    // Or the package would start an etcd of its own, on our ports.
    run("systemctl", &["mask", "etcd.service"])?;
    // One source that is out of reach fails the update, though the others may have it.
    run("apt-get", &["update", "-qq"]).ok();
    let install =
        ["DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "-qq", "--no-install-recommends", "etcd-server"];
    run("env", &install).context("cannot get etcd: install 3.4 or later yourself")
}

pub struct Entry<'a> {
    pub cluster: &'a Cluster,
    pub node: &'a Node,
    /// The bundle's `pki/etcd`.
    pub keys: &'a Path,
    pub data_dir: &'a Path,
    /// Whether systemd runs this node's services.
    pub is_live: bool,
    /// The user says that it joins, whatever it has stored.
    pub is_told: bool,
}

impl Entry<'_> {
    /// Takes the place of a lost member, if the others run and this node is not theirs. Returns whether it must join.
    pub async fn prepare(&self) -> Result<bool> {
        let Self { cluster: Cluster { nodes, ports, .. }, node, keys, .. } = self;
        let others = nodes.iter().filter(|other| other.name != node.name);
        let [ca_file, cert_file, key_file] = ["ca.crt", "client.crt", "client.key"].map(|name| Some(keys.join(name)));
        let servers = Vec::from_iter(others.clone().map(|other| other.url(ports.etcd_client)));
        let peers = Vec::from_iter(others.map(|other| other.url(ports.etcd_peer)));
        let options = EtcdOptions { servers, ca_file, cert_file, key_file, ..EtcdOptions::default() };
        let roster = if options.servers.is_empty() { None } else { Roster::read(&options).await? };
        let Some(roster) = roster else { return Ok(self.is_told) };
        let (peer_url, has_data) = (node.url(ports.etcd_peer), self.data_dir.join("member/wal").exists());
        match roster.seat(&peer_url) {
            Seat::Founding => return Ok(self.is_told),
            Seat::Taken if has_data => return Ok(false),
            Seat::Added if has_data && !self.is_told => return Ok(false),
            Seat::Added => {}
            Seat::None | Seat::Taken => roster.replace(&node.name, &peer_url, &peers).await?,
        }
        self.set_aside().map(|()| true)
    }

    /// What a node has stored by starting on its own is of no use to the others, and keeps it from joining.
    fn set_aside(&self) -> Result<()> {
        let own = self.data_dir.join("member");
        if !own.exists() {
            return Ok(());
        }
        if self.is_live {
            run("systemctl", &["stop", services::ETCD])?;
        }
        let aside = own.with_extension(format!("before-{}", jiff::Timestamp::now().as_second()));
        fs::rename(&own, &aside).with_context(|| format!("cannot move {} away", own.display()))
    }
}
