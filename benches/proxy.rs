//! `flotilla proxy` beside HAProxy and nginx: one thread each, the same wrk in front and the same nginx behind.
//!
//! It needs Linux, and Debian's `haproxy`, `nginx`, `libnginx-mod-stream` and `wrk`.

mod common;

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::common::{HOSTS, LOADS, ORIGIN_PORT, Server, binary, compare, number, origin, picked, scratch, start_nginx};

const WANTED_CONNECTIONS: u64 = 50_000;

fn main() -> Result<()> {
    let files = getrlimit(Resource::Nofile).maximum.context("open files have no limit")?;
    setrlimit(Resource::Nofile, Rlimit { current: Some(files), maximum: Some(files) })?;
    let most = WANTED_CONNECTIONS.min(files.saturating_sub(300) / 2);
    let dir = scratch()?;
    let _origin = origin(dir.path(), most, "")?;
    let start = || anyhow::Ok([flotilla(dir.path())?, haproxy(dir.path(), most)?, nginx(dir.path(), most)?]);

    let proxies = start()?;
    for (title, (path, flags)) in picked(LOADS.map(|(title, path, flags)| (title.into(), (path, flags))))? {
        compare(&title, &proxies, |port| format!("http://{}:{port}{path}", HOSTS[0]), flags)?;
    }
    drop(proxies);

    println!("{most} open connections, each used twice (the limit on open files is {files})");
    for proxy in start()? {
        let (before, after) = hold(&proxy, most as usize)?;
        println!("  {:9}{:6.1} MiB, from {:.1} MiB", proxy.name, after / 1024.0, before / 1024.0);
    }
    Ok(())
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
    let (before, mut streams) = (resident_kib(proxy)?, Vec::new());
    for host in HOSTS.into_iter().cycle().take(count) {
        let stream = TcpStream::connect((host, proxy.port))?;
        stream.set_read_timeout(Some(Duration::from_secs(10)))?;
        ask(&stream)?;
        streams.push(stream);
    }
    streams.iter().try_for_each(ask)?;
    Ok((before, resident_kib(proxy)?))
}

fn resident_kib(proxy: &Server) -> Result<f64> {
    number(fs::read_to_string(format!("/proc/{}/status", proxy.child.id()))?.split("VmRSS:").nth(1))
}

fn flotilla(dir: &Path) -> Result<Server> {
    let port = ORIGIN_PORT + 1;
    let listeners = HOSTS.map(|host| format!("- {{name: {host}, listen: '{host}:{port}', pool: origin}}\n")).concat();
    let servers = HOSTS.map(|host| format!("address: '{host}:{ORIGIN_PORT}'")).join(", ");
    let config = format!("threads: 1\nlisteners:\n{listeners}pools: [{{name: origin, servers: [{servers}]}}]");
    Server::start("flotilla", port, dir, &config, binary().args(["proxy", "--config"]))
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
