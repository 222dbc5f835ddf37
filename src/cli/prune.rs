//! `flotilla prune`: removes bindings whose policy is gone, and keeps or deletes their copies as it is told.
//!
//! A binding is deleted only in the version that was seen to be an orphan, and that records the fate of its copies.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::console::{Consent, note, say};
use super::hub::HubFlags;
use super::orphans::{self, Table};
use super::output::{counted, title};
use crate::api::json::Json;
use crate::api::karmada::binding::ORPHANED;
use crate::client::{Client, MERGE_PATCH};

/// The hub writes statuses to the same objects.
const TRIES: usize = 10;
const PRESERVE: &str = "preserveResourcesOnDeletion";

/// Remove the bindings whose policy is gone, and keep or delete their copies in the members
#[derive(clap::Args)]
#[command(after_help = "\
It shows its plan and asks first. The templates stay on the hub.

Examples:
  flotilla prune -n shop --keep-copies
  flotilla prune -n shop web-deployment --delete-copies
  flotilla prune -A --delete-copies --dry-run")]
pub struct Args {
    /// Only these bindings, as `flotilla get orphans` names them
    #[arg(value_name = "NAME")]
    names: Vec<String>,

    /// The namespace to prune [default: the kubeconfig's]
    #[arg(short, long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    namespace: Option<String>,

    /// Prune every namespace, and the bindings of cluster-scoped objects
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,

    #[command(flatten)]
    fate: Fate,

    #[command(flatten)]
    consent: Consent,

    #[command(flatten)]
    hub: HubFlags,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Fate {
    /// Leave the copies running, without the hub's labels and annotations
    #[arg(long)]
    keep_copies: bool,

    /// Delete the copies, also where the policy said to preserve them
    #[arg(long)]
    delete_copies: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let (hub, keep) = (args.hub.connect().await?, !args.fate.delete_copies);
    let namespace = (!args.all_namespaces).then(|| args.namespace.as_deref().unwrap_or(hub.default_namespace()));
    let found = orphans::find(&hub, namespace, None, &args.names).await?;
    let all = orphans::bindings(&hub, namespace, "").await?;
    let (pruned, stay) = order(found, &all, keep);
    stay.iter().for_each(|(binding, why)| note(format!("{} stays: {why}", name(binding))));
    if pruned.is_empty() {
        say("There is nothing to prune.");
        return Ok(());
    }
    say(Table(&pruned));
    let copies: usize = pruned.iter().map(|binding| orphans::clusters(binding).len()).sum();
    let fate = if keep { "go on running, unmanaged" } else { "be DELETED" };
    let (bindings, copies) = (counted(pruned.len(), "binding", "bindings"), counted(copies, "copy", "copies"));
    say(format_args!("{bindings} will be removed, and {copies} will {fate}."));
    let followers: Vec<_> = all.iter().filter(|other| pruned.iter().any(|binding| needs(binding, other))).collect();
    for follower in followers.iter().filter(|other| !pruned.iter().any(|binding| is_same(binding, other))) {
        let fate =
            if keep || follower["spec"][PRESERVE] == true { "stays" } else { "goes where nothing else needs it" };
        say(format_args!("Their dependency {} {fate}.", name(follower)));
    }
    if !args.consent.ask("Go on?")? {
        return Ok(());
    }
    // A copy that goes on running must not lose its ConfigMaps and Secrets with its binding.
    for follower in followers.iter().filter(|follower| keep && !has_policy(follower)) {
        let patch = json!({"metadata": {"uid": follower["metadata"]["uid"]}, "spec": {PRESERVE: true}});
        let marked = hub.patch(&orphans::path(follower), MERGE_PATCH, &patch).await;
        marked.with_context(|| format!("cannot preserve {}, so nothing was removed", name(follower)))?;
    }
    for binding in &pruned {
        remove(&hub, binding, keep).await.with_context(|| format!("cannot remove {}", name(binding)))?;
        say(format_args!("{} is removed", name(binding)));
    }
    Ok(())
}

/// The orphans to remove, each before what it needs, and the others with the reason why they stay.
fn order(mut left: Vec<Value>, all: &[Value], keep: bool) -> (Vec<Value>, Vec<(Value, String)>) {
    let obstacle = |binding: &Value, pruned: &[Value]| {
        let mut users = all.iter().filter(|user| needs(user, binding));
        if let Some(user) = users.find(|user| !pruned.iter().any(|gone| is_same(gone, user))) {
            return Some(format!("{} needs it", name(user)));
        }
        // Its own policy would take it out of the clusters that only this binding brought it to.
        let is_placed =
            |other: &Value, cluster: &str| other.items(&["spec", "clusters"]).iter().any(|one| one["name"] == cluster);
        let mut at_risk = all
            .iter()
            .filter(|other| keep && needs(binding, other) && has_policy(other) && other["spec"][PRESERVE] != true);
        let lost = at_risk.find(|other| !orphans::clusters(binding).iter().all(|cluster| is_placed(other, cluster)))?;
        Some(format!("its copies would lose {}. Set {PRESERVE} in the policy of that first", name(lost)))
    };
    let mut pruned = Vec::new();
    loop {
        let free: Vec<_> = left.extract_if(.., |binding| obstacle(binding, &pruned).is_none()).collect();
        if free.is_empty() {
            let stay = left.into_iter().map(|binding| (obstacle(&binding, &pruned).unwrap_or_default(), binding));
            let stay = stay.map(|(why, binding)| (binding, why)).collect();
            return (pruned, stay);
        }
        pruned.extend(free);
    }
}

async fn remove(hub: &Client, shown: &Value, keep: bool) -> Result<()> {
    let path = orphans::path(shown);
    let version = |binding: &Value| json!({"uid": binding["metadata"]["uid"], "resourceVersion": binding["metadata"]["resourceVersion"]});
    for _ in 0..TRIES {
        let Some(binding) = hub.find(&path).await?.filter(|now| is_same(now, shown)) else { return Ok(()) };
        let was_known =
            |user: &Value| shown.items(&["spec", "requiredBy"]).iter().any(|known| known["name"] == user["name"]);
        ensure!(
            binding.label(ORPHANED).is_some() && binding.items(&["spec", "requiredBy"]).iter().all(was_known),
            "a policy or a workload has claimed it since the plan was made"
        );
        let removal = async {
            let patch = json!({"metadata": version(&binding), "spec": {PRESERVE: keep}});
            hub.delete(&path, version(&hub.patch(&path, MERGE_PATCH, &patch).await?)).await
        };
        match removal.await {
            Err(error) if error.is_conflict() => {}
            outcome => return Ok(outcome.map(drop)?),
        }
    }
    bail!("it keeps changing: try again")
}

fn needs(user: &Value, dependency: &Value) -> bool {
    let mut users = dependency.items(&["spec", "requiredBy"]).iter();
    users.any(|one| one["name"] == user.name() && one.text(&["namespace"]) == user.namespace())
}

fn has_policy(binding: &Value) -> bool {
    !binding["spec"]["placement"].is_null() && binding.label(ORPHANED).is_none()
}

fn is_same(one: &Value, other: &Value) -> bool {
    one["metadata"]["uid"] == other["metadata"]["uid"]
}

fn name(binding: &Value) -> String {
    title("binding", binding.namespace(), binding.name())
}
