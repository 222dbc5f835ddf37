//! flotilla's API beside kube-apiserver's: writes, one large list, and many watchers.
//!
//! The servers run one after the other on fresh data, with `fsync`, and meet the same client. etcd's CPU and memory count
//! for whichever server uses it. It needs Linux, and `etcd` and `kube-apiserver` on the `PATH`.

mod client;
mod fan_out;
#[path = "../common/process.rs"]
mod process;
#[path = "../common/programs.rs"]
mod programs;
mod servers;

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Parser;
use futures::{StreamExt, TryStreamExt, stream};
use http_body_util::BodyExt;
use serde_json::json;

use self::client::{Client, MARK, Marks};
use self::servers::{Kind, Server};

const MAPS: &str = "/api/v1/namespaces/default/configmaps";
const WRITERS: usize = 64;
const LISTS: usize = 5;

#[derive(Parser)]
struct Sizes {
    /// ConfigMaps to create and then list
    #[arg(long, default_value_t = 50_000)]
    objects: usize,
    /// Bytes of data in each
    #[arg(long, default_value_t = 512)]
    bytes: usize,
    #[arg(long, default_value_t = 5_000)]
    watchers: usize,
    /// HTTP/2 connections that the watchers share
    #[arg(long, default_value_t = 100)]
    connections: usize,
    /// Changes that every watcher gets
    #[arg(long, default_value_t = 100)]
    changes: usize,
    #[arg(long, value_delimiter = ',', default_value = "embedded,etcd,kube")]
    servers: Vec<Kind>,
    /// `cargo bench` passes it
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let sizes = Sizes::parse();
    ensure!(sizes.watchers <= sizes.objects, "each watcher needs an object of its own: raise --objects");
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    for kind in &sizes.servers {
        let server = Server::start(*kind).await?;
        println!("{kind}");
        let revision = create(&server, &sizes).await?;
        for encoding in kind.encodings() {
            list(&server, &sizes, encoding, revision).await?;
        }
        for encoding in kind.encodings() {
            fan_out::to_all(&server, &sizes, encoding).await?;
        }
        fan_out::to_one_each(&server, &sizes).await?;
    }
    Ok(())
}

fn name(index: usize) -> String {
    format!("map-{index:06}")
}

/// Returns the last revision.
async fn create(server: &Server, sizes: &Sizes) -> Result<u64> {
    let (client, data) = (&server.connect().await?, &json!({"mark": MARK, "text": "x".repeat(sizes.bytes)}));
    let meter = server.meter()?;
    let creations = stream::iter(0..sizes.objects).map(|index| {
        let metadata = json!({"name": name(index), "labels": {"app": "bench"}});
        client.create(MAPS, json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}))
    });
    let revision = creations.buffer_unordered(WRITERS).try_fold(0, async |last, new| Ok(new.max(last))).await?;
    meter.report(&format!("creates, {WRITERS} at a time"), sizes.objects)?;
    Ok(revision)
}

async fn list(server: &Server, sizes: &Sizes, encoding: &str, revision: u64) -> Result<()> {
    // With a revision, kube-apiserver answers from its watch cache whatever the version of etcd.
    let path = format!("{MAPS}?resourceVersion={revision}&resourceVersionMatch=NotOlderThan");
    let client = server.connect().await?;
    let (memory, meter) = (server.follow_memory()?, server.meter()?);
    let (mut times, mut bytes) = (Vec::new(), 0);
    for _ in 0..LISTS {
        let began = Instant::now();
        bytes = read_list(&client, &path, encoding, sizes.objects).await?;
        times.push(began.elapsed());
    }
    let (cpu, (before, peak)) = (meter.cpu_seconds()? / LISTS as f64, memory.finish()?);
    times.sort();
    let mib = |bytes: usize| bytes as f64 / f64::from(1 << 20);
    println!(
        "  {:40}{:9.0} ms       {:8.0} ms of CPU      {:.0} MiB sent; memory rose {:.1} MiB above {:.0} MiB",
        format!("list of {}, {encoding}", sizes.objects),
        times[LISTS / 2].as_secs_f64() * 1e3,
        cpu * 1e3,
        mib(bytes),
        mib(peak - before),
        mib(before),
    );
    Ok(())
}

/// Returns its size.
async fn read_list(client: &Client, path: &str, encoding: &str, expected: usize) -> Result<usize> {
    let (mut body, mut marks) = (client.get(path, encoding).await?, Marks::default());
    let (mut bytes, mut objects) = (0, 0);
    while let Some(frame) = body.frame().await {
        let data = frame?.into_data().unwrap_or_default();
        bytes += data.len();
        objects += marks.count(&data);
    }
    ensure!(objects == expected, "the list held {objects} objects of {expected}");
    Ok(bytes)
}
