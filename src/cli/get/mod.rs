//! `flotilla get`: kubectl's `get`, asked of every member at once. It needs no ResourceRegistry.

mod format;
mod orphans;
pub mod print;
mod unclaimed;

use std::io::{self, Write};

use anyhow::{Result, bail, ensure};
use flotilla_api::json_path::JpQuery;
use flotilla_ops::members::kinds::{self, Kind};
use flotilla_ops::members::{Clusters, HUB};
use flotilla_ops::naming::selections;
use flotilla_ops::text::printable;
use flotilla_search::{Missing, Position, Search, Update, Watch};

use self::format::Output;
use self::print::Printer;
use super::clusters::{self};
use super::hub::HubFlags;

/// List objects across the member clusters
#[derive(clap::Args)]
#[command(after_help = "\
The control plane's own kinds, such as clusters and policies, are read from the hub. If a member does not answer, the
rest is printed, and the exit code is 1.

Examples:
  flotilla get pods -A
  flotilla get deploy,svc -n shop --clusters east,west -o wide
  flotilla get deployment/web -n shop -o yaml
  flotilla get clusters
  flotilla get orphans -A    # bindings whose policy is gone
  flotilla get unclaimed -A  # templates that no policy claims, and selectors that match nothing")]
pub struct Args {
    /// TYPE[,TYPE...] [NAME...], or TYPE/NAME...
    #[arg(required = true, value_name = "WHAT")]
    words: Vec<String>,

    /// The members to ask [default: all]
    #[arg(long, short = 'C', alias = "cluster", value_name = "NAME,...", value_delimiter = ',')]
    clusters: Vec<String>,

    /// Whom to ask [default: karmada for the control plane's own kinds, else members]
    #[arg(long, short = 's', value_name = "SCOPE")]
    operation_scope: Option<Scope>,

    /// The namespace [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,

    /// Look in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    /// Only objects with these labels, such as app=web
    #[arg(short = 'l', long, alias = "labels", value_name = "SELECTOR")]
    selector: Option<String>,

    /// Only objects with these fields, such as status.phase=Running
    #[arg(long, value_name = "SELECTOR")]
    field_selector: Option<String>,

    /// json, yaml, wide, name, jsonpath=TEMPLATE or custom-columns=HEADER:.path,... [default: a table]
    #[arg(short, long, value_name = "FORMAT", value_parser = format::output)]
    output: Option<Output>,

    /// Sort by this field, such as .metadata.creationTimestamp
    #[arg(long, value_name = "PATH", value_parser = format::path, conflicts_with = "watch")]
    sort_by: Option<JpQuery>,

    /// Add a column for each of these labels to the table
    #[arg(short = 'L', long, value_name = "KEY,...", value_delimiter = ',')]
    label_columns: Vec<String>,

    /// Leave out the table's first line
    #[arg(long)]
    no_headers: bool,

    /// Add a column of labels to the table
    #[arg(long)]
    show_labels: bool,

    /// Go on, and print each change
    #[arg(short, long)]
    watch: bool,

    #[command(flatten)]
    hub: HubFlags,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Scope {
    /// The hub
    Karmada,
    /// The member clusters
    Members,
    /// Both
    All,
}

pub async fn run(args: Args) -> Result<()> {
    if orphans::is_asked_for(&args) {
        return orphans::run(args).await;
    }
    if args.words[0] == "unclaimed" {
        return unclaimed::run(args).await;
    }
    let selections = selections(&args.words)?;
    let by_name = selections.iter().any(|(_, name)| !name.is_empty());
    ensure!(
        !by_name || args.selector.is_none() && args.field_selector.is_none(),
        "give a name or a selector, not both"
    );
    let is_table = matches!(args.output, None | Some(Output::Wide));
    ensure!(is_table || !args.show_labels, "--show-labels is for tables: leave it out, or use -o wide");
    ensure!(is_table || args.label_columns.is_empty(), "-L is for tables: leave it out, or use -o wide");
    let mut clusters = Clusters::new(args.hub.connect().await?, args.namespace.as_deref())?;
    if args.all_namespaces {
        clusters.namespace.clear();
    }
    // Each kind once, with the names asked of it.
    let mut asked = Vec::<(Kind, Vec<&str>)>::new();
    for (word, name) in selections {
        for kind in kinds::resolve(&clusters, word, &args.clusters).await? {
            ensure!(!(by_name && args.all_namespaces && kind.namespaced), "a name needs a namespace: use -n, not -A");
            // So that a mistake shows before anything is printed.
            args.places(&clusters, &kind).await?;
            match asked.iter_mut().find(|(known, _)| *known == kind) {
                Some((_, names)) => names.extend((!names.contains(&name)).then_some(name)),
                None => asked.push((kind, vec![name])),
            }
        }
    }
    let printer = Printer { kinds: asked.len() > 1, ..args.printer() };
    match &asked[..] {
        [(kind, names)] if args.watch && names.len() == 1 => watch(&args, &clusters, printer, kind, names[0]).await,
        _ if args.watch => bail!("--watch takes one type, and at most one name"),
        _ => list(&args, &clusters, printer, &asked).await,
    }
}

async fn list(args: &Args, clusters: &Clusters, mut printer: Printer, asked: &[(Kind, Vec<&str>)]) -> Result<()> {
    let (mut missing, mut absent, mut objects) = (Vec::<Missing>::new(), Vec::new(), Vec::new());
    let (mut refusal, mut is_empty) = (None, true);
    for (kind, names) in asked {
        let (places, mut rows, mut columns) = (args.places(clusters, kind).await?, Vec::new(), Vec::new());
        for name in names {
            // A dead member is waited for once, not once for each kind.
            let mut alive = places.clone();
            alive.retain(|place| !missing.iter().any(|one| one.cluster == *place && one.code >= 500));
            let search = args.search(clusters, kind, name, &printer);
            let (items, listing) = match clusters.collect(search, &clusters.sources(kind, &alive)).await {
                Ok(found) => found,
                Err(error) if error.code == 403 => {
                    refusal = Some(error);
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
            absent.extend((items.is_empty() && !name.is_empty()).then(|| clusters.not_found(kind, name)));
            missing.extend(listing.missing);
            if listing.columns != columns && !listing.columns.is_empty() {
                printer.print(kind, &places, &columns, &std::mem::take(&mut rows))?;
                columns = listing.columns;
            }
            is_empty &= items.is_empty();
            if printer.prints_objects() { &mut objects } else { &mut rows }.extend(items);
        }
        printer.print(kind, &places, &columns, &rows)?;
    }
    let is_single = matches!(asked, [(_, names)] if names.len() == 1 && !names[0].is_empty());
    printer.print_objects(objects, is_single)?;
    if is_empty && absent.is_empty() && refusal.is_none() && matches!(args.output, None | Some(Output::Wide)) {
        let is_narrow = !args.all_namespaces && asked.iter().any(|(kind, _)| kind.namespaced);
        let place = if is_narrow { format!(" in {} namespace", clusters.namespace) } else { String::new() };
        writeln!(io::stderr(), "No resources found{place}.").ok();
    }
    let mut faults = absent;
    faults.extend(refusal.map(|error| error.message));
    faults.extend(clusters::require_all(missing).err().map(|error| error.to_string()));
    ensure!(faults.is_empty(), "{}", faults.join("; "));
    Ok(())
}

async fn watch(args: &Args, clusters: &Clusters, mut printer: Printer, kind: &Kind, name: &str) -> Result<()> {
    let places = args.places(clusters, kind).await?;
    let note = |text: String| drop(writeln!(io::stderr(), "{}", printable(&text)));
    let partial = |missing: &Missing| note(format!("warning: the watch is partial, without {missing}"));
    loop {
        let search = args.search(clusters, kind, name, &printer);
        let mut watch = Watch::start(search, &clusters.sources(kind, &places), Position::default()).await?;
        watch.missing().iter().for_each(partial);
        // What exists at the start is printed together, so that its columns line up.
        let (mut items, mut is_synced) = (Vec::new(), false);
        let lost = loop {
            match watch.next().await {
                Ok(Update::Change { item, .. }) => items.push(item),
                Ok(Update::Synced) => is_synced = true,
                Ok(Update::Down(missing)) => partial(&missing),
                Ok(Update::Up(cluster)) => note(format!("cluster {cluster} answers again")),
                Ok(Update::Progress) => {}
                Err(error) => break error,
            }
            if is_synced {
                printer.print_changes(kind, &places, &watch.columns, std::mem::take(&mut items))?;
            }
        };
        // A member that has restarted no longer knows what happened meanwhile.
        note(format!("warning: some changes were missed, so everything is listed again: {lost}"));
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    }
}

impl Args {
    fn printer(&self) -> Printer {
        Printer {
            output: self.output.clone(),
            headers: !self.no_headers,
            labels: self.show_labels,
            label_columns: self.label_columns.clone(),
            sort_by: self.sort_by.clone(),
            namespaces: self.all_namespaces,
            ..Printer::default()
        }
    }

    /// Whether it has none of the flags that only the members' objects can obey.
    fn is_plain(&self) -> bool {
        let is_for_members = !self.clusters.is_empty() || self.operation_scope.is_some_and(|it| it != Scope::Karmada);
        let shapes_a_table = self.show_labels || !self.label_columns.is_empty() || self.sort_by.is_some();
        !is_for_members && !shapes_a_table && !self.watch && self.field_selector.is_none()
    }

    /// The clusters to ask for a kind, with [`HUB`] for the hub.
    async fn places(&self, clusters: &Clusters, kind: &Kind) -> Result<Vec<String>> {
        let usual = if kind.is_the_hubs { Scope::Karmada } else { Scope::Members };
        let scope = self.operation_scope.unwrap_or(usual);
        if scope == Scope::Karmada {
            ensure!(self.clusters.is_empty(), "{} are read from the hub: leave out --clusters", kind.plural);
            return Ok(vec![HUB.into()]);
        }
        let hub = (scope == Scope::All).then(|| HUB.to_owned());
        Ok(hub.into_iter().chain(clusters.names(&self.clusters).await?).collect())
    }

    fn search(&self, clusters: &Clusters, kind: &Kind, name: &str, printer: &Printer) -> Search {
        let [labels, fields] = [&self.selector, &self.field_selector].map(|text| text.clone().unwrap_or_default());
        Search { labels, fields, ..clusters.search(kind, name, printer.form()) }
    }
}
