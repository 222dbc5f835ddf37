//! Many watchers at once. The clock runs from the first write until the last watcher has its last event.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::json;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::client::{Client, Marks};
use super::servers::Server;
use super::{MAPS, Sizes, WRITERS, name};

/// Every watcher gets every change, and the changes are made one after the other.
pub async fn to_all(server: &Server, sizes: &Sizes, encoding: &'static str) -> Result<()> {
    let writer = server.connect().await?;
    let revisions = watch::Sender::new(vec![touch(&writer, 0).await?]);
    let watchers = open(server, sizes, encoding, sizes.changes, &revisions, |_| String::new()).await?;
    let meter = server.meter()?;
    for _ in 0..sizes.changes {
        let revision = touch(&writer, 0).await?;
        revisions.send_modify(|revisions| revisions.push(revision));
    }
    let (resumed, _open) = finish(watchers).await?;
    meter.report(&format!("events, to all {} watchers, {encoding}", sizes.watchers), sizes.watchers * sizes.changes)?;
    note(resumed);
    Ok(())
}

/// Each watcher names an object of its own, as a kubelet does, and each of those objects changes once.
pub async fn to_one_each(server: &Server, sizes: &Sizes) -> Result<()> {
    let writer = server.connect().await?;
    let revisions = watch::Sender::new(vec![touch(&writer, 0).await?]);
    let selector = |index| format!("&fieldSelector=metadata.name%3D{}", name(index));
    let watchers = open(server, sizes, "JSON", 1, &revisions, selector).await?;
    let meter = server.meter()?;
    let changes = stream::iter(0..sizes.watchers).map(|index| touch(&writer, index));
    changes.buffer_unordered(WRITERS).try_collect::<Vec<_>>().await?;
    let (resumed, _open) = finish(watchers).await?;
    meter.report(&format!("patches, each to one of {} watchers", sizes.watchers), sizes.watchers)?;
    note(resumed);
    Ok(())
}

async fn touch(writer: &Client, index: usize) -> Result<u64> {
    writer.patch(&format!("{MAPS}/{}", name(index)), json!({"data": {"n": rand::random::<u64>().to_string()}})).await
}

/// Each gives how often it had to resume, and its watch, so that none closes while the clock runs.
type Watchers = JoinSet<Result<(usize, Incoming)>>;

/// Returns once all watches are open. `revisions` holds where they start, and then the revision of each event.
async fn open(
    server: &Server,
    sizes: &Sizes,
    encoding: &'static str,
    events: usize,
    revisions: &watch::Sender<Vec<u64>>,
    selector: impl Fn(usize) -> String,
) -> Result<Watchers> {
    let (mut clients, mut watchers) = (Vec::new(), JoinSet::new());
    for _ in 0..sizes.connections {
        clients.push(server.connect().await?);
    }
    for (index, client) in clients.iter().cycle().take(sizes.watchers).cloned().enumerate() {
        let (path, mut revisions) =
            (format!("{MAPS}?watch=true{}&resourceVersion=", selector(index)), revisions.subscribe());
        let start = revisions.borrow()[0];
        let mut body = client.get(&format!("{path}{start}"), encoding).await?;
        watchers.spawn(async move {
            let (mut marks, mut seen, mut resumed) = (Marks::default(), 0, 0);
            while seen < events {
                if let Some(frame) = body.frame().await {
                    seen += marks.count(&frame?.into_data().unwrap_or_default());
                    continue;
                }
                // A server may end a watch that falls behind, and its client then goes on from the last event.
                let last = revisions.wait_for(|revisions| revisions.len() > seen).await?[seen];
                (body, resumed) = (client.get(&format!("{path}{last}"), encoding).await?, resumed + 1);
            }
            Ok((resumed, body))
        });
    }
    Ok(watchers)
}

async fn finish(watchers: Watchers) -> Result<(usize, Vec<Incoming>)> {
    let ended = tokio::time::timeout(Duration::from_secs(300), watchers.join_all()).await;
    let ended = ended.context("some events never came")?.into_iter().collect::<Result<Vec<_>>>()?;
    Ok((ended.iter().map(|(resumed, _)| resumed).sum(), ended.into_iter().map(|(_, body)| body).collect()))
}

fn note(resumed: usize) {
    if resumed > 0 {
        println!("    the server ended {resumed} of those watches, which then resumed");
    }
}
