//! `flotilla prune`: removes bindings whose policy is gone and copies that were left behind, and keeps or deletes
//! what is in the members as it is told.

use anyhow::{Context, Result, ensure};
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::removal::Fate;
use flotilla_client::Client;
use flotilla_ops::orphans::{self, Table};
use flotilla_ops::prune::{bindings, copies};
use flotilla_ops::removals::{Entry, Scope, Survey};
use flotilla_ops::text::{counted, table};

use super::console::{Consent, note, say};
use super::hub::HubFlags;

/// Remove the bindings whose policy is gone and the volumes that were left behind, and keep or delete them in the members
#[derive(clap::Args)]
#[command(after_help = "\
It shows its plan and asks first. The templates stay on the hub.

Examples:
  flotilla prune -n shop --keep-copies
  flotilla prune -n shop web-deployment --delete-copies
  flotilla prune -n shop -C east data-persistentvolumeclaim --delete-copies
  flotilla prune -A --delete-copies --dry-run")]
pub struct Args {
    /// Only these, as `flotilla get orphans` or `flotilla removals` names them
    #[arg(value_name = "NAME")]
    names: Vec<String>,

    /// The namespace to prune [default: the kubeconfig's]
    #[arg(short, long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    namespace: Option<String>,

    /// Prune every namespace, and the bindings of cluster-scoped objects
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,

    /// Only the copies that are to leave these members, and no binding
    #[arg(long, short = 'C', alias = "cluster", value_name = "NAME,...", value_delimiter = ',')]
    clusters: Vec<String>,

    /// Also the copies that the hub sent and no longer knows
    #[arg(long)]
    unknown: bool,

    #[command(flatten)]
    wish: Wish,

    #[command(flatten)]
    consent: Consent,

    #[command(flatten)]
    hub: HubFlags,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Wish {
    /// Leave the copies running, without the hub's labels and annotations
    #[arg(long)]
    keep_copies: bool,

    /// Delete the copies, also where the policy said to preserve them
    #[arg(long)]
    delete_copies: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let (hub, fate) = (args.hub.connect().await?, if args.wish.delete_copies { Fate::Delete } else { Fate::Release });
    let namespace = (!args.all_namespaces).then(|| args.namespace.as_deref().unwrap_or(hub.default_namespace()));
    let mut found =
        if args.clusters.is_empty() { orphans::find(&hub, namespace, None, &[]).await? } else { Vec::new() };
    found.retain(|binding| args.names.is_empty() || args.names.iter().any(|name| name == binding.name()));
    let mut strays = strays(&hub, &args, namespace).await?;
    strays.retain(|entry| !found.iter().any(|it| it.name() == entry.handle() && it.namespace() == entry.namespace));
    for name in &args.names {
        ensure!(
            found.iter().any(|binding| binding.name() == name) || strays.iter().any(|entry| entry.handle() == *name),
            "no orphaned binding, and nothing that is to be removed, is named {name}: see `flotilla get orphans` and \
             `flotilla removals`, with -n or -A"
        );
    }
    let all = orphans::bindings(&hub, namespace, "").await?;
    let (pruned, stay) = bindings::order(found, &all);
    stay.iter().for_each(note);
    if pruned.is_empty() && strays.is_empty() {
        say("There is nothing to prune.");
        return Ok(());
    }
    if !pruned.is_empty() {
        say(Table(&pruned));
        let copies = counted(pruned.iter().map(|binding| orphans::clusters(binding).len()).sum(), "copy", "copies");
        say(format_args!(
            "{} will be removed, and {copies} will {}.",
            counted(pruned.len(), "binding", "bindings"),
            will(fate)
        ));
    }
    for dependency in bindings::dependencies(&pruned, &all) {
        let goes = fate == Fate::Delete && dependency["spec"]["preserveResourcesOnDeletion"] != true;
        let then = if goes { "goes where nothing else needs it, unless it is a volume" } else { "stays" };
        say(format_args!("Their dependency {} {then}.", bindings::name(dependency)));
    }
    if !strays.is_empty() {
        let row =
            |it: &Entry| [it.state.clone(), it.cluster.clone(), it.title(), will(copies::fate_of(it, fate)).into()];
        say(table(["STATE", "CLUSTER", "COPY", "WILL"], strays.iter().map(row)));
    }
    if !args.consent.ask("Go on?")? {
        return Ok(());
    }
    for binding in &pruned {
        let name = bindings::name(binding);
        bindings::remove(&hub, binding, fate).await.with_context(|| format!("cannot remove {name}"))?;
        say(format_args!("{name} is removed"));
    }
    for entry in &strays {
        let name = format!("{} in {}", entry.title(), entry.cluster);
        copies::remove(&hub, entry, copies::fate_of(entry, fate))
            .await
            .with_context(|| format!("cannot prune {name}"))?;
        say(format_args!("{name} is pruned"));
    }
    Ok(())
}

/// The single copies to prune. Someone who may not read Works can still prune their namespace's orphans.
async fn strays(hub: &Client, args: &Args, namespace: Option<&str>) -> Result<Vec<Entry>> {
    let survey = match Survey::take(hub, Scope { namespace, clusters: &args.clusters, unknown: args.unknown }).await {
        Err(error) if error.downcast_ref::<ApiError>().is_some_and(|error| error.code == 403) => {
            note(format_args!("only bindings are looked at: {error:#}"));
            return Ok(Vec::new());
        }
        survey => survey?,
    };
    survey.unread.iter().for_each(note);
    Ok(survey.removals.into_iter().filter(|entry| copies::is_chosen(entry, &args.names, args.unknown)).collect())
}

fn will(fate: Fate) -> &'static str {
    if fate == Fate::Release { "go on running, unmanaged" } else { "be DELETED" }
}
