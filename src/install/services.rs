//! A node's services: starts them, and restarts those whose files have changed, while the other nodes carry the hub.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use flotilla_client::Kubeconfig;
use flotilla_ops::status;
use tokio::time::{Instant, sleep};

use super::{Cluster, DATA_DIR, Node, PROGRAM, settings};

pub const ETCD: &str = "flotilla-etcd.service";
const REPLICA: &str = "flotilla.service";
const PROXY: &str = "flotilla-proxy.service";
/// Has a file for each step that is due, so that a run which was cut short is finished by the next. A reboot clears it.
const DUE: &str = "/run/flotilla-due";
pub const ETCD_TRUST: &str = "pki/etcd/ca.crt";
const PATIENCE: Duration = Duration::from_secs(120);

pub fn start(cluster: &Cluster) -> Result<()> {
    for (user, home) in [("flotilla", DATA_DIR), ("flotilla-proxy", "/nonexistent"), ("flotilla-etcd", "/nonexistent")]
    {
        if run("id", &[user]).is_err() {
            run("useradd", &["--system", "--user-group", "--home-dir", home, "--shell", "/usr/sbin/nologin", user])?;
        }
    }
    run("chown", &["-R", "-h", "flotilla:", DATA_DIR])?;
    if cluster.runs_etcd {
        let pki = Path::new(DATA_DIR).join(flotilla_pki::DIRECTORY);
        for (name, mode) in flotilla_pki::READ_BY_ETCD.map(|name| (name, 0o640)).into_iter().chain([("etcd", 0o750)]) {
            fs::set_permissions(pki.join(name), fs::Permissions::from_mode(mode))
                .with_context(|| format!("cannot let etcd read {}", pki.join(name).display()))?;
        }
    }
    let mut units = vec![PROXY, REPLICA];
    units.extend(cluster.runs_etcd.then_some(ETCD));
    run("systemctl", &["daemon-reload"])?;
    run("systemctl", &[&["enable"], &units[..]].concat())?;
    // The first node's replica is not ready until the second node is installed.
    run("systemctl", &[&["start", "--no-block"], &units[..]].concat())
}

/// To be called before a file is replaced.
pub fn note_change(path: &Path, old: &[u8], new: &[u8]) -> Result<()> {
    let steps: &[_] = match path.file_name().and_then(|name| name.to_str()).unwrap_or_default() {
        _ if path == Path::new(PROGRAM) => &[("restart", REPLICA), ("restart", PROXY)],
        "serve.yaml" | REPLICA => &[("restart", REPLICA)],
        // etcd reads whom it trusts only as it starts.
        _ if path.ends_with(ETCD_TRUST) => &[("restart", ETCD), ("restart", REPLICA)],
        "proxy.yaml" => &[("reload", PROXY)],
        PROXY => &[("restart", PROXY)],
        "etcd.yaml" if !settings::concerns_a_running_etcd(old, new) => &[],
        "etcd.yaml" | ETCD => &[("restart", ETCD)],
        _ => &[],
    };
    let note = |step| fs::create_dir_all(DUE).and_then(|()| fs::write(mark(step), ""));
    steps.iter().copied().try_for_each(note).with_context(|| format!("cannot write to {DUE}"))
}

/// Returns whether anything was due.
pub async fn restart(cluster: &Cluster, node: &Node) -> Result<bool> {
    let all = [("restart", ETCD), ("restart", REPLICA), ("restart", PROXY), ("reload", PROXY)];
    let due = Vec::from_iter(all.into_iter().filter(|step| mark(*step).exists()));
    if due.is_empty() {
        return Ok(false);
    }
    await_health(cluster, Some(node))
        .await
        .context("nothing was restarted, since the other nodes could not carry the hub")?;
    for (verb, unit) in due {
        run("systemctl", &[verb, unit])?;
        await_health(cluster, None).await.with_context(|| format!("see `journalctl -u {unit}` on {}", node.name))?;
        fs::remove_file(mark((verb, unit)))?;
    }
    Ok(true)
}

fn mark((verb, unit): (&str, &str)) -> PathBuf {
    Path::new(DUE).join(format!("{verb}-{unit}"))
}

/// Of the nodes alone: a member that is down is no reason to stop an upgrade.
pub async fn await_health(cluster: &Cluster, except: Option<&Node>) -> Result<()> {
    let kubeconfig = Kubeconfig::read(Some(&Path::new(DATA_DIR).join(flotilla_pki::ADMIN_KUBECONFIG)))?;
    let (config, began) = (kubeconfig.replicas(None)?.swap_remove(0), Instant::now());
    loop {
        let report = status::survey(&config, Some(cluster.places())).await;
        let is_healthy = |node: &&Node| {
            let url = node.url(cluster.ports.etcd_client);
            report.replicas.iter().any(|row| row.name == node.name && row.state == "ready" && row.proxy == "up")
                && (!cluster.runs_etcd || report.etcd.iter().any(|row| row.url == url && row.state == "healthy"))
        };
        let mut wanted = cluster.nodes.iter().filter(|node| except.is_none_or(|own| own.name != node.name));
        match wanted.find(|node| !is_healthy(node)) {
            None => return Ok(()),
            Some(node) if began.elapsed() > PATIENCE => {
                bail!("node {} is not healthy: {}", node.name, report.problems.join("; "))
            }
            Some(_) => sleep(Duration::from_millis(500)).await,
        }
    }
}

pub fn run(program: &str, args: &[&str]) -> Result<()> {
    let output = Command::new(program).args(args).output().with_context(|| format!("cannot run {program}"))?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{program} {}` failed: {}", args.join(" "), said.trim());
    Ok(())
}
