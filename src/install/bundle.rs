//! `init`: writes a bundle for each node, and the administrator's kubeconfig.

use std::fs;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flotilla_pki::maintenance::{self, Change};
use flotilla_pki::{self as pki, AltName, Pki, ServerUrl};

use super::files::{self, PRIVATE, PUBLIC, under};
use super::{CLUSTER_FILE, Cluster, DATA_DIR, Node, Origin, keys, render};

/// With a dot, which no node's name has.
pub(super) const KEYS: &str = "shared.keys";

pub struct Init {
    pub out: PathBuf,
    pub cluster: Cluster,
    /// A name or floating address for all nodes.
    pub endpoint: Option<ServerUrl>,
    pub tls_names: Vec<AltName>,
    pub origin: Origin,
    pub outer_etcd: Option<OuterEtcd>,
}

/// An etcd that someone else runs.
pub struct OuterEtcd {
    pub servers: Vec<String>,
    pub prefix: Option<String>,
    pub ca: Option<PathBuf>,
    /// The certificate and its key.
    pub client: Option<(PathBuf, PathBuf)>,
}

impl Init {
    /// Returns the path of the kubeconfig.
    pub fn run(&self) -> Result<PathBuf> {
        self.cluster.validate()?;
        let etcd_files = self.outer_etcd.as_ref().map(OuterEtcd::files).transpose()?.unwrap_or_default();
        let keys = self.out.join(KEYS);
        if let Some(node) = self.cluster.nodes.iter().find(|node| self.data_dir(node).exists()) {
            ensure!(
                keys.exists() || matches!(self.origin, Origin::Hub(_)),
                "{} is gone, and new keys would not fit the bundles beside it: add --keys-from {}",
                keys.display(),
                self.data_dir(node).display()
            );
        }
        ensure!(
            self.cluster.runs_etcd || !keys.join("pki/etcd/ca.key").exists(),
            "the bundles in {} run an etcd of their own, whose CA is never overwritten: give another --out",
            self.out.display()
        );
        files::make_directory(&self.out, PRIVATE).with_context(|| format!("cannot create {}", self.out.display()))?;
        let pki = keys::open(&keys, &self.origin, self.cluster.runs_etcd)?;
        for node in &self.cluster.nodes {
            self.write_bundle(node, &keys)?;
            for (name, content) in &etcd_files {
                files::put(&self.data_dir(node).join("pki/etcd").join(name), content, PRIVATE)?;
            }
        }
        files::put(&self.out.join("cluster.yaml"), render::cluster(&self.cluster).as_bytes(), PUBLIC)?;
        let kubeconfig = self.out.join(pki::ADMIN_KUBECONFIG);
        pki.write_admin_kubeconfig(&kubeconfig, &self.urls(&self.cluster.nodes[0]))?;
        Ok(kubeconfig)
    }

    fn write_bundle(&self, node: &Node, keys: &Path) -> Result<()> {
        let (bundle, data_dir) = (self.out.join(&node.name), self.data_dir(node));
        if data_dir.join("pki/apiserver.crt").exists() {
            // The overlap of a rotation may have ended since. Keys of another hub are refused below.
            let shared = keys.join(pki::DIRECTORY);
            maintenance::apply(&data_dir.join(pki::DIRECTORY), &Change::FollowRotation(&shared)).ok();
        }
        keys::share(keys, &data_dir, self.cluster.runs_etcd)?;
        let pki_dir = data_dir.join(pki::DIRECTORY);
        if self.cluster.runs_etcd {
            // etcd checks a peer's certificate against the address that it calls from, which on one machine is this.
            let loopback = if node.address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
            pki::open_etcd(&pki_dir.join("etcd"), &[node.address, loopback].map(AltName::Ip))?;
        }
        Pki::open(&pki_dir, &self.names())?;

        let cluster = Cluster { this_node: Some(node.name.clone()), ..self.cluster.clone() };
        let mut wanted = render::node(self, node, &token(keys)?);
        wanted.push((CLUSTER_FILE.into(), render::cluster(&cluster)));
        for (path, text) in &wanted {
            files::put(&under(&bundle, path), text.as_bytes(), PUBLIC)?;
        }
        // Left by a run with other flags.
        for file in files::list(&bundle.join("etc"))?.into_iter().map(|file| bundle.join("etc").join(file)) {
            if wanted.iter().all(|(path, _)| under(&bundle, path) != file) {
                fs::remove_file(&file).with_context(|| format!("cannot remove {}", file.display()))?;
            }
        }
        Ok(())
    }

    fn data_dir(&self, node: &Node) -> PathBuf {
        under(&self.out.join(&node.name), DATA_DIR)
    }

    /// A connection to any of these can end at any replica, so each certificate covers them all.
    pub(super) fn names(&self) -> Vec<AltName> {
        let nodes = self.cluster.nodes.iter().map(|node| AltName::Ip(node.address));
        nodes.chain(self.endpoint.iter().map(|url| url.host.clone())).chain(self.tls_names.iter().cloned()).collect()
    }

    /// For the kubeconfig on `node`.
    pub(super) fn urls(&self, node: &Node) -> Vec<ServerUrl> {
        match &self.endpoint {
            Some(endpoint) => vec![endpoint.clone()],
            None => self.cluster.nodes_from(node).map(|node| node.at(self.cluster.ports.proxy).into()).collect(),
        }
    }
}

/// Keeps the etcd members of different hubs apart, even where one hub takes over another's addresses.
fn token(keys: &Path) -> Result<String> {
    Ok(format!("flotilla-{:08x}", crc32fast::hash(&files::read(&keys.join("pki/front-proxy-ca.crt"))?)))
}

impl OuterEtcd {
    /// What goes into each node's `pki/etcd`.
    fn files(&self) -> Result<Vec<(&'static str, Vec<u8>)>> {
        let scheme = if self.ca.is_some() { "https://" } else { "http://" };
        for url in &self.servers {
            ensure!(
                url.starts_with(scheme) && url.parse::<http::Uri>().is_ok(),
                "{url:?} in --etcd-servers must start with {scheme} (https:// goes with --etcd-cafile)"
            );
        }
        let client =
            self.client.iter().flat_map(|(certificate, key)| [("client.crt", certificate), ("client.key", key)]);
        let read = |(name, path): (_, &PathBuf)| {
            let content = files::read(path)?;
            ensure!(String::from_utf8_lossy(&content).contains("-----BEGIN "), "{} is not a PEM file", path.display());
            Ok((name, content))
        };
        self.ca.iter().map(|path| ("ca.crt", path)).chain(client).map(read).collect()
    }
}
