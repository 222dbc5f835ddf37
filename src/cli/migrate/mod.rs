//! `flotilla migrate`: puts a member's namespace, or a Karmada's fleet, under the hub, with no pod restarted.

mod export;

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use flotilla_api::json::Json;
use flotilla_api::resource::{Catalog, Resource};
use flotilla_client::load_config;
use flotilla_ops::adoption::{Adoption, skip, title};
use flotilla_ops::membership;
use flotilla_ops::naming::resolve;
use flotilla_ops::takeover::Takeover;
use flotilla_ops::text::counted;
use serde_json::Value;

use super::adoption::Flags;
use super::console::{Consent, note, say};
use super::manifests;

const OF_ONE_NAMESPACE: [&str; 8] =
    ["from", "to", "files", "output_dir", "namespace", "policy_name", "cluster_kubeconfig", "cluster_context"];

/// Put one namespace of a member under the hub, or a Karmada's whole fleet, with no pod restarted
#[derive(clap::Args)]
#[command(after_help = "\
It shows its plan and asks first. After an interruption, run it again.

Examples:
  flotilla migrate --from east -n shop --dry-run
  flotilla migrate --from east -n shop --to west --yes
  flotilla migrate --from east -n shop --exclude secret/old -o shop/
  flotilla migrate --from east -f export.yaml
  flotilla migrate --from-karmada ~/.kube/karmada")]
pub struct Args {
    /// The cluster that it runs in now, and goes on running in
    #[arg(long, value_name = "CLUSTER", required_unless_present = "from_karmada", value_parser = membership::cluster_name)]
    from: Option<String>,

    /// Take a whole fleet from the running Karmada that this kubeconfig leads to
    #[arg(long, value_name = "FILE", conflicts_with_all = OF_ONE_NAMESPACE)]
    from_karmada: Option<PathBuf>,

    /// More clusters to run it in
    #[arg(long, value_name = "CLUSTER", value_delimiter = ',', value_parser = membership::cluster_name)]
    to: Vec<String>,

    /// Take the objects from a `kubectl get -o yaml` export: a file, a directory, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Leave out a kind, or one object
    #[arg(long, value_name = "KIND[/NAME]", value_delimiter = ',')]
    exclude: Vec<String>,

    /// Change nothing, and write the templates and their policy to this directory as clean YAML
    #[arg(short, long, value_name = "DIR", conflicts_with_all = ["dry_run", "yes", "timeout"])]
    output_dir: Option<PathBuf>,

    #[command(flatten)]
    consent: Consent,

    #[command(flatten)]
    flags: Flags,
}

/// A kind, and perhaps one name.
struct Exclusion<'a>(&'a Resource, Option<&'a str>);

pub async fn run(args: Args) -> Result<()> {
    match &args.from {
        Some(from) => one_namespace(&args, from).await,
        None => whole_fleet(&args).await,
    }
}

async fn whole_fleet(args: &Args) -> Result<()> {
    let (hub, karmada) = (args.flags.hub.config().await?, load_config(args.from_karmada.as_deref(), None)?);
    let takeover = Takeover::connect(hub, karmada, args.flags.timeout, say).await?;
    if takeover.is_done() {
        say("The fleet has been moved already.");
        return Ok(());
    }
    let inventory = takeover.survey(&args.exclude).await?;
    inventory.iter().for_each(say);
    if args.consent.ask("Take the fleet over, and end Karmada's access to it?")? {
        takeover.carry_out(inventory.as_ref()).await?;
        say("The fleet is moved. Deploy to the hub from now on, and remove Karmada.");
    }
    Ok(())
}

async fn one_namespace(args: &Args, from: &str) -> Result<()> {
    let exported = (!args.files.is_empty()).then(|| manifests::read(&args.files)).transpose()?;
    let exported = exported.map(|all| all.into_iter().map(|(_, object)| object).collect::<Vec<_>>());
    let mut adoption = args.flags.connect(from).await?;
    let named = exported.as_deref().filter(|_| args.flags.namespace.is_none()).map(only_namespace).transpose()?;
    let namespace = named.flatten().unwrap_or_else(|| adoption.hub.namespace.clone());
    ensure!(!namespace.is_empty(), "name a namespace with -n");
    adoption.aim(&namespace, format!("migrated-from-{from}"), &args.to, false).await?;

    let (objects, skipped) = gather(&adoption, &namespace, exported, &args.exclude).await?;
    let mut plan = adoption.plan(&objects).await?;
    skipped.iter().for_each(|(object, why)| plan.skip(object, why));
    say(&plan);
    ensure!(!plan.steps.is_empty(), "there is nothing to migrate in the namespace {namespace} of {from}");
    plan.check()?;
    plan.cautions().into_iter().for_each(note);
    if let Some(directory) = &args.output_dir {
        return export::write(&plan, directory);
    }
    if args.consent.ask(&format!("Put {} under the hub?", counted(plan.steps.len(), "object", "objects")))? {
        adoption.carry_out(&plan, &objects, say).await?;
        say(format_args!("{namespace} is migrated. Deploy it to the hub from now on: changes in a member are undone."));
    }
    Ok(())
}

fn only_namespace(objects: &[Value]) -> Result<Option<String>> {
    let names: BTreeSet<_> = objects.iter().map(Json::namespace).filter(|name| !name.is_empty()).collect();
    let names = Vec::from_iter(names);
    ensure!(names.len() < 2, "the export spans the namespaces {}: choose one with -n", names.join(", "));
    Ok(names.first().map(|name| (*name).into()))
}

/// The objects to move, and the others with the reason for each.
async fn gather(
    adoption: &Adoption,
    namespace: &str,
    exported: Option<Vec<Value>>,
    exclude: &[String],
) -> Result<(Vec<Value>, Vec<(Value, &'static str)>)> {
    let catalog = &adoption.hub.catalog;
    let exclusions = exclude.iter().map(|text| Exclusion::parse(catalog, text)).collect::<Result<Vec<_>>>()?;
    let wanted = |group: &str, kind: &str| !exclusions.iter().any(|one| one.1.is_none() && one.0.is(group, kind));
    let mut all = match exported {
        Some(objects) => objects,
        None => adoption.source.contents(namespace, catalog, wanted, note).await?,
    };
    let is_cluster_wide = |object: &Value| {
        catalog.by_kind(object.text(&["apiVersion"]), object.text(&["kind"])).is_some_and(|kind| !kind.namespaced)
    };
    for object in all.iter_mut().filter(|object| object.namespace().is_empty() && !is_cluster_wide(object)) {
        object.set(&["metadata", "namespace"], namespace);
    }
    // A slip of the finger must not let through what was meant to stay.
    for (text, exclusion) in exclude.iter().zip(&exclusions).filter(|(_, exclusion)| exclusion.1.is_some()) {
        ensure!(all.iter().any(|object| exclusion.covers(object)), "--exclude {text} matches nothing in {namespace}");
    }
    let (mut objects, mut skipped, mut taken) = (Vec::new(), Vec::new(), HashMap::new());
    for object in &all {
        let why = match () {
            () if exclusions.iter().any(|exclusion| exclusion.covers(object)) => Some("it is excluded"),
            () if is_cluster_wide(object) => Some("it is in no namespace: use `flotilla promote`"),
            () if object.namespace() != namespace => Some("it is in another namespace"),
            () => skip::in_bulk(object, &all),
        };
        if let Some(why) = why {
            skipped.push((object.clone(), why));
        } else if let Some(twin) = taken.insert(skip::identity(object), object) {
            ensure!(twin == object, "the export has two different {}: keep one", title(object));
        } else {
            objects.push(object.clone());
        }
    }
    Ok((objects, skipped))
}

impl<'a> Exclusion<'a> {
    fn parse(catalog: &'a Catalog, text: &'a str) -> Result<Self> {
        let (kind, name) = text.split_once('/').map_or((text, None), |(kind, name)| (kind, Some(name)));
        let resource = resolve(catalog, kind).with_context(|| format!("--exclude: the hub has no kind {kind:?}"))?;
        Ok(Self(resource, name))
    }

    fn covers(&self, object: &Value) -> bool {
        skip::kind(object) == (&*self.0.group, &*self.0.kind) && self.1.is_none_or(|name| name == object.name())
    }
}
