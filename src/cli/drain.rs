//! `flotilla drain`: taints a cluster so that the hub evicts from it, and reports each workload until it has left.
//!
//! The hub does the moving, so the drain goes on if this command is stopped.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, bail};
use flotilla_api::condition;
use flotilla_api::karmada::binding::ResourceBinding;
use flotilla_api::karmada::cluster::Cluster;
use flotilla_api::karmada::eviction::BLOCKED;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::removal::{Hold, LEAVE_VOLUMES};
use flotilla_api::karmada::taint::{DRAIN, NO_EXECUTE, NO_SCHEDULE, Taint, UNSCHEDULABLE};
use flotilla_api::karmada::work::Work;
use flotilla_client::Client;
use flotilla_ops::forecast::removals::{self, work_name, would};
use flotilla_ops::text::printable;
use flotilla_plan::forecast::forecast;
use flotilla_plan::moves::{self, VOLUME_BOUND};
use flotilla_plan::removal::Verdict;
use flotilla_scheduler as scheduler;
use tokio::time::Instant;

use super::console::say;
use super::duration;
use super::taint::{Target, apply};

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

    /// Also move the workloads that have data here. They start on empty volumes, and the old ones are left behind
    #[arg(long)]
    leave_volumes: bool,

    #[command(flatten)]
    target: Target,
}

#[derive(PartialEq)]
enum Stage {
    Leaving(String),
    Staying(String),
    /// It stays until a person decides otherwise.
    Tied(String),
}

pub async fn run(Args { timeout, leave_volumes, target }: Args) -> Result<()> {
    let (hub, name, began) = (target.hub.connect().await?, &target.name, Instant::now());
    let drain = |cluster: &mut Cluster| {
        let annotations = &mut cluster.metadata.annotations;
        annotations.remove(LEAVE_VOLUMES);
        annotations.extend(leave_volumes.then(|| (LEAVE_VOLUMES.into(), "true".into())));
        let words = [format!("{UNSCHEDULABLE}:{NO_SCHEDULE}"), format!("{DRAIN}:{NO_EXECUTE}")];
        words.iter().try_for_each(|word| apply(&mut cluster.spec.taints, word, true))
    };
    let drained = target.edit(&hub, "draining", drain).await?;
    let mut shown = BTreeMap::<String, Stage>::new();
    loop {
        let stages = stages(&hub, name, target.dry_run.then_some(&drained)).await?;
        let count = |is_it: fn(&Stage) -> bool| stages.values().filter(|stage| is_it(stage)).count();
        let (left, tied) = (count(|it| matches!(it, Stage::Leaving(_))), count(|it| matches!(it, Stage::Tied(_))));
        for gone in shown.keys().filter(|workload| !stages.contains_key(*workload)) {
            say(format_args!("[{left} to go] {gone} has moved"));
        }
        for (workload, stage) in stages.iter().filter(|(workload, stage)| shown.get(*workload) != Some(*stage)) {
            match stage {
                Stage::Leaving(how) => say(printable(&format!("[{left} to go] {workload} {how}"))),
                Stage::Staying(why) | Stage::Tied(why) => {
                    say(printable(&format!("[{left} to go] {workload} stays: {why}")))
                }
            }
        }
        if target.dry_run {
            return Ok(());
        } else if left == 0 && tied > 0 {
            bail!(
                "{tied} still in {name}, with data. To start them on empty volumes, drain again with --leave-volumes"
            );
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

/// By template, for those that are still in the cluster. In a dry run, that is taken to be as `imagined`.
async fn stages(hub: &Client, name: &str, imagined: Option<&Cluster>) -> Result<BTreeMap<String, Stage>> {
    let as_imagined = |cluster: Cluster| imagined.filter(|_| cluster.metadata.name == name).cloned().unwrap_or(cluster);
    let fleet = removals::clusters(hub).await?.into_iter().map(as_imagined).collect();
    let world = removals::world(fleet, removals::works(hub, imagined.is_none().then_some(name), "").await?);
    let before = removals::bindings_in(hub, &world, name).await?;
    let mut after = before.clone();
    let outlook = forecast(world.clone(), &mut after);
    let is_down = world.fleet.get(name).is_none_or(|member| member.is_down());
    let staged = before.iter().zip(&after).filter_map(|(now, then)| {
        let own = work_name(now);
        let (work, verdict) = (world.work(name, &own), outlook.verdicts.get(&own).and_then(|all| all.get(name)));
        let stage = match (work, verdict) {
            // A member that is down is cleaned when it returns.
            (Some(work), _) if work.metadata.deletion_timestamp.is_some() && now.spec.task_of(name).is_none() => {
                (!is_down).then(|| Stage::Leaving("is being removed".into()))?
            }
            (_, Some(Verdict::Keep(kept))) if stays_for_good(kept.hold) => Stage::Staying(kept.message.clone()),
            (_, Some(Verdict::Stay)) => staying(then, name, outlook.moves.get(&own)),
            (_, Some(verdict)) if imagined.is_some() => Stage::Leaving(would(verdict, then)),
            (work, _) => Stage::Leaving(progress(now, work)),
        };
        Some((Identity::of(&now.spec.resource).to_string(), stage))
    });
    Ok(staged.collect())
}

fn stays_for_good(hold: Hold) -> bool {
    matches!(hold, Hold::Volume | Hold::InUse | Hold::Suppressed | Hold::Orphaned)
}

/// For a copy that the planner leaves where it is.
fn staying(binding: &ResourceBinding, cluster: &str, plan: Option<&moves::Plan>) -> Stage {
    let (spec, drain) = (&binding.spec, Taint { key: DRAIN.into(), effect: NO_EXECUTE.into(), ..Taint::default() });
    let tolerates = spec.placement.as_ref().is_some_and(|it| drain.evicts_after(&it.cluster_tolerations).is_none());
    let why = match (scheduler::why_skipped(binding), plan.and_then(|plan| plan.blocked.as_ref())) {
        _ if spec.clusters.iter().all(|target| target.name != cluster) => "a workload that is still there needs it",
        (Some(why), _) => why,
        _ if tolerates => "its policy tolerates the drain",
        _ if plan.is_some_and(moves::Plan::has_finished) => "it has finished, and must not run again",
        (_, Some((VOLUME_BOUND, why))) => return Stage::Tied(why.clone()),
        (_, Some((_, why))) => return Stage::Leaving(format!("is blocked: {why}")),
        _ => return Stage::Leaving("is to be evicted".into()),
    };
    Stage::Staying(why.into())
}

/// How far the hub has come with a copy that is to leave.
fn progress(binding: &ResourceBinding, work: Option<&Work>) -> String {
    match (condition::find(&binding.status.conditions, BLOCKED), work.and_then(Work::kept)) {
        (Some(blocked), _) => format!("is blocked: {}", blocked.message),
        (_, Some(kept)) => format!("waits: {}", kept.message),
        _ if work.is_some_and(|work| work.metadata.deletion_timestamp.is_some()) => "is being removed".into(),
        _ => "is to be evicted".into(),
    }
}
