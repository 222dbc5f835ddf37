//! `init --ssh`: takes the bundles and this program to the nodes, with the user's own ssh and its settings.
//!
//! The same run installs, replaces and upgrades. New nodes come first, and then the others, each only once the one before
//! is healthy again.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use flotilla_client::{Client, Kubeconfig};
use flotilla_ops::membership::poll;
use flotilla_store::Backup;

use super::bundle::KEYS;
use super::{CLUSTER_FILE, CONFIG_DIR, Init, Node, PROGRAM};

/// In the user's home on a node. It holds keys, and is removed at once.
const STAGE: &str = ".flotilla-install";
/// What ssh exits with when it has not run the command.
const SSH_FAILED: i32 = 255;
const SUDO: &str = r#"$([ "$(id -u)" = 0 ] || echo sudo)"#;
const START: Duration = Duration::from_secs(120);

pub struct Rollout<'a> {
    pub init: &'a Init,
    /// `None` leaves that to ssh's settings.
    pub user: Option<String>,
    /// Only for nodes that are all new.
    pub backup: Option<PathBuf>,
    pub tell: fn(String),
}

impl Rollout<'_> {
    pub async fn run(&self, kubeconfig: &Path) -> Result<()> {
        let Init { cluster, out, .. } = self.init;
        let mut nodes =
            cluster.nodes.iter().map(|node| Ok((self.is_installed(node)?, node))).collect::<Result<Vec<_>>>()?;
        nodes.sort_by_key(|(is_installed, _)| *is_installed);
        if let Some(file) = &self.backup {
            let check = || Backup::parse(fs::read(file)?.into())?.check_keys(&out.join(KEYS));
            check()
                .with_context(|| format!("cannot restore from {}; --keys-from names its hub's keys", file.display()))?;
            if let Some((_, node)) = nodes.iter().find(|(is_installed, _)| *is_installed) {
                bail!("--restore is for new nodes, and {} is installed: use `flotilla restore` there", node.name);
            }
        }
        for (_, node) in nodes {
            (self.tell)(format!("Node {}:", node.name));
            let files = [(out.join(&node.name), "bundle"), (env::current_exe()?, "flotilla")];
            let installed = self.with_files(node, &files, &format!("{SUDO} ./flotilla install bundle --restart"));
            installed.with_context(|| format!("stopped at node {}: mend that, and run this again", node.name))?;
        }
        await_hub(kubeconfig).await?;
        let Some(file) = &self.backup else { return Ok(()) };
        self.on_all(&format!("{SUDO} systemctl stop flotilla"))?;
        let restore = format!("{SUDO} {PROGRAM} restore hub.backup --config {CONFIG_DIR}/serve.yaml --replace");
        // An empty hub must not start in its place, so a failure leaves them stopped.
        self.with_files(&cluster.nodes[0], &[(file.clone(), "hub.backup")], &restore)?;
        self.on_all(&format!("{SUDO} systemctl start flotilla"))?;
        await_hub(kubeconfig).await
    }

    fn is_installed(&self, node: &Node) -> Result<bool> {
        let status = self.ssh(node, &format!("test -e {CLUSTER_FILE}")).status().context("cannot run ssh")?;
        ensure!(status.code() != Some(SSH_FAILED), "cannot reach node {} with ssh, so no node was changed", node.name);
        Ok(status.success())
    }

    fn on_all(&self, script: &str) -> Result<()> {
        self.init.cluster.nodes.iter().try_for_each(|node| succeed(&mut self.ssh(node, script)))
    }

    /// Runs a script in a directory that has these files, under these names.
    fn with_files(&self, node: &Node, files: &[(PathBuf, &str)], script: &str) -> Result<()> {
        succeed(&mut self.ssh(node, &format!("rm -rf {STAGE} && mkdir -m 700 {STAGE}")))?;
        let host = if node.address.is_ipv6() { format!("[{}]", node.address) } else { node.address.to_string() };
        let copy = |(file, name): &(PathBuf, &str)| {
            let mut scp = self.command("scp");
            succeed(scp.arg("-rpq").arg(std::path::absolute(file)?).arg(format!("{host}:{STAGE}/{name}")))
        };
        let outcome = files
            .iter()
            .try_for_each(copy)
            .and_then(|()| succeed(&mut self.ssh(node, &format!("cd {STAGE} && {script}"))));
        outcome.and(succeed(&mut self.ssh(node, &format!("rm -rf {STAGE}"))))
    }

    fn ssh(&self, node: &Node, script: &str) -> Command {
        let mut ssh = self.command("ssh");
        // sudo asks for its password only on a terminal.
        if io::stdin().is_terminal() && script.contains(SUDO) {
            ssh.arg("-t");
        } else {
            ssh.stdin(Stdio::null());
        }
        ssh.args([&node.address.to_string(), script]);
        ssh
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.args(["-o", "ConnectTimeout=15"]).args(self.user.iter().map(|user| format!("-oUser={user}")));
        command
    }
}

fn succeed(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.status().with_context(|| format!("cannot run {program}"))?;
    ensure!(status.success(), "{program} ended with {status}");
    Ok(())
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
