//! 5,000 MultiClusterIngresses, each with a host and a Service of its own in two clusters: memory, and how soon a change
//! is live. That is from the hub's answer to the write until a request gets the new answer.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use flotilla_client::collection_path;
use futures::{StreamExt, TryStreamExt};

use super::common::{HOSTS, ORIGIN_PORT, Server, number};
use super::hub::{Hub, ROUTES, route};
use super::{HOST, ingress};

const COUNT: usize = 5000;
const CHANGES: usize = 100;

pub fn run(dir: &Path, hub: &Hub) -> Result<()> {
    let add = async |index: usize| {
        let name = format!("app-{index}");
        hub.export(&name, "east", &HOSTS[..2], ORIGIN_PORT).await?;
        hub.report(&name, "west", &HOSTS[2..], ORIGIN_PORT).await?;
        hub.put_route(&name, route(&host(index), &name)).await
    };
    hub.block_on(futures::stream::iter(0..COUNT).map(add).buffer_unordered(16).try_collect::<()>())?;
    let began = Instant::now();
    let server = ingress(dir, 2)?;
    let mut wire = BufReader::new(TcpStream::connect((HOST, server.port))?);
    ensure!(status(&mut wire, &host(0))? == 200, "the first request failed");
    println!("{COUNT} routes: serving after {:.2} s", began.elapsed().as_secs_f64());
    for index in 0..COUNT {
        ensure!(status(&mut wire, &host(index))? == 200, "route {index} failed");
    }
    let all = collection_path(ROUTES.0, ROUTES.1, "default");
    while hub.block_on(hub.client.get(&all))?["items"].to_string().matches("192.0.2.1").count() < COUNT {
        std::thread::sleep(Duration::from_secs(3));
        status(&mut wire, &host(0))?;
    }

    let renamed = |index| format!("new.{}", host(index));
    let rename =
        async |index| hub.put_route(&format!("app-{index}"), route(&renamed(index), &format!("app-{index}"))).await;
    measure("a changed route", hub, rename, |index| Ok(status(&mut wire, &renamed(index))? == 200))?;
    // The origin's other port takes only TLS, and answers 400.
    let moved =
        async |index| hub.report(&format!("app-{index}"), "east", &HOSTS[..2], ORIGIN_PORT + super::TLS_OFFSET).await;
    measure("a changed endpoint", hub, moved, |index| Ok(status(&mut wire, &renamed(index))? == 400))?;
    let [now, most] = [memory(&server, "VmRSS:")?, memory(&server, "VmHWM:")?];
    println!("  {now:.1} MiB resident, {:.1} of it not code; {most:.1} at most", memory(&server, "RssAnon:")?);
    Ok(())
}

fn measure(
    what: &str,
    hub: &Hub,
    change: impl AsyncFn(usize) -> Result<()>,
    mut is_live: impl FnMut(usize) -> Result<bool>,
) -> Result<()> {
    let mut times = Vec::new();
    for index in 0..CHANGES {
        std::thread::sleep(Duration::from_millis(50));
        hub.block_on(change(index))?;
        let written = Instant::now();
        while !is_live(index)? {
            ensure!(written.elapsed() < Duration::from_secs(10), "{what} did not go live");
            std::thread::sleep(Duration::from_micros(200));
        }
        times.push(written.elapsed().as_secs_f64() * 1e3);
    }
    times.sort_by(f64::total_cmp);
    let [median, p95, most] = [CHANGES / 2, CHANGES * 95 / 100, CHANGES - 1].map(|at| times[at]);
    println!("  {what} is live in {median:.1} ms, {p95:.1} at p95, {most:.1} at most");
    Ok(())
}

fn host(index: usize) -> String {
    format!("app-{index}.shop.example.com")
}

/// The origin closes a connection after a 400, but the ingress keeps its client's.
fn status(wire: &mut BufReader<TcpStream>, host: &str) -> Result<u16> {
    wire.get_mut().write_all(format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n").as_bytes())?;
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        ensure!(wire.read_line(&mut head)? > 0, "the ingress hung up");
    }
    let length = number(head.to_lowercase().split("content-length:").nth(1))?;
    wire.read_exact(&mut vec![0; length as usize])?;
    head.get(9..12).context("no status")?.parse().context("no status")
}

fn memory(server: &Server, field: &str) -> Result<f64> {
    Ok(number(fs::read_to_string(format!("/proc/{}/status", server.child.id()))?.split(field).nth(1))? / 1024.0)
}
