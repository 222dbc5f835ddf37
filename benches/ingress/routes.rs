//! 5,000 MultiClusterIngresses, and then as many HTTPRoutes, each with a host of its own. They lead to 100 Services, and
//! then to 5,000, each in two clusters.
//!
//! A change is live when a request gets the new answer, counted from the hub's answer to the write.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use flotilla_client::collection_path;
use futures::{StreamExt, TryStreamExt};
use serde_json::json;

use super::common::{HOSTS, ORIGIN_PORT, Server, number};
use super::hub::{Hub, ROUTES, route};
use super::{HOST, ingress};

const COUNT: usize = 5000;
const CHANGES: usize = 100;
const GATEWAY_API: &str = "gateway.networking.k8s.io/v1";

#[derive(Clone, Copy, Debug)]
enum Kind {
    MultiClusterIngress,
    HttpRoute,
}

pub fn run(dir: &Path) -> Result<()> {
    for services in [CHANGES, COUNT] {
        for kind in [Kind::MultiClusterIngress, Kind::HttpRoute] {
            let dir = tempfile::tempdir_in(dir)?;
            let hub = &Hub::start(dir.path())?;
            hub.block_on(kind.prepare(hub))?;
            let add = async |index: usize| {
                if index < services {
                    hub.export(&name(index), "east", &HOSTS[..2], ORIGIN_PORT).await?;
                    hub.report(&name(index), "west", &HOSTS[2..], ORIGIN_PORT).await?;
                }
                kind.put(hub, &name(index), &host(index), &name(index % services)).await
            };
            hub.block_on(futures::stream::iter(0..COUNT).map(add).buffer_unordered(16).try_collect::<()>())?;
            println!("{COUNT} of {kind:?}, for {services} Services");
            serve(dir.path(), hub, kind)?;
        }
    }
    Ok(())
}

fn serve(dir: &Path, hub: &Hub, kind: Kind) -> Result<()> {
    let began = Instant::now();
    let server = ingress(dir, 2)?;
    let mut wire = BufReader::new(TcpStream::connect((HOST, server.port))?);
    ensure!(status(&mut wire, &host(0))? == 200, "the first request failed");
    println!("  serving after {:.2} s", began.elapsed().as_secs_f64());
    // Enough that each route meets both threads and both clusters.
    for _ in 0..8 {
        wire = BufReader::new(TcpStream::connect((HOST, server.port))?);
        for index in 0..COUNT {
            ensure!(status(&mut wire, &host(index))? == 200, "route {index} failed");
        }
    }
    while hub.block_on(kind.with_status(hub))? < COUNT {
        std::thread::sleep(Duration::from_secs(3));
        status(&mut wire, &host(0))?;
    }

    let renamed = |index| format!("new.{}", host(index));
    let rename = async |index| kind.put(hub, &name(index), &renamed(index), &name(index)).await;
    measure("a changed route", hub, rename, |index| Ok(status(&mut wire, &renamed(index))? == 200))?;
    // The origin's other port takes only TLS, and answers 400.
    let moved = async |index| hub.report(&name(index), "east", &HOSTS[..2], ORIGIN_PORT + super::TLS_OFFSET).await;
    measure("a changed endpoint", hub, moved, |index| Ok(status(&mut wire, &renamed(index))? == 400))?;
    let [now, heap, most] = [memory(&server, "VmRSS:")?, memory(&server, "RssAnon:")?, memory(&server, "VmHWM:")?];
    println!("  {now:.1} MiB resident, {heap:.1} of it not code; {most:.1} at most");
    Ok(())
}

impl Kind {
    async fn prepare(self, hub: &Hub) -> Result<()> {
        let Self::HttpRoute = self else { return Ok(()) };
        for (kind, plural) in [("GatewayClass", "gatewayclasses"), ("Gateway", "gateways"), ("HTTPRoute", "httproutes")]
        {
            let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
            let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
            let annotations = json!({"api-approved.kubernetes.io": "unapproved, for a benchmark"});
            let definition = json!({
                "metadata": {"name": format!("{plural}.gateway.networking.k8s.io"), "annotations": annotations},
                "spec": {
                    "group": "gateway.networking.k8s.io", "names": {"kind": kind, "plural": plural}, "versions": [version],
                    "scope": if kind == "GatewayClass" { "Cluster" } else { "Namespaced" },
                },
            });
            let all = collection_path("apiextensions.k8s.io/v1", "customresourcedefinitions", "");
            hub.client.create(&all, &definition).await?;
            while hub.client.get(&collection_path(GATEWAY_API, plural, "")).await.is_err() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
        let class = json!({"metadata": {"name": "flotilla"}, "spec": {"controllerName": "flotilla.io/ingress"}});
        hub.client.create(&collection_path(GATEWAY_API, "gatewayclasses", ""), &class).await?;
        let spec =
            json!({"gatewayClassName": "flotilla", "listeners": [{"name": "http", "port": 80, "protocol": "HTTP"}]});
        hub.put(GATEWAY_API, "Gateway", "gateways", "door", json!({"spec": spec})).await
    }

    async fn put(self, hub: &Hub, name: &str, host: &str, service: &str) -> Result<()> {
        let Self::HttpRoute = self else { return hub.put_route(name, route(host, service)).await };
        let rules = json!([{"backendRefs": [{"name": service, "port": 80}]}]);
        let spec = json!({"parentRefs": [{"name": "door"}], "hostnames": [host], "rules": rules});
        hub.put(GATEWAY_API, "HTTPRoute", "httproutes", name, json!({"spec": spec})).await
    }

    async fn with_status(self, hub: &Hub) -> Result<usize> {
        let ((api_version, plural), field) = match self {
            Self::MultiClusterIngress => (ROUTES, "serviceLocations"),
            Self::HttpRoute => ((GATEWAY_API, "httproutes"), "parents"),
        };
        let all = hub.client.get(&collection_path(api_version, plural, "default")).await?;
        Ok(all["items"].as_array().into_iter().flatten().filter(|it| it["status"][field].is_array()).count())
    }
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

fn name(index: usize) -> String {
    format!("app-{index}")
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
