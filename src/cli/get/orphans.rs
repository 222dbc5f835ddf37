//! `flotilla get orphans`: the hub's bindings whose policy is gone.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use flotilla_api::json::Json;
use flotilla_ops::orphans::{self, Table};

use super::Args;
use super::format::Output;
use crate::cli::console::Mistake;

pub fn is_asked_for(args: &Args) -> bool {
    args.words.first().is_some_and(|word| matches!(word.split('/').next(), Some("orphans" | "orphan")))
}

pub async fn run(args: Args) -> Result<()> {
    ensure!(args.is_plain(), Mistake("orphans take only names, -n, -A, -l, -o and --no-headers".into()));
    let names = args.words.iter().enumerate().filter_map(|(index, word)| {
        word.split_once('/').map(|(_, name)| name.to_owned()).or_else(|| (index > 0).then(|| word.clone()))
    });
    let (names, hub) = (Vec::from_iter(names), args.hub.connect().await?);
    let namespace = (!args.all_namespaces).then(|| args.namespace.as_deref().unwrap_or(hub.default_namespace()));
    let found = orphans::find(&hub, namespace, args.selector.as_deref(), &names).await?;
    match args.output {
        _ if args.printer().prints_objects() => args.printer().print_objects(found, names.len() == 1)?,
        Some(Output::Name) => {
            for binding in &found {
                writeln!(
                    io::stdout(),
                    "{}.work.karmada.io/{}",
                    binding.text(&["kind"]).to_lowercase(),
                    binding.name()
                )?;
            }
        }
        _ if found.is_empty() => {
            let place = namespace.map(|name| format!(" in {name} namespace")).unwrap_or_default();
            writeln!(io::stderr(), "No orphans found{place}.").ok();
        }
        _ => {
            let table = Table(&found).to_string();
            table.lines().skip(args.no_headers.into()).try_for_each(|line| writeln!(io::stdout(), "{line}"))?;
        }
    }
    Ok(())
}
