//! `flotilla proxy` beside HAProxy and nginx: one thread each, the same wrk in front and the same nginx behind.
//!
//! It needs Linux, and Debian's `haproxy`, `nginx`, `libnginx-mod-stream` and `wrk`. Rounds take turns, so that a busy
//! machine slows all three alike, and each figure is the median round's.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Three, because one pair of addresses has too few ports for 50,000 connections.
const HOSTS: [&str; 3] = ["127.0.0.11", "127.0.0.12", "127.0.0.13"];
const ORIGIN_PORT: u16 = 22080;
const ROUNDS: usize = 5;
const WANTED_CONNECTIONS: u64 = 50_000;

/// A title, the path, and wrk's flags.
const LOADS: [(&str, &str, &[&str]); 3] = [
    ("Small requests on open connections", "/", &["-c64"]),
    ("New connections, one request each", "/", &["-c64", "-HConnection: close"]),
    ("Downloads of 1 MiB", "/large", &["-c8"]),
];

fn main() -> Result<()> {
    let files = getrlimit(Resource::Nofile).maximum.context("open files have no limit")?;
    setrlimit(Resource::Nofile, Rlimit { current: Some(files), maximum: Some(files) })?;
    let most = WANTED_CONNECTIONS.min(files.saturating_sub(300) / 2);
    let dir = tempfile::tempdir()?;
    fs::set_permissions(&dir, PermissionsExt::from_mode(0o755))?;
    let _origin = origin(dir.path(), most)?;
    let start = || anyhow::Ok([flotilla(dir.path())?, haproxy(dir.path(), most)?, nginx(dir.path(), most)?]);

    let proxies = start()?;
    for (title, path, flags) in LOADS {
        let mut rounds = [const { Vec::new() }; 3];
        for turn in (0..ROUNDS).flat_map(|round| (round..round + 3).map(|turn| turn % 3)) {
            rounds[turn].push(load(&proxies[turn], path, flags)?);
        }
        println!("{title}");
        for (proxy, rounds) in proxies.iter().zip(rounds) {
            let (rates, costs) = rounds.into_iter().unzip();
            println!("  {:9}{:8.0} a second {:8.2} µs of CPU each", proxy.name, median(rates), median(costs));
        }
    }
    drop(proxies);

    println!("{most} open connections, each used twice (the limit on open files is {files})");
    for proxy in start()? {
        let (before, after) = hold(&proxy, most as usize)?;
        println!("  {:9}{:6.1} MiB, from {:.1} MiB", proxy.name, after / 1024.0, before / 1024.0);
    }
    Ok(())
}

/// Requests a second, and the proxy's microseconds of CPU for each.
fn load(proxy: &Server, path: &str, flags: &[&str]) -> Result<(f64, f64)> {
    let (url, before) = (format!("http://{}:{}{path}", HOSTS[0], proxy.port), proxy.cpu_micros()?);
    let output = Command::new("wrk").args(["-t1", "-d2s", &url]).args(flags).output().context("cannot run wrk")?;
    let (report, spent) = (String::from_utf8(output.stdout)?, proxy.cpu_micros()? - before);
    ensure!(!report.contains("errors") && !report.contains("Non-2xx"), "{} failed requests:\n{report}", proxy.name);
    let requests = number(report.lines().find(|line| line.contains("requests in")))?;
    Ok((number(report.split("Requests/sec:").nth(1))?, spent / requests))
}

/// The proxy's resident KiB without and with the connections.
fn hold(proxy: &Server, count: usize) -> Result<(f64, f64)> {
    let ask = |mut stream: &TcpStream| {
        let mut reply = [0; 1024];
        stream.write_all(b"GET / HTTP/1.1\r\nHost: origin\r\n\r\n")?;
        let length = stream.read(&mut reply)?;
        ensure!(reply[..length].starts_with(b"HTTP/1.1 200"), "{} dropped a connection", proxy.name);
        Ok(())
    };
    let (before, mut streams) = (proxy.resident_kib()?, Vec::new());
    for host in HOSTS.into_iter().cycle().take(count) {
        let stream = TcpStream::connect((host, proxy.port))?;
        stream.set_read_timeout(Some(Duration::from_secs(10)))?;
        ask(&stream)?;
        streams.push(stream);
    }
    streams.iter().try_for_each(ask)?;
    Ok((before, proxy.resident_kib()?))
}

fn origin(dir: &Path, most: u64) -> Result<Server> {
    fs::write(dir.join("large"), vec![7; 1 << 20])?;
    let listens = HOSTS.map(|host| format!("listen {host}:{ORIGIN_PORT} backlog=4096;")).concat();
    let config = format!(
        "events {{ worker_connections {}; }}
        http {{ access_log off; sendfile on; keepalive_requests 100000000; keepalive_timeout 600;
            server {{ {listens} root {}; location = / {{ return 200 ok; }} }} }}",
        2 * most,
        dir.display()
    );
    start_nginx("origin", ORIGIN_PORT, dir, &config)
}

fn flotilla(dir: &Path) -> Result<Server> {
    let port = ORIGIN_PORT + 1;
    let listeners = HOSTS.map(|host| format!("- {{name: {host}, listen: '{host}:{port}', pool: origin}}\n")).concat();
    let servers = HOSTS.map(|host| format!("address: '{host}:{ORIGIN_PORT}'")).join(", ");
    let config = format!("threads: 1\nlisteners:\n{listeners}pools: [{{name: origin, servers: [{servers}]}}]");
    let binary = env::var("FLOTILLA").unwrap_or_else(|_| env!("CARGO_BIN_EXE_flotilla").into());
    let mut command = Command::new(binary);
    Server::start("flotilla", port, dir, &config, command.env("FLOTILLA_LOG", "warn").args(["proxy", "--config"]))
}

fn haproxy(dir: &Path, most: u64) -> Result<Server> {
    let port = ORIGIN_PORT + 2;
    let lines = HOSTS.map(|host| format!("bind {host}:{port}\nserver {host} {host}:{ORIGIN_PORT}\n")).concat();
    let config = format!(
        "global\nnbthread 1\nmaxconn {}\nmaxpipes 32\ntune.pipesize 1048576
        listen front\nmode tcp\noption splice-auto\noption tcp-smart-accept\noption tcp-smart-connect
        timeout connect 2s\ntimeout client 1h\ntimeout server 1h\n{lines}",
        most + 10
    );
    Server::start("HAProxy", port, dir, &config, Command::new("haproxy").args(["-db", "-f"]))
}

fn nginx(dir: &Path, most: u64) -> Result<Server> {
    let port = ORIGIN_PORT + 3;
    let listens = HOSTS.map(|host| format!("listen {host}:{port} backlog=4096;")).concat();
    let servers = HOSTS.map(|host| format!("server {host}:{ORIGIN_PORT};")).concat();
    let config = format!(
        "load_module /usr/lib/nginx/modules/ngx_stream_module.so;
        events {{ worker_connections {}; multi_accept on; }}
        stream {{ upstream origin {{ {servers} }} server {{ {listens} proxy_pass origin; }} }}",
        2 * most + 100
    );
    start_nginx("nginx", port, dir, &config)
}

fn start_nginx(name: &'static str, port: u16, dir: &Path, config: &str) -> Result<Server> {
    let globals = format!("daemon off; master_process off; pid {}/{name}.pid;", dir.display());
    Server::start(name, port, dir, config, Command::new("nginx").args(["-e", "stderr", "-g", &globals, "-c"]))
}

struct Server {
    name: &'static str,
    port: u16,
    child: Child,
}

impl Server {
    /// Adds the config's path to `command`.
    fn start(name: &'static str, port: u16, dir: &Path, config: &str, command: &mut Command) -> Result<Self> {
        fs::write(dir.join(name), config)?;
        let child = command.arg(dir.join(name)).spawn().with_context(|| format!("cannot run {command:?}"))?;
        let mut server = Self { name, port, child };
        while TcpStream::connect((HOSTS[2], port)).is_err() {
            ensure!(server.child.try_wait()?.is_none(), "{name} did not start");
            thread::sleep(Duration::from_millis(20));
        }
        Ok(server)
    }

    /// User and system time, which Linux reports in hundredths of a second.
    fn cpu_micros(&self) -> Result<f64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.child.id()))?;
        Ok((number(stat.split(' ').nth(13))? + number(stat.split(' ').nth(14))?) * 1e4)
    }

    fn resident_kib(&self) -> Result<f64> {
        number(fs::read_to_string(format!("/proc/{}/status", self.child.id()))?.split("VmRSS:").nth(1))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

/// The number that `text` starts with.
fn number(text: Option<&str>) -> Result<f64> {
    Ok(text.and_then(|text| text.split_whitespace().next()).context("a figure is missing")?.parse()?)
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
