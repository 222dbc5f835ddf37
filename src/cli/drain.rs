//! `flotilla drain`: taints a cluster so that the hub evicts from it, and reports each workload until it has left.
//!
//! The hub does the moving, so the drain goes on if this command is stopped.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, bail};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::console::say;
use super::duration;
use super::membership::CLUSTERS;
use super::taint::{Target, apply};
use crate::api::condition;
use crate::api::karmada::binding::ResourceBinding;
use crate::api::karmada::cluster::{Cluster, READY};
use crate::api::karmada::taint::{DRAIN, NO_EXECUTE, NO_SCHEDULE, Taint, UNSCHEDULABLE};
use crate::api::karmada::work::Work;
use crate::api::well_known::execution_namespace;
use crate::client::{Client, collection_path};
use crate::controllers::failover::BLOCKED;
use crate::controllers::links::Identity;
use crate::scheduler;

const PERIOD: Duration = Duration::from_secs(1);

/// Move every workload out of a cluster, each once its replacement is healthy. `uncordon` ends a drain
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  flotilla drain east --dry-run
  flotilla drain east --timeout 30m")]
pub struct Args {
    /// How long to follow the drain before failing. The hub goes on with it
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = duration)]
    timeout: Duration,

    #[command(flatten)]
    target: Target,
}

#[derive(PartialEq)]
enum Stage {
    Leaving(String),
    Staying(&'static str),
}

pub async fn run(Args { timeout, target }: Args) -> Result<()> {
    let (hub, name, began) = (target.hub.connect().await?, &target.name, Instant::now());
    let words = [format!("{UNSCHEDULABLE}:{NO_SCHEDULE}"), format!("{DRAIN}:{NO_EXECUTE}")];
    target.edit(&hub, "draining", |taints| words.iter().try_for_each(|word| apply(taints, word, true))).await?;
    let mut shown = BTreeMap::<String, Stage>::new();
    loop {
        let stages = stages(&hub, name).await?;
        let left = stages.values().filter(|stage| matches!(stage, Stage::Leaving(_))).count();
        for gone in shown.keys().filter(|workload| !stages.contains_key(*workload)) {
            say(format_args!("[{left} to go] {gone} has moved"));
        }
        for (workload, stage) in stages.iter().filter(|(workload, stage)| shown.get(*workload) != Some(*stage)) {
            match stage {
                Stage::Leaving(how) => say(format_args!("[{left} to go] {workload} {how}")),
                Stage::Staying(why) => say(format_args!("[{left} to go] {workload} stays: {why}")),
            }
        }
        if target.dry_run {
            return Ok(());
        } else if left == 0 {
            let but = if stages.is_empty() { String::new() } else { format!(", but for {} that stay", stages.len()) };
            return Ok(writeln!(io::stdout(), "cluster {name} is drained{but}")?);
        } else if began.elapsed() >= timeout {
            bail!("{left} still in {name} after {timeout:?}. The hub keeps trying until `flotilla uncordon {name}`");
        }
        shown = stages;
        tokio::time::sleep(PERIOD).await;
    }
}

/// By workload, for those that are still in the cluster. Dependencies follow their workloads, and are left out.
async fn stages(hub: &Client, name: &str) -> Result<BTreeMap<String, Stage>> {
    let mut bindings: Vec<ResourceBinding> = list(hub, "v1alpha2", "resourcebindings", "").await?;
    bindings.extend(list::<ResourceBinding>(hub, "v1alpha2", "clusterresourcebindings", "").await?);
    let works: Vec<Work> = list(hub, "v1alpha1", "works", &execution_namespace(name)).await?;
    let works: BTreeMap<_, _> = works.iter().map(|work| (&work.metadata.name, work)).collect();
    let cluster: Cluster = serde_json::from_value(hub.get(&format!("{CLUSTERS}/{name}")).await?)?;
    let is_ready = condition::holds(&cluster.status.conditions, READY);
    let staged = bindings.iter().filter(|binding| binding.spec.placement.is_some()).filter_map(|binding| {
        let resource = &binding.spec.resource;
        let has_work = works.contains_key(&Identity::of(resource).work_name());
        let title =
            format!("{} {}", resource.kind, format!("{}/{}", resource.namespace, resource.name).trim_matches('/'));
        Some((title, stage(binding, name, has_work, is_ready)?))
    });
    Ok(staged.collect())
}

fn stage(binding: &ResourceBinding, name: &str, has_work: bool, is_ready: bool) -> Option<Stage> {
    let spec = &binding.spec;
    let is_placed = spec.clusters.iter().any(|target| target.name == name);
    let task = spec.graceful_eviction_tasks.iter().find(|task| task.from_cluster == name);
    if !is_placed && task.is_none() {
        let is_required = spec.required_by.iter().flat_map(|by| &by.clusters).any(|target| target.name == name);
        // A member that is down is cleaned when it returns.
        return (has_work && is_ready && !is_required).then(|| Stage::Leaving("is being removed".into()));
    }
    let drain = Taint { key: DRAIN.into(), effect: NO_EXECUTE.into(), ..Taint::default() };
    let blocked = condition::find(&binding.status.conditions, BLOCKED);
    Some(if let Some(why) = scheduler::why_skipped(binding) {
        Stage::Staying(why)
    } else if is_placed && drain.evicts_after(&spec.placement.as_ref()?.cluster_tolerations).is_none() {
        Stage::Staying("its policy tolerates the drain")
    } else if task.is_some_and(|task| task.suppress_deletion == Some(true)) {
        Stage::Staying("its eviction task has suppressDeletion")
    } else if let Some(blocked) = blocked {
        Stage::Leaving(format!("is blocked: {}", blocked.message))
    } else if is_placed {
        Stage::Leaving("is to be evicted".into())
    } else {
        let targets: Vec<_> = spec.clusters.iter().map(|target| &*target.name).collect();
        Stage::Leaving(format!("waits to be healthy in {}", targets.join(", ")))
    })
}

async fn list<T: DeserializeOwned>(hub: &Client, version: &str, plural: &str, namespace: &str) -> Result<Vec<T>> {
    let mut list = hub.get(&collection_path(&format!("work.karmada.io/{version}"), plural, namespace)).await?;
    Ok(serde_json::from_value(list["items"].take())?)
}
