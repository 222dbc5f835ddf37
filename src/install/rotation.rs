//! Replaces the keys of a hub on several nodes. Each step is taken in `init`'s directory, and then followed by every node.
//!
//! A run that was cut short is completed by running it again.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use flotilla_pki::maintenance::{self, Change};
use flotilla_pki::{self as pki, Key, Pki, ServerUrl, Step};

use super::bundle::KEYS;
use super::files::{self, PRIVATE, under};
use super::ssh::{SUDO, Ssh};
use super::{CLUSTER_FILE, Cluster, DATA_DIR, PROGRAM, services};

pub struct Rotation {
    /// What `init` wrote.
    pub out: PathBuf,
    pub ssh: Ssh,
    pub tell: fn(String),
}

impl Rotation {
    /// The keys that the hub has.
    pub fn keys(&self) -> Result<Vec<(Key, Step)>> {
        let advice = || format!("give --ssh the directory that init wrote, which {} is not", self.out.display());
        maintenance::rotations(&self.shared()).with_context(advice)
    }

    pub fn start(&self, keys: &[Key], overlap: Duration) -> Result<()> {
        let cluster = self.reach()?;
        // Or a new rotation could begin while a node still lacks the last step of the one before.
        self.spread(&cluster)?;
        for (step, saying) in [(Step::Trust, "trust the new keys"), (Step::Sign, "sign with the new keys")] {
            (self.tell)(format!("The nodes {saying}:"));
            maintenance::apply(&self.shared(), &Change::StepRotation(keys, step, overlap))?;
            self.spread(&cluster)?;
        }
        Ok(())
    }

    pub fn finish(&self) -> Result<()> {
        let is_cut_short = self.keys()?.iter().any(|(_, step)| *step == Step::Trust);
        ensure!(!is_cut_short, "the rotation's start was cut short: first run that again");
        let cluster = self.reach()?;
        self.spread(&cluster)?;
        (self.tell)("The nodes drop the old keys:".into());
        maintenance::apply(&self.shared(), &Change::StepRotation(&Key::ALL, Step::Finish, Duration::ZERO))?;
        self.spread(&cluster)
    }

    fn shared(&self) -> PathBuf {
        self.out.join(KEYS).join(pki::DIRECTORY)
    }

    fn reach(&self) -> Result<Cluster> {
        let cluster = Cluster::load(&self.out.join("cluster.yaml"))?;
        for node in &cluster.nodes {
            ensure!(
                self.ssh.is_installed(node)?,
                "node {} is not installed: first run `flotilla init --ssh`",
                node.name
            );
        }
        Ok(cluster)
    }

    fn spread(&self, cluster: &Cluster) -> Result<()> {
        let (shared, parcel) = (self.shared(), tempfile::tempdir_in(&self.out)?);
        for name in pki::SHARED {
            if let Some(content) = files::read_if_there(&shared.join(name))? {
                files::put(&parcel.path().join(name), &content, PRIVATE)?;
            }
        }
        for node in &cluster.nodes {
            let script = format!("{SUDO} {PROGRAM} certs rotate-ca --from keys --restart >/dev/null");
            let sent = self.ssh.with_files(node, &[(parcel.path().into(), "keys")], &script);
            sent.with_context(|| format!("stopped at node {}: mend that, and run this again", node.name))?;
            let bundled = under(&self.out.join(&node.name), DATA_DIR).join(pki::DIRECTORY);
            if bundled.exists() {
                maintenance::apply(&bundled, &Change::FollowRotation(&shared))?;
            }
        }
        refresh_kubeconfig(&maintenance::apply(&shared, &Change::AddNames(&[]))?, &self.out)
    }
}

/// On a node: takes the steps that `theirs` has taken, and restarts what reads its keys only as it starts.
pub async fn follow_and_restart(theirs: &Path) -> Result<Pki> {
    let cluster = Cluster::load(CLUSTER_FILE.as_ref())?;
    let (node, data_dir) = (cluster.own_node().context("this is no node of a hub")?, Path::new(DATA_DIR));
    let (trust, their_trust) = (data_dir.join(services::ETCD_TRUST), theirs.join("etcd/ca.crt"));
    let [ours, new] = [&trust, &their_trust].map(|path| files::read_if_there(path));
    let sorted = |pem: Vec<u8>| {
        std::collections::BTreeSet::from_iter(flotilla_client::tls::certificates(&pem).unwrap_or_default())
    };
    if ours?.zip(new?).is_some_and(|(ours, new)| sorted(ours) != sorted(new)) {
        services::note_change(&trust, &[], &[])?;
    }
    let pki = maintenance::apply(&data_dir.join(pki::DIRECTORY), &Change::FollowRotation(theirs))?;
    refresh_kubeconfig(&pki, data_dir)?;
    services::restart(&cluster, node).await?;
    services::await_health(&cluster, None).await.map(|()| pki)
}

/// Gives the `admin.kubeconfig` in `dir` these keys. One that is gone or damaged is left for its server to write.
pub fn refresh_kubeconfig(pki: &Pki, dir: &Path) -> Result<()> {
    let path = dir.join(pki::ADMIN_KUBECONFIG);
    let Ok(file) = flotilla_client::Kubeconfig::read(Some(&path)) else { return Ok(()) };
    let own = file.servers().filter(|(name, _)| name.starts_with("flotilla"));
    let urls: Vec<ServerUrl> = own.filter_map(|(_, url)| url.parse().ok()).collect();
    if !urls.is_empty() {
        pki.write_admin_kubeconfig(&path, &urls)?;
    }
    Ok(())
}
