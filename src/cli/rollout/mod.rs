//! `flotilla rollout`: follows and steers staged rollouts. Each command is one conditional write to a binding's status.

mod status;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use self::status::{Report, Reports};
use super::forecast::Options;
use super::forecast::bindings::{self, Bindings, subject};
use crate::api::karmada::binding::ResourceBinding;
use crate::api::karmada::rollout::{Phase, RolloutStatus};

/// How long to wait for the hub to take in an edit of the template, which would otherwise overtake the command.
const CATCH_UP: Duration = Duration::from_secs(3);
const TRIES: usize = 20;

/// Follow and steer the staged rollout of an object
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  flotilla rollout status deployment/web --timeout 30m
  flotilla rollout approve deployment/web
  flotilla rollout undo -n shop deployment/web configmap/settings")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Status(status::Args),

    /// Let no further cluster start on a new revision. Those that have started go on
    #[command(after_help = "Examples:\n  flotilla rollout pause deployment/web")]
    Pause(Target),

    /// End a pause. With no pause, try a failed or undone revision again
    #[command(after_help = "Examples:\n  flotilla rollout resume deployment/web")]
    Resume(Target),

    /// Let the present revision into a stage that needs approval
    #[command(after_help = "\
Examples:
  flotilla rollout approve deployment/web
  flotilla rollout approve deployment/web --stage prod --revision 7")]
    Approve {
        /// The stage, which may be one still to come [default: the one that waits]
        #[arg(long, value_name = "NAME")]
        stage: Option<String>,

        /// Fail unless this is still the present revision
        #[arg(long, value_name = "NUMBER")]
        revision: Option<i64>,

        #[command(flatten)]
        target: Target,
    },

    /// Send every cluster back to the last good revision at once. The objects on the hub stay as they are
    #[command(after_help = "\
Examples:
  flotilla rollout undo deployment/web
  flotilla rollout undo deployment/web --revision 7")]
    Undo {
        /// Fail unless this is the present revision, the one that is undone
        #[arg(long, value_name = "NUMBER")]
        revision: Option<i64>,

        #[command(flatten)]
        target: Target,
    },
}

#[derive(clap::Args)]
struct Target {
    /// The objects, each a kind as kubectl takes it and then /NAME
    #[arg(value_name = "KIND/NAME", required = true)]
    objects: Vec<String>,

    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args) -> Result<()> {
    match args.command {
        Command::Status(args) => status::run(args).await,
        Command::Pause(target) => target.steer(|_, rollout, _| Ok(pause(rollout))).await,
        Command::Resume(target) => target.steer(|_, rollout, _| Ok(resume(rollout))).await,
        Command::Undo { revision, target } => {
            target.steer(|_, rollout, is_current| undo(rollout, is_current, revision)).await
        }
        Command::Approve { stage, revision, target } => {
            target.steer(|binding, rollout, _| approve(binding, rollout, stage.as_deref(), revision)).await
        }
    }
}

fn pause(rollout: &mut RolloutStatus) -> String {
    rollout.pause();
    "paused".into()
}

fn resume(rollout: &mut RolloutStatus) -> String {
    let (was_paused, has_stopped) = (rollout.paused, rollout.undone || !rollout.failure.is_empty());
    rollout.resume();
    match (was_paused, has_stopped) {
        (true, true) => format!("no longer paused; resume once more to try revision {} again", rollout.revision),
        (true, false) => "resumed".into(),
        (false, true) => format!("revision {} is tried again", rollout.revision),
        (false, false) => "was not paused, failed or undone".into(),
    }
}

fn undo(rollout: &mut RolloutStatus, is_current: bool, revision: Option<i64>) -> Result<String> {
    check_revision(rollout, revision)?;
    // The user means the edit that the hub has yet to see, and every cluster would lose the good revision before it.
    ensure!(
        is_current || !rollout.is_complete(),
        "the hub has yet to take in its last change, so no cluster has that: see `flotilla rollout status`"
    );
    ensure!(rollout.undo(), "the hub has no earlier revision of it: apply the manifest that you want");
    Ok(format!(
        "every cluster goes back to revision {}, until the object or an override changes",
        rollout.stable_revision
    ))
}

fn approve(
    binding: &ResourceBinding,
    rollout: &mut RolloutStatus,
    stage: Option<&str>,
    revision: Option<i64>,
) -> Result<String> {
    let present = rollout.revision;
    check_revision(rollout, revision)?;
    ensure!(!rollout.is_complete() && !rollout.undone, "no revision of it is under way");
    let stages = binding.spec.rollout.iter().flat_map(|terms| &terms.stages);
    let gated = Vec::from_iter(stages.filter(|stage| stage.require_approval).map(|stage| stage.name.as_str()));
    ensure!(!gated.is_empty(), "none of its stages needs approval");
    let stage = match stage {
        Some(stage) if gated.contains(&stage) => stage.to_owned(),
        Some(stage) => bail!("{stage:?} is not among the stages that need approval: {}", gated.join(", ")),
        None if rollout.phase == Phase::AwaitingApproval => rollout.stage.clone(),
        None => bail!("no stage waits for approval yet: to approve ahead, give --stage ({})", gated.join(", ")),
    };
    rollout.approve(&stage);
    Ok(format!("revision {present} is approved for the stage {stage}"))
}

fn check_revision(rollout: &RolloutStatus, meant: Option<i64>) -> Result<()> {
    ensure!(meant.is_none_or(|meant| meant == rollout.revision), "its revision is now {}", rollout.revision);
    Ok(())
}

impl Target {
    /// `command` is also told whether the status is about the template as that is now. It returns what to tell the user.
    async fn steer(self, command: impl Fn(&ResourceBinding, &mut RolloutStatus, bool) -> Result<String>) -> Result<()> {
        let (mut hub, mut reports, mut outcome) = (Bindings::connect(&self.options).await?, Vec::new(), Ok(()));
        for binding in status::staged(hub.named(&self.objects).await?)? {
            match steer_one(&mut hub, &binding, &command).await {
                Ok(report) => reports.push(report),
                Err(error) => {
                    outcome = Err(error.context(subject(&binding)));
                    break;
                }
            }
        }
        // What was done is told even if the rest failed, and a reader that has gone hides no failure.
        let printed = self.options.print(&Reports::Done(reports));
        outcome.and(printed)
    }
}

async fn steer_one(
    hub: &mut Bindings,
    binding: &ResourceBinding,
    command: impl Fn(&ResourceBinding, &mut RolloutStatus, bool) -> Result<String>,
) -> Result<Report> {
    let (mut binding, is_current) = status::follow(hub, binding, Some(CATCH_UP), |_, is_current| is_current).await?;
    let meant = binding.status.rollout.as_ref().context("its rollout has not begun: see `flotilla explain`")?.revision;
    for _ in 0..TRIES {
        let rollout = binding.status.rollout.clone().filter(|rollout| rollout.revision == meant);
        let mut rollout = rollout.context("it has just changed: look at its status, and try again")?;
        rollout.message = command(&binding, &mut rollout, is_current)?;
        let patch = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": binding.metadata.resource_version},
            {"op": "replace", "path": "/status/rollout", "value": rollout},
        ]);
        let path = format!("{}/status", bindings::path(&binding));
        match hub.client.patch(&path, "application/json-patch+json", &patch).await {
            Err(error) if error.is_conflict() => binding = hub.reread(&binding).await?,
            written => return Ok(Report::of(&serde_json::from_value(written?)?)),
        }
    }
    bail!("its binding keeps changing: try again")
}
