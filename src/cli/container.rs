//! Finds the container that `logs` or `exec` means. It never guesses between clusters.

use std::io::{self, Write};

use anyhow::{Context, Result, bail, ensure};
use flotilla_api::json::Json;
use flotilla_api::selector;
use flotilla_client::{Client, escape, object_path};
use flotilla_ops::members::{Clusters, cluster_of, kinds, proxied};
use flotilla_ops::naming::selections;
use flotilla_search::{Form, Search, Source};
use serde_json::Value;

use super::clusters::{self, Place};
use super::hub::HubFlags;

const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";

#[derive(clap::Args)]
pub struct Container {
    /// A pod, or a workload or Service as TYPE/NAME, of which one pod is taken
    #[arg(value_name = "POD")]
    target: String,

    /// The container [default: the pod's default, or its first]
    #[arg(short, long, value_name = "NAME")]
    container: Option<String>,

    #[command(flatten)]
    place: Place,
}

impl Container {
    /// The hub, and its path for a subresource of the pod. The query names the container, and can be added to.
    pub async fn locate(&self, hub: &HubFlags, subresource: &str) -> Result<(Client, String)> {
        let words = [if self.target.contains('/') { self.target.clone() } else { format!("pod/{}", self.target) }];
        let (word, name) = selections(&words)?[0];
        let clusters = Clusters::new(hub.connect().await?, self.place.namespace.as_deref())?;
        let wanted = self.place.cluster.as_slice();
        let kind = kinds::resolve(&clusters, word, wanted).await?.remove(0);
        let (found, missing) = clusters.find(&kind, name, &clusters.names(wanted).await?).await?;
        let [object] = &found[..] else {
            let names = Vec::from_iter(found.iter().map(cluster_of)).join(", ");
            bail!("{} is in the clusters {names}: choose one with --cluster", self.target);
        };
        let cluster = cluster_of(object);
        clusters::report(&missing);
        ensure!(
            missing.iter().all(|missing| missing.code == 403),
            "{} is in {cluster}, but may be in a cluster that did not answer too: choose with --cluster",
            self.target
        );
        let pod = if kind.label() == "pod" { object.clone() } else { self.pod_of(&clusters, object).await? };
        let containers = pod.items(&["spec", "containers"]);
        let first = containers.first().map_or("", |container| container.text(&["name"]));
        let container = self.container.as_deref().or(pod.annotation(DEFAULT_CONTAINER)).unwrap_or(first);
        if pod.name() != name || self.container.is_none() && containers.len() > 1 {
            writeln!(io::stderr(), "Using container {container:?} of pod {:?} in {cluster}", pod.name()).ok();
        }
        let path = object_path("v1", "pods", pod.namespace(), pod.name());
        Ok((clusters.hub, proxied(cluster, &format!("{path}/{subresource}?container={}", escape(container)))))
    }

    /// The best of the pods that an object selects: one that stays, runs and is ready.
    async fn pod_of(&self, clusters: &Clusters, owner: &Value) -> Result<Value> {
        let labels = selector::to_text(&owner["spec"]["selector"]);
        ensure!(!labels.is_empty(), "{} selects no pods: name a pod, a workload or a Service", self.target);
        let kind = kinds::resolve(clusters, "pods", &[]).await?.remove(0);
        let search = Search { labels, ..clusters.search(&kind, "", Form::Object) };
        let (pods, _) = clusters.collect(search, &[Source::new(cluster_of(owner), owner.namespace())]).await?;
        let best = pods.into_iter().min_by_key(|pod| {
            let is_ready = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
            (
                pod["metadata"]["deletionTimestamp"].is_string(),
                pod["status"]["phase"] != "Running",
                !pod.items(&["status", "conditions"]).iter().any(is_ready),
            )
        });
        best.with_context(|| format!("{} has no pods in {}", self.target, cluster_of(owner)))
    }
}
