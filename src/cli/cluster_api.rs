//! `flotilla join --cluster-api`: keeps joining a management cluster's clusters, and says what changes.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use flotilla_api::selector::is_label_key;
use flotilla_client::{Client, load_config};
use flotilla_ops::cluster_api::{Joiner, Source, State, States};
use flotilla_ops::join::Request;
use flotilla_ops::remark::Remark;
use flotilla_ops::text::{counted, printable};

use super::console::{Mistake, say, tell};
use super::hub::HubFlags;
use super::{duration, termination};

const INTERVAL: Duration = Duration::from_secs(15);
/// For lists that hang. Each join has a shorter limit of its own, and what a pass leaves undone the next takes up.
const PASS_LIMIT: Duration = Duration::from_secs(1800);

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Cluster API")]
pub struct ClusterApiFlags {
    /// Keep running, and join the clusters of the management cluster with this kubeconfig as they become ready
    #[arg(long, value_name = "FILE", conflicts_with_all = ["name", "cluster_kubeconfig", "cluster_context"])]
    pub cluster_api: Option<PathBuf>,

    /// The context to use in it
    #[arg(long, value_name = "NAME", requires = "cluster_api", conflicts_with = "name")]
    cluster_api_context: Option<String>,

    /// Only the Clusters of this namespace [default: all]
    #[arg(long, value_name = "NAME", requires = "cluster_api", conflicts_with = "name")]
    cluster_api_namespace: Option<String>,

    /// Only the Clusters with these labels, as kubectl takes them
    #[arg(short = 'l', long, value_name = "SELECTOR", requires = "cluster_api", conflicts_with = "name")]
    selector: Option<String>,

    /// The labels that a cluster takes over from its Cluster there when it joins
    #[arg(long, value_name = "KEY", value_delimiter = ',', value_parser = label_key)]
    #[arg(requires = "cluster_api", conflicts_with = "name")]
    copy_labels: Vec<String>,

    /// How often to look [default: 15s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    #[arg(requires = "cluster_api", conflicts_with_all = ["name", "once", "dry_run"])]
    interval: Option<Duration>,

    /// Join what is ready now and end, failing if any of it cannot be joined
    #[arg(long, requires = "cluster_api", conflicts_with = "name")]
    once: bool,
}

pub async fn run(kubeconfig: &Path, flags: &ClusterApiFlags, template: Request<'_>, hub: &HubFlags) -> Result<()> {
    let interval = flags.interval.unwrap_or(INTERVAL);
    ensure!(interval >= Duration::from_secs(1), Mistake("--interval must be at least 1s".into()));
    let source = Source {
        client: Client::new(load_config(Some(kubeconfig), flags.cluster_api_context.as_deref())?)?,
        namespace: flags.cluster_api_namespace.clone().unwrap_or_default(),
        selector: flags.selector.clone().unwrap_or_default(),
    };
    let is_once = flags.once || template.dry_run;
    let mut joiner = Joiner::new(source, template, &flags.copy_labels);
    let mut pass = async || tokio::time::timeout(PASS_LIMIT, joiner.pass(&hub.config().await?, tell)).await?;
    // A fault at the start is most likely in the flags, so it ends the command. Later ones are outages.
    let mut shown = pass().await?;
    show(&States::new(), &shown);
    if shown.is_empty() {
        tell(Remark::Note("the management cluster has no Cluster that matches".into()));
    }
    if is_once {
        let failed = shown.values().filter(|state| matches!(state, State::Failed(_))).count();
        ensure!(failed == 0, "{} could not be joined", counted(failed, "cluster", "clusters"));
        return Ok(());
    }
    let mut ended = std::pin::pin!(termination()?);
    loop {
        tokio::select! {
            () = &mut ended => return Ok(()),
            () = tokio::time::sleep(interval) => {}
        }
        let states = tokio::select! {
            () = &mut ended => return Ok(()),
            states = pass() => states,
        };
        match states {
            Ok(states) => {
                show(&shown, &states);
                shown = states;
            }
            Err(error) => tell(Remark::Warning(format!("{error:#}"))),
        }
    }
}

fn show(before: &States, now: &States) {
    let warn = |text: String| tell(Remark::Warning(printable(&text)));
    for (it, state) in now.iter().filter(|(it, state)| before.get(*it) != Some(state)) {
        match state {
            State::NotReady => say(format!("{it} is not ready to be joined")),
            State::Joined(name) => say(format!("{it} is joined as {name}")),
            State::WouldJoin(name) => say(format!("{it} can be joined as {name} (dry run)")),
            State::Unjoined => say(format!("{it} was unjoined, and stays out until it is joined by hand")),
            State::Doomed(name) => {
                warn(format!("{it} is being deleted, and stays joined: see `flotilla unjoin {name}`"))
            }
            State::Failed(error) => warn(format!("cannot join {it}: {error}")),
        }
    }
    for (it, state) in before.iter().filter(|(it, _)| !now.contains_key(*it)) {
        if let State::Joined(name) = state {
            warn(format!("{it} is gone or no longer matches, and stays joined: see `flotilla unjoin {name}`"));
        }
    }
}

fn label_key(text: &str) -> Result<String, &'static str> {
    is_label_key(text).then(|| text.into()).ok_or("expected the key of a label, such as env")
}
