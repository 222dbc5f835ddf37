//! `flotilla interpret`: asks one question of a script, about an object in a file. It needs no hub.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use flotilla_api::codec::{to_yaml, yaml_documents};
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::{AggregatedStatusItem, TargetCluster};
use flotilla_api::key::Revision;
use flotilla_api::object::Object;
use flotilla_api::well_known::{CRDS, INTERPRETER_CUSTOMIZATIONS};
use flotilla_interpreter::{Interpreter, Operation, Share, check_customization};
use serde_json::{Value, json};

/// Check a ResourceInterpreterCustomization's scripts, or try one on an object in a file
///
/// Where no script answers, the kind's CRD or the built-in interpreter does, as on the hub.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  flotilla interpret -f widget.yaml --check
  flotilla interpret -f widget.yaml --operation InterpretHealth --observed-file live.yaml")]
pub struct Args {
    /// A file of ResourceInterpreterCustomizations and CRDs. May be repeated
    #[arg(short, long = "filename", value_name = "FILE", required_unless_present = "operation")]
    filenames: Vec<PathBuf>,
    /// Only check that the scripts compile and do not overlap
    #[arg(long, conflicts_with = "operation", required_unless_present = "operation")]
    check: bool,
    /// The question to ask
    #[arg(long, ignore_case = true)]
    operation: Option<Operation>,
    /// The template
    #[arg(long, value_name = "FILE", requires = "operation")]
    desired_file: Option<PathBuf>,
    /// The copy in a member. Only Retain needs both this and the template
    #[arg(long, value_name = "FILE", requires = "operation")]
    observed_file: Option<PathBuf>,
    /// For AggregateStatus: the items of a binding's status.aggregatedStatus, as a list or one in each document
    #[arg(long, value_name = "FILE", requires = "operation")]
    status_file: Option<PathBuf>,
    /// For ReviseReplica: the cluster's share
    #[arg(long, value_name = "COUNT", requires = "operation", value_parser = clap::value_parser!(i32).range(0..))]
    desired_replica: Option<i32>,
}

pub async fn run(args: Args) -> Result<()> {
    let (interpreter, customizations) = load(&args.filenames)?;
    let Some(operation) = args.operation else {
        ensure!(!customizations.is_empty(), "the files hold no ResourceInterpreterCustomization");
        return Ok(customizations.iter().try_for_each(|one| writeln!(io::stdout(), "{}: ok", one.name()))?);
    };
    let desired = args.desired_file.as_deref().map(one_object).transpose()?;
    let observed = args.observed_file.as_deref().map(one_object).transpose()?;
    ensure!(
        operation != Operation::Retain || desired.is_some() && observed.is_some(),
        "Retain needs --desired-file and --observed-file"
    );
    let of_copy = matches!(operation, Operation::InterpretStatus | Operation::InterpretHealth);
    let object = if of_copy { observed.as_ref().or(desired.as_ref()) } else { desired.as_ref().or(observed.as_ref()) };
    let mut object = object.context("name the object with --desired-file or --observed-file")?.clone();
    if !interpreter.is_hooked(operation, &object) {
        let (api_version, kind) = (object.text(&["apiVersion"]), object.text(&["kind"]));
        writeln!(
            io::stderr(),
            "note: no script has {operation:?} for {kind} in {api_version}, so this is the default"
        )?;
    }
    let answer = match operation {
        Operation::InterpretReplica => match interpreter.replicas(&object).await? {
            Some(replicas) => json!({"replica": replicas.count, "requires": replicas.requirements}),
            None => json!({"replica": null}),
        },
        Operation::InterpretComponent => json!({"components": interpreter.components(&object).await?}),
        Operation::ReviseReplica => {
            let replicas = args.desired_replica.context("ReviseReplica needs --desired-replica")?;
            let all = [TargetCluster { name: String::new(), replicas }];
            interpreter
                .revise_replicas(&mut object, Share { cluster: "", replicas, all: &all, divided: false })
                .await?;
            json!({"revised": object})
        }
        Operation::Retain => {
            interpreter.retain(&mut object, &observed.unwrap_or_default()).await?;
            json!({"retained": object})
        }
        Operation::InterpretStatus => json!({"status": interpreter.reflect(&object).await?}),
        Operation::InterpretHealth => json!({"health": interpreter.health(&object).await?}),
        Operation::AggregateStatus => {
            let items = args.status_file.as_deref().map(status_items).transpose()?.unwrap_or_default();
            json!({"status": interpreter.aggregate(&object, &items, None).await?})
        }
        Operation::InterpretDependency => json!({"dependencies": interpreter.dependencies(&object).await?}),
    };
    Ok(write!(io::stdout(), "{}", to_yaml(&answer))?)
}

/// An interpreter that knows what the files hold, and the customizations among that.
fn load(files: &[PathBuf]) -> Result<(Interpreter, Vec<Value>)> {
    let (interpreter, mut customizations) = (Interpreter::default(), Vec::new());
    for file in files {
        for document in documents(file)? {
            let about = format!("{}: {} {}", file.display(), document.text(&["kind"]), document.name());
            let collection = match document.text(&["kind"]) {
                "CustomResourceDefinition" => CRDS,
                "ResourceInterpreterCustomization" => {
                    if let Some(fault) = check_customization(&document, &customizations).first() {
                        bail!("{about}: {}: {}", fault.field, fault.message);
                    }
                    customizations.push(document.clone());
                    INTERPRETER_CUSTOMIZATIONS
                }
                _ => bail!("{about} is neither a ResourceInterpreterCustomization nor a CRD"),
            };
            let key = collection.key("", document.name());
            let object = Object::new(key.clone(), Revision(1), document.to_string().as_bytes()).context(about)?;
            interpreter.learn(&key, Some(&object));
        }
    }
    Ok((interpreter, customizations))
}

fn status_items(file: &Path) -> Result<Vec<AggregatedStatusItem>> {
    let items = documents(file)?.into_iter().flat_map(|document| match document {
        Value::Array(items) => items,
        item => vec![item],
    });
    serde_json::from_value(items.collect()).with_context(|| format!("{} does not hold status items", file.display()))
}

fn one_object(file: &Path) -> Result<Value> {
    match <[Value; 1]>::try_from(documents(file)?) {
        Ok([object]) if object["apiVersion"].is_string() && object["kind"].is_string() => Ok(object),
        _ => bail!("{} must hold exactly one object, with an apiVersion and a kind", file.display()),
    }
}

fn documents(file: &Path) -> Result<Vec<Value>> {
    let cannot = || format!("cannot read {}", file.display());
    yaml_documents(&std::fs::read(file).with_context(cannot)?).with_context(cannot)
}
