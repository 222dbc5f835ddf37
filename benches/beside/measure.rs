//! The steps: 40 changes of each sort, 250 ms apart, and then a burst of Deployments for both members.

use std::collections::HashMap;
use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use flotilla_api::json::Json;
use flotilla_client::{Client, Event, MERGE_PATCH};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::kubernetes::Members;
use crate::plane::Plane;

const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/bench/deployments";
const SAMPLES: usize = 40;
const PAUSE: Duration = Duration::from_millis(250);
const WRITERS: usize = 8;
const PATIENCE: Duration = Duration::from_secs(900);

#[derive(Default)]
pub struct Figures(Vec<(&'static str, String)>);

/// When each Deployment was first seen with each value of one count, on one API server.
struct Arrivals {
    seen: watch::Receiver<HashMap<(String, u64), Instant>>,
    _watch: AbortOnDropHandle<()>,
}

pub async fn plane(plane: &Plane, members: &Members, count: usize) -> Result<Figures> {
    let (mut figures, hub) = (Figures::default(), &plane.client);
    figures.add("start", format!("{:.2?}", plane.start));
    members.all.iter().try_for_each(|member| plane.join(member))?;
    create_namespace(hub).await?;
    let names = Vec::from_iter(members.all.iter().map(|member| &member.name));
    let spec = json!({
        "resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment"}],
        "placement": {"clusterAffinity": {"clusterNames": names}},
    });
    let policy = json!({
        "apiVersion": "policy.karmada.io/v1alpha1", "kind": "PropagationPolicy", "metadata": {"name": "all"}, "spec": spec,
    });
    hub.create("/apis/policy.karmada.io/v1alpha1/namespaces/bench/propagationpolicies", &policy).await?;
    let copies = Arrivals::in_each(members);
    let create = async |name: &str| Ok(hub.create(DEPLOYMENTS, &deployment(name)).await.map(drop)?);
    create("warm-up").await?;
    last_of(&copies, "warm-up", 1).await?;
    plane.rest().await?;
    figures.add("memory, idle", format!("{:.0} MiB", plane.resident_mebibytes()?));

    let statuses = [Arrivals::on(hub, &["status", "readyReplicas"])];
    let update = async |name: &str| patch(hub, name, json!({"spec": {"replicas": 2}})).await;
    let ready = json!({"status": {"replicas": 2, "readyReplicas": 2}});
    let report = async |name: &str| patch(&members.all[0].client, &format!("{name}/status"), ready.clone()).await;
    figures.add("create", latency(&create, async |name| last_of(&copies, name, 1).await).await?);
    figures.add("update", latency(update, async |name| last_of(&copies, name, 2).await).await?);
    figures.add("status", latency(report, async |name| statuses[0].first(name, |ready| ready > 0).await).await?);
    plane.rest().await?;

    let cpu = plane.cpu_seconds()?;
    figures.add("burst", burst(&create, &copies, count).await?);
    plane.rest().await?;
    figures.add("CPU", format!("{:.2} ms a Deployment", (plane.cpu_seconds()? - cpu) * 1000.0 / count as f64));
    figures.add("memory, after", format!("{:.0} MiB", plane.resident_mebibytes()?));
    Ok(figures)
}

/// The limit: the same Deployments, with no control plane between.
pub async fn straight(members: &Members, count: usize) -> Result<Figures> {
    let (mut figures, clients) = (Figures::default(), Vec::from_iter(members.all.iter().map(|member| &member.client)));
    try_join_all(clients.iter().copied().map(create_namespace)).await?;
    let copies = Arrivals::in_each(members);
    let create = async |name: &str| {
        let deployment = deployment(name);
        Ok(try_join_all(clients.iter().map(|member| member.create(DEPLOYMENTS, &deployment))).await.map(drop)?)
    };
    create("warm-up").await?;
    // The members' own controllers have just started.
    tokio::time::sleep(Duration::from_secs(4)).await;
    figures.add("create", latency(&create, async |name| last_of(&copies, name, 1).await).await?);
    figures.add("burst", burst(&create, &copies, count).await?);
    Ok(figures)
}

async fn latency(
    act: impl AsyncFn(&str) -> Result<()>,
    arrival: impl AsyncFn(&str) -> Result<Instant>,
) -> Result<String> {
    let mut times = Vec::new();
    for name in (0..SAMPLES).map(|number| format!("one-{number}")) {
        tokio::time::sleep(PAUSE).await;
        let began = Instant::now();
        act(&name).await?;
        times.push(arrival(&name).await? - began);
    }
    times.sort_unstable();
    Ok(format!("{:.1?} at p50, {:.1?} at p95", times[SAMPLES / 2], times[SAMPLES * 95 / 100 - 1]))
}

async fn burst(create: impl AsyncFn(&str) -> Result<()>, copies: &[Arrivals], count: usize) -> Result<String> {
    let (began, names) = (Instant::now(), Vec::from_iter((0..count).map(|number| format!("burst-{number}"))));
    stream::iter(&names).map(|name| create(name)).buffer_unordered(WRITERS).try_collect::<()>().await?;
    let mut last = began;
    for name in &names {
        last = last.max(last_of(copies, name, 1).await?);
    }
    Ok(format!("{:.1} Deployments a second", count as f64 / (last - began).as_secs_f64()))
}

async fn last_of(copies: &[Arrivals], name: &str, replicas: u64) -> Result<Instant> {
    let arrivals = try_join_all(copies.iter().map(|member| member.first(name, move |count| count == replicas))).await?;
    arrivals.into_iter().max().context("there are no members")
}

impl Arrivals {
    fn in_each(members: &Members) -> Vec<Self> {
        members.all.iter().map(|member| Self::on(&member.client, &["spec", "replicas"])).collect()
    }

    fn on(server: &Client, count: &'static [&str]) -> Self {
        let ((all, seen), mut events) = (watch::channel(HashMap::new()), server.follow(DEPLOYMENTS));
        let watch = tokio::spawn(async move {
            loop {
                let Event::Present(json) = events.next().await else { continue };
                let (now, object) = (Instant::now(), serde_json::from_slice::<Value>(&json).unwrap_or_default());
                let state = (object.name().to_owned(), object.at(count).as_u64().unwrap_or(0));
                all.send_modify(|all| _ = all.entry(state).or_insert(now));
            }
        });
        Self { seen, _watch: AbortOnDropHandle::new(watch) }
    }

    /// No count here goes beyond 4.
    async fn first(&self, name: &str, is_awaited: impl Fn(u64) -> bool) -> Result<Instant> {
        let find = |all: &HashMap<_, Instant>| {
            (0..=4)
                .filter(|count| is_awaited(*count))
                .filter_map(|count| all.get(&(name.to_owned(), count)).copied())
                .min()
        };
        let mut seen = self.seen.clone();
        let all = tokio::time::timeout(PATIENCE, seen.wait_for(|all| find(all).is_some())).await;
        all.ok().and_then(|all| find(&*all.ok()?)).with_context(|| format!("{name} never arrived"))
    }
}

async fn create_namespace(server: &Client) -> Result<()> {
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "bench"}});
    Ok(server.create("/api/v1/namespaces", &namespace).await.map(drop)?)
}

async fn patch(server: &Client, below: &str, patch: Value) -> Result<()> {
    Ok(server.patch(&format!("{DEPLOYMENTS}/{below}"), MERGE_PATCH, &patch).await.map(drop)?)
}

fn deployment(name: &str) -> Value {
    let container = json!({"name": "web", "image": "example.com/web:1", "resources": {"requests": {"cpu": "10m"}}});
    let pod = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name},
        "spec": {"replicas": 1, "selector": {"matchLabels": {"app": name}}, "template": pod},
    })
}

impl Figures {
    fn add(&mut self, what: &'static str, figure: String) {
        self.0.push((what, figure));
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(what, figure)| writeln!(f, "  {what:15}{figure}"))
    }
}
