//! How far each workload has come in leaving a cluster that is being drained, as the planners see it.

use std::collections::BTreeMap;

use anyhow::Result;
use flotilla_api::condition;
use flotilla_api::karmada::binding::ResourceBinding;
use flotilla_api::karmada::cluster::Cluster;
use flotilla_api::karmada::eviction::BLOCKED;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::removal::Hold;
use flotilla_api::karmada::taint::{DRAIN, NO_EXECUTE, Taint};
use flotilla_api::karmada::work::Work;
use flotilla_client::Client;
use flotilla_plan::forecast::forecast;
use flotilla_plan::moves::{self, VOLUME_BOUND};
use flotilla_plan::removal::Verdict;
use flotilla_scheduler as scheduler;

use crate::forecast::removals::{self, work_name, would};

const IS_BLOCKED: &str = "is blocked";

#[derive(PartialEq)]
pub enum Stage {
    Leaving(String),
    Staying(String),
    /// It stays until a person decides otherwise.
    Tied(String),
}

#[derive(PartialEq)]
pub struct Progress {
    pub stage: Stage,
    /// Whether it is worth a line. A Secret that simply follows its workload is not.
    pub is_notable: bool,
}

/// By template, for those that are still in the cluster. In a dry run, that is taken to be as `imagined`.
pub async fn stages(hub: &Client, name: &str, imagined: Option<&Cluster>) -> Result<BTreeMap<String, Progress>> {
    let as_imagined = |cluster: Cluster| imagined.filter(|_| cluster.metadata.name == name).cloned().unwrap_or(cluster);
    let mut fleet: flotilla_scheduler::Fleet = removals::clusters(hub).await?.into_iter().map(as_imagined).collect();
    fleet.tenancy = crate::forecast::tenancy(hub, "").await?;
    let mut world = removals::world(fleet, removals::works(hub, imagined.is_none().then_some(name), "").await?);
    let before = removals::bindings_in(hub, &mut world, name).await?;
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
        let template = Identity::of(&now.spec.resource);
        let is_stuck = condition::find(&now.status.conditions, BLOCKED).is_some()
            || matches!(&stage, Stage::Leaving(how) if how.starts_with(IS_BLOCKED));
        let runs_pods = now.spec.is_workload() || ["CronJob", "DaemonSet"].contains(&template.kind);
        let stays = !matches!(stage, Stage::Leaving(_)) && !now.is_only_a_dependency();
        let is_notable = runs_pods || template.is_volume() || is_stuck || stays;
        Some((template.to_string(), Progress { stage, is_notable }))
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
        (_, Some((_, why))) => return Stage::Leaving(format!("{IS_BLOCKED}: {why}")),
        _ => return Stage::Leaving("is to be evicted".into()),
    };
    Stage::Staying(why.into())
}

/// How far the hub has come with a copy that is to leave.
fn progress(binding: &ResourceBinding, work: Option<&Work>) -> String {
    match (condition::find(&binding.status.conditions, BLOCKED), work.and_then(Work::kept)) {
        (Some(blocked), _) => format!("{IS_BLOCKED}: {}", blocked.message),
        (_, Some(kept)) => format!("waits: {}", kept.message),
        _ if work.is_some_and(|work| work.metadata.deletion_timestamp.is_some()) => "is being removed".into(),
        _ => "is to be evicted".into(),
    }
}
