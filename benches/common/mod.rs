//! What the benchmarks of the proxy and of the ingress share: the nginx behind, the wrk in front, and the servers between.
//!
//! Rounds take turns, so that a busy machine slows all servers alike, and each figure is the median round's.
//! `ROUNDS=80` tells close rates apart, and `LOAD=TEXT` runs only the loads with that in their title.
//! A request that fails or takes 2 s ends the run. `WRK_TIMEOUT=30s` allows more, for a binary that is being traced.

mod process;

use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};

use self::process::cpu_seconds;
pub use self::process::{binary, number};

/// Three, because one pair of addresses has too few ports for 50,000 connections.
pub const HOSTS: [&str; 3] = ["127.0.0.11", "127.0.0.12", "127.0.0.13"];
pub const ORIGIN_PORT: u16 = 22080;
const ROUNDS: usize = 9;

/// A title, the path, and wrk's flags.
pub const LOADS: [(&str, &str, &[&str]); 3] = [
    ("Small requests on open connections", "/", &["-c64"]),
    ("New connections, one request each", "/", &["-c64", "-HConnection: close"]),
    ("Downloads of 1 MiB", "/large", &["-c8"]),
];

/// The loads that `LOAD` picks by their titles, or all.
pub fn picked<T>(loads: impl IntoIterator<Item = (String, T)>) -> Result<Vec<(String, T)>> {
    let part = env::var("LOAD").unwrap_or_default();
    let (picked, others): (Vec<_>, Vec<_>) = loads.into_iter().partition(|(title, _)| title.contains(&part));
    let titles = Vec::from_iter(others.into_iter().map(|(title, _)| title));
    ensure!(!picked.is_empty(), "LOAD must be a part of one of these titles:\n{}", titles.join("\n"));
    Ok(picked)
}

/// Prints how each server does under one load. `url` is given the server's port.
pub fn compare(title: &str, servers: &[Server], url: impl Fn(u16) -> String, flags: &[&str]) -> Result<()> {
    let count = env::var("ROUNDS").map_or(Ok(ROUNDS), |count| count.parse()).context("ROUNDS must be a number")?;
    ensure!(count > 1, "ROUNDS must be 2 or more");
    let mut rounds = vec![Vec::new(); servers.len()];
    for turn in (0..count).flat_map(|round| (round..round + servers.len()).map(|turn| turn % servers.len())) {
        rounds[turn].push(load(&servers[turn], &url(servers[turn].port), flags)?);
    }
    println!("{title}");
    for (server, rounds) in servers.iter().zip(&rounds) {
        let [rate, cost, p99] = [0, 1, 2].map(|figure| median(rounds.iter().map(|round| round[figure]).collect()));
        println!("  {:9}{rate:8.0} a second {cost:8.2} µs of CPU each {p99:7.2} ms at p99", server.name);
    }
    for (peer, theirs) in servers.iter().zip(&rounds).skip(1) {
        let (lead, error) = lead(&rounds[0], theirs);
        println!("  {} against {}, round by round: {lead:+.1} ± {error:.1}%", servers[0].name, peer.name);
    }
    Ok(())
}

/// In percent, by the geometric mean of the rounds' ratios, and with its standard error.
fn lead(ours: &[[f64; 3]], theirs: &[[f64; 3]]) -> (f64, f64) {
    let logs = Vec::from_iter(ours.iter().zip(theirs).map(|(ours, theirs)| (ours[0] / theirs[0]).ln()));
    let count = logs.len() as f64;
    let mean = logs.iter().sum::<f64>() / count;
    let variance = logs.iter().map(|log| (log - mean).powi(2)).sum::<f64>() / (count - 1.0);
    (100.0 * mean.exp_m1(), 100.0 * mean.exp() * (variance / count).sqrt())
}

/// Requests a second, the server's microseconds of CPU for each, and the 99th percentile in milliseconds.
fn load(server: &Server, url: &str, flags: &[&str]) -> Result<[f64; 3]> {
    let before = cpu_seconds(server.child.id())?;
    // With one thread wrk is itself the limit, and runs fastest against a server that never sleeps.
    let output = Command::new("wrk")
        .args(["-t2", "-d2s", "--latency", url])
        .args(env::var("WRK_TIMEOUT").map(|limit| format!("--timeout={limit}")))
        .args(flags)
        .output()
        .context("cannot run wrk")?;
    let (report, spent) = (String::from_utf8(output.stdout)?, (cpu_seconds(server.child.id())? - before) * 1e6);
    ensure!(!report.contains("errors") && !report.contains("Non-2xx"), "{} failed requests:\n{report}", server.name);
    let requests = number(report.lines().find(|line| line.contains("requests in")))?;
    let p99 = report.lines().find_map(|line| line.trim().strip_prefix("99%")).context("wrk gave no percentiles")?;
    let scaled = |(unit, scale): (&str, f64)| Some(p99.strip_suffix(unit)?.trim().parse::<f64>().ok()? * scale);
    let p99 =
        [("us", 1e-3), ("ms", 1.0), ("s", 1e3)].into_iter().find_map(scaled).context("wrk gave an unknown unit")?;
    Ok([number(report.split("Requests/sec:").nth(1))?, spent / requests, p99])
}

/// One that nginx can read under any user.
pub fn scratch() -> Result<tempfile::TempDir> {
    let dir = tempfile::tempdir()?;
    fs::set_permissions(&dir, PermissionsExt::from_mode(0o755))?;
    Ok(dir)
}

/// `more` goes into its `server` block.
pub fn origin(dir: &Path, most: u64, more: &str) -> Result<Server> {
    fs::write(dir.join("large"), vec![7; 1 << 20])?;
    let listens = HOSTS.map(|host| format!("listen {host}:{ORIGIN_PORT} backlog=4096;")).concat();
    let config = format!(
        "events {{ worker_connections {}; }}
        http {{ access_log off; sendfile on; keepalive_requests 100000000; keepalive_timeout 600;
            server {{ {listens} {more} root {}; location = / {{ return 200 ok; }} }} }}",
        2 * most,
        dir.display()
    );
    start_nginx("origin", ORIGIN_PORT, dir, &config)
}

pub fn start_nginx(name: &'static str, port: u16, dir: &Path, config: &str) -> Result<Server> {
    let globals = format!("daemon off; master_process off; pid {}/{name}.pid;", dir.display());
    Server::start(name, port, dir, config, Command::new("nginx").args(["-e", "stderr", "-g", &globals, "-c"]))
}

pub struct Server {
    pub name: &'static str,
    pub port: u16,
    pub child: Child,
}

impl Server {
    /// Adds the config's path to `command`.
    pub fn start(name: &'static str, port: u16, dir: &Path, config: &str, command: &mut Command) -> Result<Self> {
        fs::write(dir.join(name), config)?;
        Self::spawn(name, port, command.arg(dir.join(name)))
    }

    /// Returns once it listens.
    pub fn spawn(name: &'static str, port: u16, command: &mut Command) -> Result<Self> {
        let child = command.spawn().with_context(|| format!("cannot run {command:?}"))?;
        let mut server = Self { name, port, child };
        while TcpStream::connect((HOSTS[2], port)).is_err() {
            ensure!(server.child.try_wait()?.is_none(), "{name} did not start");
            thread::sleep(Duration::from_millis(20));
        }
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
