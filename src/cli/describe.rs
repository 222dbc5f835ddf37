//! `flotilla describe`: an object as a member has it, with its events. One layout serves every kind, and it never
//! shows what a Secret holds.

use std::io::{self, Write};

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flotilla_api::json::Json;
use flotilla_api::json_path::as_text;
use flotilla_ops::members::kinds::{self, Kind};
use flotilla_ops::members::{Clusters, HUB, cluster_of};
use flotilla_ops::naming::selections;
use flotilla_ops::text::{aligned, printable};
use flotilla_search::{Form, SOURCE, Search, Source};
use serde_json::Value;

use super::clusters::{self, Place};
use super::get::print::pairs;
use super::hub::HubFlags;

/// It repeats the object, and for a Secret that includes the data.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Show objects of the member clusters in detail, with their events
#[derive(clap::Args)]
#[command(after_help = "\
Without --cluster, every cluster's copy is shown.

Examples:
  flotilla describe pod web-0 -n shop --cluster east
  flotilla describe deployment/web -n shop")]
pub struct Args {
    /// TYPE [NAME...], or TYPE/NAME...
    #[arg(required = true, value_name = "WHAT")]
    words: Vec<String>,

    #[command(flatten)]
    place: Place,

    /// Only objects with these labels, such as app=web
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<String>,

    #[command(flatten)]
    hub: HubFlags,
}

pub async fn run(args: Args) -> Result<()> {
    let selections = selections(&args.words)?;
    let clusters = Clusters::new(args.hub.connect().await?, args.place.namespace.as_deref())?;
    let wanted = args.place.cluster.as_slice();
    let (mut missing, mut gap) = (Vec::new(), "");
    for (word, name) in selections {
        anyhow::ensure!(name.is_empty() || args.selector.is_none(), "give a name or a selector, not both");
        for kind in kinds::resolve(&clusters, word, wanted).await? {
            let at_hub = kind.is_the_hubs && wanted.is_empty();
            let places = if at_hub { vec![HUB.to_owned()] } else { clusters.names(wanted).await? };
            let (objects, silent) = if name.is_empty() {
                let labels = args.selector.clone().unwrap_or_default();
                let search = Search { labels, ..clusters.search(&kind, "", Form::Object) };
                let (objects, listing) = clusters.collect(search, &clusters.sources(&kind, &places)).await?;
                (objects, listing.missing)
            } else {
                clusters.find(&kind, name, &places).await?
            };
            missing.extend(silent);
            for object in objects {
                let events = events(&clusters, &object).await;
                write!(io::stdout(), "{}{}{events}", std::mem::replace(&mut gap, "\n\n"), described(&kind, object))?;
            }
        }
    }
    if gap.is_empty() {
        writeln!(io::stderr(), "No resources found.").ok();
    }
    clusters::require_all(missing)
}

fn described(kind: &Kind, mut object: Value) -> String {
    let cluster = cluster_of(&object).to_owned();
    for annotation in [SOURCE, LAST_APPLIED] {
        object.unset(&["metadata", "annotations", annotation]);
    }
    let metadata = object.unset(&["metadata"]).unwrap_or_default();
    let owner = |owner: &Value| format!("{}/{}", owner.text(&["kind"]), owner.text(&["name"]));
    let texts = |key| Vec::from_iter(metadata[key].as_str().map(String::from));
    let head = [
        ("Name:", texts("name")),
        ("Namespace:", texts("namespace")),
        ("Cluster:", Vec::from_iter((cluster != HUB).then_some(cluster))),
        ("Kind:", vec![format!("{} ({})", kind.kind, kind.api_version)]),
        ("Labels:", pairs(&metadata["labels"])),
        ("Annotations:", pairs(&metadata["annotations"])),
        ("Created:", texts("creationTimestamp")),
        ("Deleted:", texts("deletionTimestamp")),
        ("Finalizers:", metadata.items(&["finalizers"]).iter().map(as_text).collect()),
        ("Owned By:", metadata.items(&["ownerReferences"]).iter().map(owner).collect()),
    ];
    let lines = head.into_iter().flat_map(|(title, values)| {
        values
            .into_iter()
            .enumerate()
            .map(move |(index, value)| vec![if index == 0 { title } else { "" }.into(), value])
    });
    let mut text = aligned(&Vec::from_iter(lines), &mut Vec::new());
    if kind.label() == "secret" {
        for value in object.map_mut(&["data"]).values_mut() {
            *value = format!("{} bytes", BASE64_STANDARD.decode(value.text(&[])).unwrap_or_default().len()).into();
        }
    }
    for (key, value) in object.map_mut(&[]).iter().filter(|(key, _)| !["apiVersion", "kind"].contains(&key.as_str())) {
        let mut letters = key.chars();
        let title = String::from_iter(letters.next().into_iter().flat_map(char::to_uppercase).chain(letters));
        outline(&mut text, 0, &format!("{title}:"), value);
    }
    text
}

/// Appends a value under its `label`, which is a key and a colon, or a list's dash.
fn outline(text: &mut String, depth: usize, label: &str, value: &Value) {
    let start = format!("{}{}", "  ".repeat(depth), printable(label));
    match value {
        Value::Null => {}
        Value::Object(fields) if !fields.is_empty() => {
            let mut inner = String::new();
            fields.iter().for_each(|(key, value)| outline(&mut inner, depth + 1, &format!("{key}:"), value));
            // An item's first field shares the line of its dash.
            let is_joined = label == "-" && !inner.is_empty();
            *text += &if is_joined { format!("{start} {}", inner.trim_start()) } else { format!("{start}\n{inner}") };
        }
        Value::Array(items) if !items.is_empty() => {
            *text += &format!("{start}\n");
            items.iter().for_each(|item| outline(text, depth + 1, "-", item));
        }
        Value::String(lines) if lines.contains('\n') => {
            *text += &format!("{start}\n");
            lines.lines().for_each(|line| *text += &format!("{}{}\n", "  ".repeat(depth + 1), printable(line)));
        }
        other => *text += &format!("{start} {}\n", printable(&as_text(other))),
    }
}

/// Someone who may read an object but not its events still gets the object.
async fn events(clusters: &Clusters, object: &Value) -> String {
    let Some(kind) = kinds::choose(kinds::built_in(), "events").and_then(|mut kinds| kinds.pop()) else {
        return String::new();
    };
    // A kubelet gives its node's name for the UID.
    let fields = match object["kind"] == "Node" {
        true => format!("involvedObject.kind=Node,involvedObject.name={}", object.name()),
        false => format!("involvedObject.uid={}", object.text(&["metadata", "uid"])),
    };
    let search = Search { fields, ..clusters.search(&kind, "", Form::Row("Metadata")) };
    let (mut rows, listing) =
        match clusters.collect(search, &[Source::new(cluster_of(object), object.namespace())]).await {
            Ok((rows, _)) if rows.is_empty() => return "Events: <none>\n".into(),
            Ok(found) => found,
            Err(error) => return format!("Events: unknown: {}\n", printable(&error.message)),
        };
    rows.sort_by_key(|row| row["object"].text(&["metadata", "creationTimestamp"]).to_owned());
    let titles = ["Type", "Reason", "Last Seen", "Count", "Source", "Message"];
    let places = titles.map(|title| listing.columns.iter().position(|column| column["name"] == title));
    let line = |row: &Value| Vec::from(places.map(|at| at.map(|at| as_text(&row["cells"][at])).unwrap_or_default()));
    let lines = Vec::from_iter([Vec::from(titles.map(String::from))].into_iter().chain(rows.iter().map(line)));
    aligned(&lines, &mut Vec::new()).lines().fold("Events:\n".to_owned(), |text, line| text + "  " + line + "\n")
}
