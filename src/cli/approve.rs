//! `flotilla approve`: shows what the brake or a restore holds back in a cluster, and lets it go on.
//!
//! It approves the removals that it has shown, and none that began later.

use anyhow::{Context, Result, ensure};
use flotilla_api::karmada::cluster::Cluster;
use flotilla_api::karmada::removal::{APPROVED, RESTORED, Standing};
use flotilla_client::{Client, MERGE_PATCH};
use flotilla_ops::forecast::removals::{clusters, works};
use flotilla_ops::membership::{self, CLUSTERS};
use flotilla_ops::removals::{Scope, Survey, entries};
use flotilla_ops::text::{counted, printable};
use flotilla_ops::{credentials, diff};
use flotilla_plan::brake::is_sweeping;
use serde_json::json;

use super::console::{Consent, note, say};
use super::hub::HubFlags;

/// Show what the brake or a restore holds back in some clusters, and let the hub go on there
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  flotilla approve --dry-run
  flotilla approve east west")]
pub struct Args {
    /// The clusters [default: all that are held, and can be read]
    #[arg(value_name = "NAME", value_parser = membership::cluster_name)]
    names: Vec<String>,

    /// Not clusters, but the tokens and certificates from before a restore: show who has rights, and trust them again
    #[arg(long, conflicts_with = "names")]
    credentials: bool,

    #[command(flatten)]
    consent: Consent,

    #[command(flatten)]
    hub: HubFlags,
}

pub async fn run(args: Args) -> Result<()> {
    let hub = args.hub.connect().await?;
    if args.credentials {
        return approve_credentials(&hub, &args.consent).await;
    }
    let holds_credentials = credentials::held_since(&hub).await.is_ok_and(|since| since.is_some());
    if holds_credentials {
        say("Tokens and certificates from before the restore are refused: see `flotilla approve --credentials`.");
    }
    let mut held = clusters(&hub).await?;
    for name in &args.names {
        let is_joined = held.iter().any(|cluster| cluster.metadata.name == *name);
        ensure!(is_joined, "no cluster is joined as {name}: see `kubectl get clusters`");
    }
    held.retain(|cluster| {
        let standing = Standing::of(cluster);
        (standing.is_held || standing.is_restored)
            && (args.names.is_empty() || args.names.contains(&cluster.metadata.name))
    });
    if held.is_empty() {
        say(if holds_credentials { "No cluster is held." } else { "Nothing is held." });
        return Ok(());
    }
    let names = Vec::from_iter(held.iter().map(|cluster| cluster.metadata.name.clone()));
    let survey = Survey::take(&hub, Scope { namespace: None, clusters: &names, unknown: false }).await?;
    let (mut approvals, mut unseen) = (Vec::new(), Vec::new());
    for cluster in &held {
        let name = &cluster.metadata.name;
        let is_seen = !Standing::of(cluster).is_restored || show_differences(&hub, cluster).await?;
        let own = Vec::from_iter(survey.removals.iter().filter(|entry| entry.cluster == *name));
        if !own.is_empty() {
            say(entries(own.iter().copied()));
        }
        let swept = own.iter().filter_map(|entry| entry.kept()).filter(|(reason, _)| is_sweeping(*reason));
        if is_seen || !args.names.is_empty() {
            approvals.push((cluster, swept.map(|(_, since)| since).max()));
        } else {
            unseen.push(name.as_str());
        }
    }
    survey.unread.iter().for_each(note);
    let question = format!("Let the hub go on in {}?", counted(approvals.len(), "cluster", "clusters"));
    if !approvals.is_empty() && args.consent.ask(&question)? {
        for (Cluster { metadata, .. }, until) in approvals {
            let patch = json!({"metadata": {"uid": metadata.uid, "annotations": {RESTORED: null, APPROVED: until}}});
            let approved = hub.patch(&format!("{CLUSTERS}/{}", metadata.name), MERGE_PATCH, &patch).await;
            approved.with_context(|| format!("cannot approve {}", metadata.name))?;
            say(format_args!("cluster {} is approved", metadata.name));
        }
    }
    ensure!(unseen.is_empty(), "{} could not be compared in full. To approve it unseen, name it", unseen.join(", "));
    Ok(())
}

async fn approve_credentials(hub: &Client, consent: &Consent) -> Result<()> {
    let Some(since) = credentials::held_since(hub).await? else {
        say("Nothing is held.");
        return Ok(());
    };
    say(format_args!("Credentials from before {since} are refused. These have rights in the backup:"));
    credentials::holders(hub).await?.iter().for_each(|holder| say(format_args!("  {}", printable(holder))));
    say("First delete or revoke again whatever was taken away after the backup.");
    if consent.ask("Trust the older credentials again?")? {
        credentials::release(hub).await?;
        say("the older credentials are approved");
    }
    Ok(())
}

/// Returns whether every copy could be compared.
async fn show_differences(hub: &Client, cluster: &Cluster) -> Result<bool> {
    let (name, taken) =
        (&cluster.metadata.name, cluster.metadata.annotations.get(RESTORED).cloned().unwrap_or_default());
    say(format_args!("{name} is known from a backup of {taken}. Each copy below would become what the hub has:"));
    let report = diff::of_works(hub, cluster, &works(hub, Some(name), "").await?).await?;
    say(&report);
    Ok(report.is_complete())
}
