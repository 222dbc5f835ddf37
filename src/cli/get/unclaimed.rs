//! `flotilla get unclaimed`: the templates that no policy claims, and the selectors that match nothing.

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use flotilla_api::json::Json;
use flotilla_api::well_known::VIEW_API;
use flotilla_client::collection_path;
use flotilla_ops::forecast::check_namespace;
use flotilla_ops::text::{printable, table};
use serde_json::Value;

use super::Args;
use super::format::Output;
use crate::cli::console::{Mistake, note};

pub async fn run(args: Args) -> Result<()> {
    let is_plain = args.is_plain() && args.words.len() == 1 && args.selector.is_none();
    ensure!(is_plain, Mistake("unclaimed takes only -n, -A, -o and --no-headers".into()));
    let hub = args.hub.connect().await?;
    let namespace = if args.all_namespaces { "" } else { args.namespace.as_deref().unwrap_or(hub.default_namespace()) };
    check_namespace(&hub, namespace).await?;
    let list = hub.get(&collection_path(VIEW_API, "unclaimed", namespace)).await.context("cannot ask the hub")?;
    let name = |it: &Value| format!("{}/{}", it.text(&["kind"]).to_lowercase(), it.name());
    match list.items(&["items"]) {
        found if args.printer().prints_objects() => args.printer().print_objects(found.to_vec(), false)?,
        [] => note("nothing is unclaimed"),
        found if args.output == Some(Output::Name) => {
            found.iter().try_for_each(|it| writeln!(io::stdout(), "{}", printable(&name(it))))?;
        }
        found => {
            let rows = found.iter().map(|it| [it.namespace().into(), name(it), it.text(&["why"]).into()]);
            let table = table(["NAMESPACE", "NAME", "WHY"], rows);
            table.lines().skip(args.no_headers.into()).try_for_each(|line| writeln!(io::stdout(), "{line}"))?;
        }
    }
    Ok(())
}
