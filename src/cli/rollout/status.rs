//! `flotilla rollout status`: lists rollouts, or follows some to their end. It succeeds only if they are complete.

use std::fmt;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use flotilla_api::condition;
use flotilla_api::karmada::binding::{ORPHANED, ResourceBinding};
use flotilla_api::karmada::rollout::{ClusterProgress, Phase, RolloutStatus, UNRECORDED};
use flotilla_ops::forecast::bindings::{Bindings, subject};
use flotilla_ops::text::{columns, title};
use flotilla_plan::bind::content_digest;
use serde::Serialize;
use tokio::time::Instant;

use crate::cli::duration;
use crate::cli::output::Options;

const PERIOD: Duration = Duration::from_millis(500);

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

#[derive(Serialize)]
pub struct Report {
    kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    namespace: String,
    name: String,
    #[serde(flatten)]
    rollout: RolloutStatus,
}

/// As data each is the same list. As text, one has a row for each rollout, one for each cluster, and one a sentence.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Reports {
    Listed(Vec<Report>),
    Detailed(Vec<Report>),
    Done(Vec<Report>),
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

/// Refuses the bindings that no rollout will move.
pub fn staged(bindings: Vec<ResourceBinding>) -> Result<Vec<ResourceBinding>> {
    for binding in &bindings {
        if binding.metadata.labels.contains_key(ORPHANED) && binding.spec.required_by.is_empty() {
            bail!("no policy claims {} any more, so its copies stay as they are", subject(binding));
        } else if binding.spec.rollout.is_none() {
            bail!("{} has no stages: add spec.rollout to its policy, or use `kubectl rollout`", subject(binding));
        }
    }
    Ok(bindings)
}

/// Reads a binding until `is_enough`, which is also told whether its status is about the template as that is now.
/// Returns it, and false if time ran out first.
pub async fn follow(
    hub: &mut Bindings,
    binding: &ResourceBinding,
    limit: Option<Duration>,
    mut is_enough: impl FnMut(&ResourceBinding, bool) -> bool,
) -> Result<(ResourceBinding, bool)> {
    let (template, began) = (hub.path_of(&binding.spec.resource).await?, Instant::now());
    loop {
        let digest = match hub.client.get(&template).await {
            // An approver need not be able to read what they approve.
            Err(error) if error.code == 403 => None,
            read => Some(content_digest(&read?)),
        };
        let binding = staged(vec![hub.reread(binding).await?])?.remove(0);
        let is_about_it = |rollout: &RolloutStatus| digest.as_ref().is_none_or(|it| *it == rollout.template_digest);
        let enough = is_enough(&binding, binding.status.rollout.as_ref().is_some_and(is_about_it));
        if enough || limit.is_some_and(|limit| began.elapsed() >= limit) {
            return Ok((binding, enough));
        }
        tokio::time::sleep(PERIOD).await;
    }
}

fn why_behind(binding: &ResourceBinding) -> String {
    let hold = condition::find(&binding.status.conditions, "Rendered");
    hold.map_or("the hub has yet to take in its last change".into(), |hold| hold.message.clone())
}

impl Report {
    pub fn of(binding: &ResourceBinding) -> Self {
        let (it, rollout) = (binding.spec.resource.clone(), binding.status.rollout.clone().unwrap_or_default());
        Self { kind: it.kind, namespace: it.namespace, name: it.name, rollout }
    }

    fn title(&self) -> String {
        title(&self.kind, &self.namespace, &self.name)
    }
}

impl fmt::Display for Reports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let number = |revision: i64| if revision == UNRECORDED { "-".into() } else { revision.to_string() };
        match self {
            Self::Done(all) => all.iter().try_for_each(|one| writeln!(f, "{}: {}", one.title(), one.rollout.message)),
            Self::Listed(all) if all.is_empty() => writeln!(f, "No policy here has stages."),
            Self::Listed(all) => {
                let row = |one: &Report| {
                    let RolloutStatus { revision, stable_revision, phase, message, .. } = &one.rollout;
                    [one.title(), number(*revision), number(*stable_revision), format!("{phase:?}"), message.clone()]
                };
                let head = ["OBJECT", "REVISION", "STABLE", "PHASE", "MESSAGE"].map(String::from);
                columns(f, "", [head].into_iter().chain(all.iter().map(row)))
            }
            Self::Detailed(all) => all.iter().try_for_each(|one| {
                let RolloutStatus { revision, phase, message, clusters, .. } = &one.rollout;
                writeln!(f, "{}, revision {revision}: {phase:?}: {message}", one.title())?;
                let row = |it: &ClusterProgress| {
                    [it.stage.clone(), it.name.clone(), number(it.revision), format!("{:?}", it.state)]
                };
                let head = ["STAGE", "CLUSTER", "REVISION", "STATE"].map(String::from);
                columns(f, "  ", [head].into_iter().chain(clusters.iter().map(row)))
            }),
        }
    }
}
