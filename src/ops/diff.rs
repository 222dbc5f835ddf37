//! What the hub has sent to each member against what the member holds, field by field.
//!
//! It reads members through the hub's proxy, or else as a namespace's own user may. It compares as the agents do, and shows no Secret's values.

use std::fmt;

use anyhow::{Context, Result, ensure};
use flotilla_agent::{Difference, differences};
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::{ObjectReference, ResourceBinding, TEMPLATE_DIGEST};
use flotilla_api::karmada::cluster::Cluster;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::work::Work;
use flotilla_api::well_known::{CRDS, INTERPRETER_CUSTOMIZATIONS};
use flotilla_client::{Client, collection_path, escape, object_path};
use flotilla_interpreter::Interpreter;
use flotilla_plan::bind;
use futures::StreamExt;
use serde::Serialize;
use serde_json::Value;

use super::forecast::bindings::Bindings;
use super::forecast::{as_cached, copies, surroundings};
use super::membership::CLUSTERS;
use crate::explain::why_stale;
use crate::text::{printable, title};

const READS_AT_ONCE: usize = 16;

#[derive(Serialize)]
struct Comparison {
    kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    namespace: String,
    name: String,
    cluster: String,
    #[serde(flatten)]
    finding: Finding,
}

#[derive(Serialize)]
#[serde(tag = "result")]
enum Finding {
    Same,
    Differs {
        differences: Vec<Difference>,
        /// Why what the hub sent is not what the template now says.
        #[serde(skip_serializing_if = "Option::is_none")]
        stale: Option<String>,
    },
    Missing,
    Unknown {
        error: String,
    },
}

#[derive(Serialize)]
pub struct Report(Vec<Comparison>);

/// Compares the copies of `bindings`: in the clusters that are `asked` for, or else in all.
pub async fn of_bindings(hub: &mut Bindings, bindings: &[ResourceBinding], asked: &[String]) -> Result<Report> {
    let mut copies = Vec::new();
    for binding in bindings {
        let path = hub.path_of(&binding.spec.resource).await?;
        let mut clusters = binding.spec.targets();
        clusters.extend(binding.status.aggregated_status.iter().map(|item| item.cluster_name.as_str()));
        clusters.retain(|cluster| asked.is_empty() || asked.iter().any(|asked| asked == cluster));
        let unsent = why_unsent(&hub.client, binding, &path).await;
        let stale = |cluster| unsent.clone().or_else(|| why_stale(binding, cluster));
        copies.extend(clusters.into_iter().map(|cluster| (binding, path.clone(), stale(cluster), cluster)));
    }
    for asked in asked {
        let has_any = copies.iter().any(|(.., cluster)| cluster == asked);
        ensure!(has_any, "none of it is sent to a cluster named {asked:?}: see `kubectl get clusters`");
    }
    let (client, interpreter) = (&hub.client, &interpreter(&hub.client, &hub.namespace).await?);
    let compared = futures::stream::iter(copies).map(|(binding, path, stale, cluster)| async move {
        let found = compare(client, interpreter, binding, &path, cluster).await.map(|found| match found {
            Finding::Same if stale.is_some() => Finding::Differs { differences: Vec::new(), stale },
            Finding::Differs { differences, .. } => Finding::Differs { differences, stale },
            other => other,
        });
        let ObjectReference { kind, namespace, name, .. } = binding.spec.resource.clone();
        let finding = found.unwrap_or_else(|error| Finding::Unknown { error: format!("{error:#}") });
        Comparison { kind, namespace, name, cluster: cluster.into(), finding }
    });
    Ok(Report(compared.buffered(READS_AT_ONCE).collect().await))
}

/// The edits of a template that has lost its policy go nowhere.
async fn why_unsent(hub: &Client, binding: &ResourceBinding, path: &str) -> Option<String> {
    let sent = binding.metadata.annotations.get(TEMPLATE_DIGEST).filter(|_| binding.is_orphan())?;
    let template = hub.find(path).await.ok()??;
    (bind::content_digest(&template) != *sent).then(|| "the template has changed since it lost its policy".into())
}

/// Compares each of a cluster's Works that is to stay, also those that no binding made.
pub async fn of_works(hub: &Client, cluster: &Cluster, works: &[Work]) -> Result<Report> {
    let (interpreter, name) = (&interpreter(hub, hub.default_namespace()).await?, &cluster.metadata.name);
    let staying = works.iter().filter(|work| work.metadata.deletion_timestamp.is_none() && work.kept().is_none());
    let staying = staying.filter(|work| !work.is_a_question());
    let compared =
        futures::stream::iter(staying.flat_map(|work| &work.spec.workload.manifests)).map(async |manifest| {
            let (api_version, object) = (manifest.text(&["apiVersion"]), Identity::of_manifest(manifest));
            let served = cluster.status.api_enablements.iter().filter(|api| api.group_version == api_version);
            let found = async {
                let Some(resource) = served.flat_map(|api| &api.resources).find(|it| it.kind == object.kind) else {
                    return Ok(Finding::Missing);
                };
                let path = object_path(api_version, &resource.name, object.namespace, object.name);
                find(interpreter, manifest, hub.find(&format!("{CLUSTERS}/{}/proxy{path}", escape(name))).await).await
            };
            let finding = found.await.unwrap_or_else(|error| Finding::Unknown { error: format!("{error:#}") });
            let (kind, namespace) = (object.kind.into(), object.namespace.into());
            Comparison { kind, namespace, name: object.name.into(), cluster: name.clone(), finding }
        });
    Ok(Report(compared.buffered(READS_AT_ONCE).collect().await))
}

impl Report {
    /// An error unless every copy was compared and matches.
    pub fn verdict(&self) -> Result<()> {
        let count = |is_it: fn(&Finding) -> bool| self.0.iter().filter(|one| is_it(&one.finding)).count();
        let differing = count(|finding| matches!(finding, Finding::Differs { .. } | Finding::Missing));
        let (unknown, all) = (count(|finding| matches!(finding, Finding::Unknown { .. })), self.0.len());
        ensure!(unknown == 0, "{unknown} of {all} copies could not be compared, and {differing} differ");
        ensure!(differing == 0, "{differing} of {all} copies differ");
        Ok(())
    }

    pub fn is_complete(&self) -> bool {
        !self.0.iter().any(|one| matches!(one.finding, Finding::Unknown { .. }))
    }
}

/// With the hub's scripts and CRDs, since they say which fields a member owns. A caller who may not read them sees
/// those fields too.
async fn interpreter(hub: &Client, namespace: &str) -> Result<Interpreter> {
    let interpreter = Interpreter::default();
    for (collection, api_version, plural) in [
        (CRDS, "apiextensions.k8s.io/v1", "customresourcedefinitions"),
        (INTERPRETER_CUSTOMIZATIONS, "config.karmada.io/v1alpha1", "resourceinterpretercustomizations"),
    ] {
        let mut list = hub.get(&collection_path(api_version, plural, "")).await;
        if list.as_ref().is_err_and(|error| error.code == 403) {
            list = hub.get(&surroundings(namespace, &collection)).await;
        }
        let list = match list {
            Err(error) if error.code == 403 => continue,
            list => list.with_context(|| format!("cannot list {collection}"))?,
        };
        for item in list.items(&["items"]) {
            let key = collection.key("", item.name());
            interpreter.learn(&key, Some(&as_cached(&key, item)?));
        }
    }
    Ok(interpreter)
}

async fn compare(
    hub: &Client,
    interpreter: &Interpreter,
    binding: &ResourceBinding,
    path: &str,
    cluster: &str,
) -> Result<Finding> {
    let (work, copy) = (copies::work_path(binding, cluster), format!("{CLUSTERS}/{}/proxy{path}", escape(cluster)));
    let (work, live) = futures::join!(hub.find(&work), hub.find(&copy));
    if [&work, &live].iter().any(|read| read.as_ref().is_err_and(|error| error.code == 403)) {
        let both = hub.find(&format!("{}&live=true", copies::view_path(binding, cluster))).await;
        let mut both = both.context("cannot read its copy")?.context("the hub has not sent it yet")?;
        let live = both.unset(&["live"]).filter(|live| !live.is_null());
        return find(interpreter, &both["manifest"], Ok(live)).await;
    }
    let work = work.context("cannot read its Work")?.unwrap_or_default();
    let manifest = work.items(&["spec", "workload", "manifests"]).first().context("the hub has not sent it yet")?;
    find(interpreter, manifest, live).await
}

async fn find(interpreter: &Interpreter, manifest: &Value, live: Result<Option<Value>, ApiError>) -> Result<Finding> {
    let Some(live) = live.context("cannot read the member")? else { return Ok(Finding::Missing) };
    let differences = differences(interpreter, manifest, &live).await?;
    Ok(if differences.is_empty() { Finding::Same } else { Finding::Differs { differences, stale: None } })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // As JSON, so that no value can pass for a line of ours or steer the terminal.
        let shown = |value: &Value| if value.is_null() { "(not set)".into() } else { value.to_string() };
        for Comparison { kind, namespace, name, cluster, finding } in &self.0 {
            let it = format!("{} in {cluster}", title(kind, namespace, name));
            match finding {
                Finding::Same => {}
                Finding::Missing => writeln!(f, "{it}: missing")?,
                Finding::Unknown { error } => writeln!(f, "{it}: {error}")?,
                Finding::Differs { differences, stale } => {
                    writeln!(
                        f,
                        "{it}:{}",
                        stale.as_ref().map(|why| format!(" stale: {}", printable(why))).unwrap_or_default()
                    )?;
                    for Difference { path, hub, member } in differences {
                        writeln!(f, "  {path}\n    hub:    {}\n    member: {}", shown(hub), shown(member))?;
                    }
                }
            }
        }
        match self.0.len() {
            0 => writeln!(f, "Nothing here is propagated."),
            all if self.0.iter().all(|one| matches!(one.finding, Finding::Same)) => {
                writeln!(f, "{all} of {all} copies match.")
            }
            _ => Ok(()),
        }
    }
}
