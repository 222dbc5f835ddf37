//! `flotilla demo`: a hub and two throwaway members in this process, on loopback, with an example spread over them.

use std::io::{self, Write};
use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result};
use flotilla_api::codec;
use flotilla_api::json::Json;
use flotilla_api::resource::{Catalog, Origin};
use flotilla_api::well_known::ACCOUNT_NAMESPACE;
use flotilla_client::{Client, object_path};
use flotilla_ops::membership::{Placed, poll};
use flotilla_ops::text::{export_line, quoted, table};
use flotilla_server::{Config, Server};
use serde_json::Value;

use super::hub::HubFlags;
use super::member::MemberFlags;
use super::{dashboard, join, termination};

const EXAMPLE: &str = include_str!("../../examples/shop.yaml");
const MEMBERS: [&str; 2] = ["east", "west"];
const ARRIVAL_WAIT: Duration = Duration::from_secs(30);

/// Try flotilla: start a hub and two throwaway members, and spread an example over them
#[derive(clap::Args)]
#[command(after_help = "Example:\n  flotilla demo")]
pub struct Args {}

pub async fn run(Args {}: Args) -> Result<()> {
    let mut stop = pin!(termination()?);
    let dir =
        tempfile::Builder::new().prefix("flotilla-demo-").tempdir().context("cannot make a temporary directory")?;
    let start = |name| Server::start(Config::local(dir.path().join(name)));
    let (hub, east, west) = futures::try_join!(start("hub"), start(MEMBERS[0]), start(MEMBERS[1]))?;
    let shown = tokio::select! {
        shown = show(hub.kubeconfig_path(), [east.kubeconfig_path(), west.kubeconfig_path()]) => Some(shown),
        () = &mut stop => None,
    };
    let outcome = match shown {
        Some(Ok(dashboard)) => tokio::select! {
            outcome = hub.run_until(stop) => outcome,
            () = dashboard => Ok(()),
        },
        other => {
            hub.shutdown().await;
            other.transpose().map(drop)
        }
    };
    futures::join!(east.shutdown(), west.shutdown());
    outcome
}

/// Returns what serves the dashboard.
async fn show(hub_file: &Path, member_files: [&Path; 2]) -> Result<impl Future<Output = ()> + use<>> {
    let (hub_flags, mut members) = (HubFlags::file(hub_file.into()), Vec::new());
    for (name, file) in MEMBERS.into_iter().zip(member_files) {
        let member = MemberFlags {
            cluster_kubeconfig: Some(file.into()),
            cluster_context: None,
            cluster_namespace: ACCOUNT_NAMESPACE.into(),
        };
        members.push(member.connect().await?.client);
        join::join(&join::Args {
            name: name.into(),
            member,
            place: Default::default(),
            dry_run: false,
            hub: hub_flags.clone(),
        })
        .await?;
    }
    let (hub, catalog, mut templates) = (hub_flags.connect().await?, Catalog::built_in(), Vec::new());
    for object in codec::yaml_documents(EXAMPLE.as_bytes())? {
        let resource = catalog
            .by_kind(object.text(&["apiVersion"]), object.text(&["kind"]))
            .context("the example has an unknown kind")?;
        let placed = Placed {
            path: object_path(&resource.api_version, &resource.plural, object.namespace(), object.name()),
            object,
        };
        placed.apply(&hub).await?;
        templates.extend((resource.origin == Origin::Kubernetes).then_some(placed));
    }

    let mut rows = Vec::new();
    for Placed { path, object } in &templates {
        let name = format!("{}/{}", object.text(&["kind"]).to_lowercase(), object.name());
        let [on_hub, east, west] = [&hub, &members[0], &members[1]].map(|server| describe(server, path));
        rows.push([name, on_hub.await?, east.await?, west.await?]);
    }
    let table = table(["OBJECT", "HUB", "EAST", "WEST"], rows);
    let (export, east) = (export_line(hub_file), quoted(member_files[0]));
    let (link, dashboard) = dashboard::start(&hub_flags, String::new(), 0).await?;
    write!(
        io::stdout(),
        "\
A hub and two members, east and west, are up on loopback. The members are flotilla's own API server: they hold what
they are sent, but no pods run, so nothing becomes ready.

The example (examples/shop.yaml) was applied to the hub. Each server now has:

{table}
Watch it in the dashboard. This link works once:

  {link}

In another terminal:

  {export}
  kubectl get clusters
  kubectl -n shop scale deployment web --replicas 9
  kubectl -n shop get deployments --kubeconfig {east}

Press Ctrl-C to stop. Nothing is kept.
"
    )?;
    Ok(dashboard)
}

/// What a server holds at `path`, once it has arrived.
async fn describe(server: &Client, path: &str) -> Result<String> {
    let found: Value = poll(ARRIVAL_WAIT, async || Ok(server.find(path).await?))
        .await?
        .with_context(|| format!("{path} did not arrive"))?;
    Ok(found["spec"]["replicas"].as_i64().map_or("yes".into(), |replicas| format!("{replicas} replicas")))
}
