//! `flotilla rollout`: follows and steers staged rollouts.

mod status;

use std::io::{self, IsTerminal};

use anyhow::Result;
use flotilla_api::karmada::binding::ResourceBinding;
use flotilla_api::karmada::rollout::RolloutStatus;
use flotilla_ops::forecast::bindings::subject;
use flotilla_ops::rollout::steer::{self, Sight, approve, pause, resume, undo};
use flotilla_ops::rollout::{Reports, staged};

use super::console::Consent;
use super::output::Options;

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

        /// Fail unless this is still the present revision. Needed if it replaced one that was under way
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
        Command::Pause(target) => target.steer(None, |_, rollout, _| Ok(pause(rollout))).await,
        Command::Resume(target) => target.steer(None, |_, rollout, _| Ok(resume(rollout))).await,
        Command::Undo { revision, target } => {
            let question = revision.is_none().then_some("Undo");
            target.steer(question, |_, rollout, sight| undo(rollout, sight, revision)).await
        }
        Command::Approve { stage, revision, target } => {
            let (question, stage) = (revision.is_none().then_some("Approve"), stage.as_deref());
            target.steer(question, |binding, rollout, sight| approve(binding, rollout, sight, stage, revision)).await
        }
    }
}

impl Target {
    /// `command` returns what to tell the user. At a terminal, a `question` first shows which revision it is about.
    async fn steer(
        self,
        question: Option<&str>,
        command: impl Fn(&ResourceBinding, &mut RolloutStatus, Sight) -> Result<String>,
    ) -> Result<()> {
        let (mut hub, mut reports, mut outcome) = (self.options.bindings().await?, Vec::new(), Ok(()));
        for binding in staged(hub.named(&self.objects).await?)? {
            let steered = match ask(question, &binding) {
                Ok(()) => steer::carry_out(&mut hub, &binding, &command).await,
                Err(refusal) => Err(refusal),
            };
            match steered {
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

fn ask(question: Option<&str>, binding: &ResourceBinding) -> Result<()> {
    let asked = question.filter(|_| io::stdin().is_terminal()).zip(binding.status.rollout.as_ref());
    let Some((verb, RolloutStatus { revision, phase, .. })) = asked else { return Ok(()) };
    let question = format!("{verb} revision {revision} of {} ({phase:?})?", subject(binding));
    Consent { dry_run: false, yes: false }.ask(&question).map(drop)
}
