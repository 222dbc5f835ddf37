//! `flotilla rollout status`: lists rollouts, or follows some to their end. It succeeds only if they are complete.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use flotilla_api::karmada::binding::ResourceBinding;
use flotilla_api::karmada::rollout::Phase;
use flotilla_ops::forecast::bindings::subject;
use flotilla_ops::rollout::{Report, Reports, follow, staged, why_behind};
use tokio::time::Instant;

use crate::cli::duration;
use crate::cli::output::Options;

/// Wait for a rollout to complete, and fail if it fails or is undone. With no object, list the rollouts
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  flotilla rollout status -A
  flotilla rollout status deployment/web --timeout 30m
  flotilla rollout status deployment/web --watch=false -o json")]
pub struct Args {
    /// The objects, each a kind as kubectl takes it and then /NAME
    #[arg(value_name = "KIND/NAME")]
    objects: Vec<String>,

    /// List the rollouts of every namespace, and of cluster-scoped objects
    #[arg(short = 'A', long, conflicts_with = "objects")]
    all_namespaces: bool,

    /// With false, show how far it is and do not wait
    #[arg(short, long, value_name = "BOOL", requires = "objects")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    watch: Option<bool>,

    /// How long to wait before failing [default: with no end]
    #[arg(long, value_name = "DURATION", value_parser = duration, requires = "objects")]
    timeout: Option<Duration>,

    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args) -> Result<()> {
    let mut hub = args.options.bindings().await?;
    if args.objects.is_empty() {
        let all = hub.all(args.all_namespaces).await?;
        let staged = all.iter().filter(|binding| binding.spec.rollout.is_some());
        return args.options.print(&Reports::Listed(staged.map(Report::of).collect()));
    }
    let (waits, began) = (args.watch != Some(false), Instant::now());
    let (mut reports, mut troubles) = (Vec::new(), Vec::new());
    for binding in staged(hub.named(&args.objects).await?)? {
        let mut shown = String::new();
        let has_ended = |binding: &ResourceBinding, is_current: bool| {
            let Report { rollout, .. } = Report::of(binding);
            let ended = is_current && matches!(rollout.phase, Phase::Complete | Phase::Failed | Phase::Undone);
            let news = if is_current { rollout.message } else { why_behind(binding) };
            if waits && !ended && news != shown {
                writeln!(io::stderr(), "{}: {news}", subject(binding)).ok();
                shown = news;
            }
            ended || !waits
        };
        let left = args.timeout.filter(|limit| !limit.is_zero()).map(|limit| limit.saturating_sub(began.elapsed()));
        let (binding, in_time) = follow(&mut hub, &binding, left, has_ended).await?;
        let (report, it) = (Report::of(&binding), subject(&binding));
        troubles.extend(match report.rollout.phase {
            _ if !in_time => Some(format!("the rollout of {it} is not complete in time; the hub goes on with it")),
            Phase::Failed => Some(format!("the rollout of {it} has failed: fix the object, or `undo` or `resume` it")),
            Phase::Undone => Some(format!("the rollout of {it} was undone: fix the object, or `resume` it")),
            _ => None,
        });
        reports.push(report);
    }
    let printed = args.options.print(&Reports::Detailed(reports));
    ensure!(troubles.is_empty(), "{}", troubles.join("\n"));
    printed
}
