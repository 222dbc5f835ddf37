//! `flotilla promote`: puts one object of a member under the hub, with karmadactl's flags.

use std::io::{self, Write};

use anyhow::{Context, Result, bail};
use flotilla_api::codec::to_yaml;
use flotilla_api::digest;
use flotilla_api::json::Json;
use flotilla_interpreter::Interpreter;
use flotilla_ops::adoption::{Adoption, Plan, skip};
use flotilla_ops::naming::resolve;
use flotilla_ops::text::title;
use flotilla_ops::{membership, neat};
use serde_json::{Value, json};

use super::adoption::Flags;
use super::console::{note, say};
use super::values::kind_and_name;

/// Put one object that runs in a member under the hub, with no pod restarted
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  flotilla promote deployment web -n shop -C east --dependencies
  flotilla promote clusterrole/reader -C east -o yaml")]
pub struct Args {
    /// A kind as kubectl takes it, and then /NAME
    #[arg(value_name = "KIND/NAME")]
    object: String,

    /// The name, if it does not follow the kind
    name: Option<String>,

    /// The cluster that it runs in
    #[arg(short = 'C', long, value_parser = membership::cluster_name)]
    cluster: String,

    /// Also promote the ConfigMaps, Secrets, service account and claims that it names
    #[arg(short, long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    dependencies: Option<bool>,

    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Change nothing, and print the policy and the templates
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,

    #[command(flatten)]
    flags: Flags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Json,
    Yaml,
}

pub async fn run(args: Args) -> Result<()> {
    let (kind, name) = kind_and_name(&args.object, args.name.as_deref())?;
    let mut adoption = args.flags.connect(&args.cluster).await?;
    let resource = resolve(&adoption.hub.catalog, kind)
        .with_context(|| format!("the hub has no kind {kind:?}: if it is a custom one, promote its CRD first"))?;
    let namespace = if resource.namespaced { adoption.hub.namespace.clone() } else { String::new() };
    let what = title(&resource.kind, &namespace, name);
    let object = adoption.source.find(&head(&resource.api_version, &resource.kind, &namespace, name)).await?;
    let object = object.with_context(|| format!("{} has no {what}: check the name, and -n", args.cluster))?;
    if let Some(why) = skip::always(&object) {
        bail!("{what} cannot be promoted: {why}");
    }
    let policy = digest::name(name, &("promoted", resource.collection.as_str(), name));
    let (with_dependencies, kind) = (args.dependencies == Some(true), resource.kind.clone());
    adoption.aim(&namespace, policy, &[], with_dependencies).await?;

    let mut objects = if with_dependencies { dependencies(&adoption, &object).await? } else { Vec::new() };
    objects.push(object);
    let plan = adoption.plan(&objects).await?;
    let refusal = plan.skipped.iter().find(|((of, _), names)| *of == kind && names.iter().any(|one| one == name));
    if let Some(((_, why), _)) = refusal {
        bail!("{what} cannot be promoted: {why}");
    }
    plan.check()?;
    plan.cautions().into_iter().for_each(note);
    if let Some(format) = args.output {
        return print(&plan, format);
    }
    say(&plan);
    if args.dry_run {
        say("Nothing was changed (dry run).");
        return Ok(());
    }
    adoption.carry_out(&plan, &objects, say).await
}

async fn dependencies(adoption: &Adoption, object: &Value) -> Result<Vec<Value>> {
    let mut found = Vec::new();
    for need in Interpreter::default().dependencies(object).await? {
        let head = head(&need.api_version, &need.kind, object.namespace(), &need.name);
        let what = title(&need.kind, "", &need.name);
        match adoption.source.find(&head).await? {
            None => note(format!("{what} is left out: the member has none")),
            Some(dependency) => match skip::always(&dependency) {
                Some(why) => note(format!("{what} is left out: {why}")),
                None if found.contains(&dependency) => {}
                None => found.push(dependency),
            },
        }
    }
    Ok(found)
}

fn head(api_version: &str, kind: &str, namespace: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": namespace, "name": name}})
}

fn print(plan: &Plan, format: Format) -> Result<()> {
    let templates = plan.steps.iter().map(|step| step.template.clone());
    let objects: Vec<_> = [neat::clean(plan.policy.clone())].into_iter().chain(templates).collect();
    let text = match format {
        Format::Yaml => objects.iter().map(to_yaml).collect::<Vec<_>>().join("---\n"),
        Format::Json => format!("{:#}\n", json!({"apiVersion": "v1", "kind": "List", "items": objects})),
    };
    Ok(io::stdout().write_all(text.as_bytes())?)
}
