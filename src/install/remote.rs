//! `init --ssh`: takes the bundles and this program to the nodes.
//!
//! The same run installs, replaces and upgrades. New nodes come first, and then the others, each only once the one before
//! is healthy again.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use flotilla_api::replica;
use flotilla_client::{CertificateFault, Client, Kubeconfig, certificate_fault};
use flotilla_ops::membership::poll;
use flotilla_pki::maintenance::{self, Change};
use flotilla_store::Backup;

use super::bundle::KEYS;
use super::ssh::{SUDO, Ssh};
use super::{CONFIG_DIR, DATA_DIR, Init, PROGRAM};

const START: Duration = Duration::from_secs(120);

pub struct Rollout<'a> {
    pub init: &'a Init,
    pub ssh: Ssh,
    /// Only for nodes that are all new.
    pub backup: Option<PathBuf>,
    pub tell: fn(String),
}

impl Rollout<'_> {
    pub async fn run(&self, kubeconfig: &Path) -> Result<()> {
        let Init { cluster, out, .. } = self.init;
        let mut nodes =
            cluster.nodes.iter().map(|node| Ok((self.ssh.is_installed(node)?, node))).collect::<Result<Vec<_>>>()?;
        nodes.sort_by_key(|(is_installed, _)| *is_installed);
        if let Some(file) = &self.backup {
            let check = || Backup::parse(fs::read(file)?.into())?.check_keys(&out.join(KEYS));
            check()
                .with_context(|| format!("cannot restore from {}; --keys-from names its hub's keys", file.display()))?;
            if let Some((_, node)) = nodes.iter().find(|(is_installed, _)| *is_installed) {
                bail!("--restore is for new nodes, and {} is installed: use `flotilla restore` there", node.name);
            }
        }
        if nodes.iter().any(|(is_installed, _)| *is_installed) {
            self.check_keys(kubeconfig).await?;
        }
        for (_, node) in nodes {
            (self.tell)(format!("Node {}:", node.name));
            let files = [(out.join(&node.name), "bundle"), (env::current_exe()?, "flotilla")];
            let installed = self.ssh.with_files(node, &files, &format!("{SUDO} ./flotilla install bundle --restart"));
            installed.with_context(|| format!("stopped at node {}: mend that, and run this again", node.name))?;
        }
        await_hub(kubeconfig).await?;
        let Some(file) = &self.backup else { return Ok(()) };
        self.on_all(&format!("{SUDO} systemctl stop flotilla"))?;
        let restore = format!("{SUDO} {PROGRAM} restore hub.backup --config {CONFIG_DIR}/serve.yaml --replace");
        // An empty hub must not start in its place, so a failure leaves them stopped.
        self.ssh.with_files(&cluster.nodes[0], &[(file.clone(), "hub.backup")], &restore)?;
        self.on_all(&format!("{SUDO} systemctl start flotilla"))?;
        await_hub(kubeconfig).await
    }

    /// A new node with keys that the others have replaced would accept what they have voided.
    async fn check_keys(&self, kubeconfig: &Path) -> Result<()> {
        let Init { cluster, out, .. } = self.init;
        let ours = maintenance::apply(&out.join(KEYS).join(flotilla_pki::DIRECTORY), &Change::AddNames(&[]))?;
        let mut config = Kubeconfig::read(Some(kubeconfig))?.replicas(None)?.swap_remove(0);
        for node in &cluster.nodes {
            config.cluster_url = node.url(cluster.ports.proxy).parse()?;
            let is_stale = match Client::new(config.clone())?.get(replica::PATH).await {
                Ok(report) => report["keys"].as_str().is_some_and(|keys| keys != ours.digest_of_shared_keys()),
                Err(error) => {
                    error.code == 401 || certificate_fault(&error).is_some_and(|it| it != CertificateFault::WrongName)
                }
            };
            ensure!(
                !is_stale,
                "node {} has other keys than {}. Complete a rotation that was cut short, or add --out NEW --keys-from \
                 with a copy of a node's {DATA_DIR}",
                node.name,
                out.display()
            );
        }
        Ok(())
    }

    fn on_all(&self, script: &str) -> Result<()> {
        self.init.cluster.nodes.iter().try_for_each(|node| self.ssh.run(node, script))
    }
}

async fn await_hub(kubeconfig: &Path) -> Result<()> {
    let hub = Client::across(Kubeconfig::read(Some(kubeconfig))?.replicas(None)?)?;
    if poll(START, async || Ok(hub.readiness().await.ok())).await?.is_none() {
        hub.readiness()
            .await
            .context("the nodes are installed, but the hub does not answer here: see `sudo flotilla status` on one")?;
    }
    Ok(())
}
