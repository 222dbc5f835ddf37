//! `flotilla drain`: taints a cluster so that the hub evicts from it, and reports each workload until it has left.
//!
//! The hub does the moving, so the drain goes on if this command is stopped.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, bail};
use flotilla_ops::drain::{Progress, Stage, stages};
use flotilla_ops::taint;
use flotilla_ops::text::{counted, printable};
use tokio::time::Instant;

use super::console::say;
use super::duration;
use super::taint::Target;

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

pub async fn run(Args { timeout, leave_volumes, target }: Args) -> Result<()> {
    let (hub, name, began) = (target.hub.connect().await?, &target.name, Instant::now());
    let drained = target.edit(&hub, "draining", |cluster| taint::drain(cluster, leave_volumes)).await?;
    let (mut shown, mut has_told_of_others) = (BTreeMap::<String, Stage>::new(), false);
    loop {
        let all = stages(&hub, name, target.dry_run.then_some(&drained)).await?;
        let count = |is_it: fn(&Progress) -> bool| all.values().filter(|progress| is_it(progress)).count();
        let (left, tied) =
            (count(|it| matches!(it.stage, Stage::Leaving(_))), count(|it| matches!(it.stage, Stage::Tied(_))));
        let (others, staying) = (count(|it| !it.is_notable && matches!(it.stage, Stage::Leaving(_))), all.len());
        let to_go = left - others;
        for gone in shown.keys().filter(|workload| !all.contains_key(*workload)) {
            say(format_args!("[{to_go} to go] {gone} has moved"));
        }
        let stages =
            BTreeMap::from_iter(all.into_iter().filter(|(_, it)| it.is_notable).map(|(name, it)| (name, it.stage)));
        for (workload, stage) in stages.iter().filter(|(workload, stage)| shown.get(*workload) != Some(*stage)) {
            match stage {
                Stage::Leaving(how) => say(printable(&format!("[{to_go} to go] {workload} {how}"))),
                Stage::Staying(why) | Stage::Tied(why) => {
                    say(printable(&format!("[{to_go} to go] {workload} stays: {why}")))
                }
            }
        }
        if others > 0 && !std::mem::replace(&mut has_told_of_others, true) {
            say(format_args!(
                "Also to leave: {}",
                counted(others, "object that runs no pods", "objects that run no pods")
            ));
        }
        if target.dry_run {
            return Ok(());
        } else if left == 0 && tied > 0 {
            bail!(
                "{tied} still in {name}, with data. To start them on empty volumes, drain again with --leave-volumes"
            );
        } else if left == 0 {
            let but = if staying == 0 { String::new() } else { format!(", but for {staying} that stay") };
            return Ok(writeln!(io::stdout(), "cluster {name} is drained{but}")?);
        } else if began.elapsed() >= timeout {
            bail!("{left} still in {name} after {timeout:?}. The hub keeps trying until `flotilla uncordon {name}`");
        }
        shown = stages;
        tokio::time::sleep(PERIOD).await;
    }
}
