//! Workloads that go to many of 1,000 clusters.
//!
//! First one Deployment on all of them, which is changed. Then the shape of KubeFleet's scale test: 1,000 placements,
//! each of a Namespace, a ConfigMap and a Deployment on 100 clusters, of which 100 are rolled out at once in three stages.

use std::time::Instant;

use anyhow::Result;
use flotilla_client::{MERGE_PATCH, object_path};
use serde_json::{Value, json};

use crate::fleet::{self, Fleet, POLICY_API, each};
use crate::hub::{Home, Hub};
use crate::member::Member;
use crate::probe::NAME;
use crate::{Stopwatch, report_size, until};

const CLUSTERS: usize = 1000;
const GROUPS: usize = 10;
const PLACEMENTS: usize = 1000;
const ROLLOUTS: usize = 100;
const STAGES: [&str; 3] = ["staging", "canary", "prod"];
/// Half of a stage.
const IN_FLIGHT: usize = 17;
const WIDE_CHANGES: usize = 5;

pub async fn run() -> Result<()> {
    let (home, fleet) = (Home::new(false)?, Fleet::start(CLUSTERS, 0).await?);
    let hub = Hub::start(&home).await?;
    let labels = |index: usize| json!({"group": (index % GROUPS).to_string(), "env": STAGES[index % STAGES.len()]});
    fleet.join_labelled(&hub, labels).await?;
    let sum = |count: fn(&Member) -> usize| fleet.members.iter().map(count).sum::<usize>();

    println!("One Deployment on {CLUSTERS} clusters");
    hub.create("namespaces", fleet::namespace(NAME)).await?;
    hub.create("propagationpolicies", fleet::policy(NAME, NAME, json!({}))).await?;
    hub.create("deployments", fleet::deployment(NAME, NAME, NAME)).await?;
    until(|| sum(Member::ready) == CLUSTERS).await;
    let mut times = Vec::new();
    for number in 1..=WIDE_CHANGES {
        hub.rest().await?;
        let began = Instant::now();
        change(&hub, NAME, number).await?;
        until(|| fleet.members.iter().all(|member| member.received(number).is_some())).await;
        times.push(began.elapsed());
    }
    times.sort_unstable();
    println!(
        "  a change  {:.2?} until the last has it; at most {:.2?}",
        times[WIDE_CHANGES / 2],
        times[WIDE_CHANGES - 1]
    );

    let each_has = CLUSTERS / GROUPS;
    println!("{PLACEMENTS} placements on {each_has} clusters each");
    let watch = Stopwatch::start(&hub)?;
    each(PLACEMENTS, |index| place(&hub, index)).await?;
    until(|| sum(Member::ready) == CLUSTERS + PLACEMENTS * each_has).await;
    hub.rest().await?;
    println!("  placed    {}", watch.read()?);
    report_size(&hub)?;

    let (watch, writes, changes) = (Stopwatch::start(&hub)?, fleet.writes(), sum(Member::changes));
    each(ROLLOUTS, |index| update(&hub, index)).await?;
    let copies = ROLLOUTS * each_has;
    until(|| sum(Member::changes) >= changes + copies && fleet.writes() >= writes + 3 * copies).await;
    hub.rest().await?;
    println!(
        "  rollouts  {} for {ROLLOUTS} at once, with {} writes to members",
        watch.read()?,
        fleet.writes() - writes
    );
    report_size(&hub)
}

fn namespace(index: usize) -> String {
    format!("work-{index}")
}

async fn place(hub: &Hub, index: usize) -> Result<()> {
    let name = namespace(index);
    let mut own = fleet::namespace(&name);
    own["metadata"]["labels"] = json!({"namespace.karmada.io/skip-auto-propagation": "true"});
    hub.create("namespaces", own).await?;
    let (metadata, data) = (json!({"namespace": name, "name": "data"}), format!("{index:01024}"));
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"data": data}});
    hub.create("configmaps", map).await?;
    hub.create("deployments", fleet::deployment(&name, NAME, NAME)).await?;

    let stage = |name: &str| {
        let clusters = json!({"labelSelector": {"matchLabels": {"env": name}}});
        json!({"name": name, "targetCluster": clusters, "maxInFlight": IN_FLIGHT})
    };
    let spec = json!({
        "resourceSelectors": [
            {"apiVersion": "v1", "kind": "Namespace", "name": name},
            {"apiVersion": "v1", "kind": "ConfigMap", "namespace": name},
            {"apiVersion": "apps/v1", "kind": "Deployment", "namespace": name},
        ],
        "placement": {"clusterAffinity": {"labelSelector": {"matchLabels": {"group": (index % GROUPS).to_string()}}}},
        "rollout": {"stages": STAGES.map(stage)},
    });
    let policy =
        json!({"apiVersion": POLICY_API, "kind": "ClusterPropagationPolicy", "metadata": {"name": name}, "spec": spec});
    hub.create("clusterpropagationpolicies", policy).await
}

async fn update(hub: &Hub, index: usize) -> Result<()> {
    let (name, label) = (namespace(index), json!({"metadata": {"labels": {"release": "two"}}}));
    patch(hub, &object_path("v1", "namespaces", "", &name), &label).await?;
    patch(hub, &object_path("v1", "configmaps", &name, "data"), &label).await?;
    change(hub, &name, 1).await
}

async fn change(hub: &Hub, namespace: &str, number: usize) -> Result<()> {
    let path = object_path("apps/v1", "deployments", namespace, NAME);
    patch(hub, &path, &json!({"spec": {"minReadySeconds": number}})).await
}

async fn patch(hub: &Hub, path: &str, patch: &Value) -> Result<()> {
    Ok(hub.client.patch(path, MERGE_PATCH, patch).await.map(drop)?)
}
