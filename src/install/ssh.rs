//! Reaches the nodes with the user's own ssh, and its settings.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::{CLUSTER_FILE, Node};

/// In the user's home on a node. It holds keys, and is removed at once.
const STAGE: &str = ".flotilla-install";
/// What ssh exits with when it has not run the command.
const SSH_FAILED: i32 = 255;
pub(super) const SUDO: &str = r#"$([ "$(id -u)" = 0 ] || echo sudo)"#;

pub struct Ssh {
    /// `None` leaves that to ssh's settings.
    pub user: Option<String>,
}

impl Ssh {
    pub(super) fn is_installed(&self, node: &Node) -> Result<bool> {
        let status = self.ssh(node, &format!("test -e {CLUSTER_FILE}")).status().context("cannot run ssh")?;
        ensure!(status.code() != Some(SSH_FAILED), "cannot reach node {} with ssh, so no node was changed", node.name);
        Ok(status.success())
    }

    pub(super) fn run(&self, node: &Node, script: &str) -> Result<()> {
        succeed(&mut self.ssh(node, script))
    }

    /// Runs a script in a directory that has these files, under these names.
    pub(super) fn with_files(&self, node: &Node, files: &[(PathBuf, &str)], script: &str) -> Result<()> {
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
