//! `metrics.k8s.io` for the pods that are shown, which `kubectl top pods` reads. An APIService can take it over.

use std::collections::{BTreeSet, HashMap};

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::key::Collection;
use flotilla_api::well_known::BINDINGS;
use flotilla_search::{Form, Listing, Search};
use http::StatusCode;
use serde_json::{Value, json};

use super::list::{PAGE, next_page};
use super::selection::Selection;
use super::sent::Sent;
use super::{Found, Pods, as_shown, sources, warnings};
use crate::accept::Accepted;
use crate::action::ResourceTarget;
use crate::pipeline::Request;
use crate::resources;
use crate::response::{self, Response, no_such_method, no_such_path};

pub const GROUP: &str = "metrics.k8s.io";
pub const VERSION: &str = "v1beta1";
const API_VERSION: &str = "metrics.k8s.io/v1beta1";

/// Its APIResourceList.
pub fn resources() -> Value {
    let pods =
        json!({"name": "pods", "singularName": "", "namespaced": true, "kind": "PodMetrics", "verbs": ["get", "list"]});
    json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": API_VERSION, "resources": [pods]})
}

pub async fn serve(pods: &Pods, request: &Request, target: &ResourceTarget) -> Result<Response, ApiError> {
    if target.resource != "pods" || !target.subresource.is_empty() {
        return Err(ApiError { message: "the hub has the metrics of pods, and no nodes".into(), ..no_such_path() });
    }
    let (verb, encoding) = (&*request.action.verb, Accepted::negotiate(&request.head.headers, &[])?.encoding);
    if !["get", "list"].contains(&verb) {
        return Err(no_such_method());
    }
    let (mut items, notes) = match Selection::of(&resources::filter(&request.query)?, &target.name) {
        Some(selection) => pods.usage(&target.namespace, &selection).await,
        None => Default::default(),
    };
    let key = Collection::new("pods.metrics.k8s.io").key(&target.namespace, &target.name);
    let document = match verb {
        "get" => items.pop().ok_or_else(|| ApiError::not_found(&key))?,
        _ => json!({"apiVersion": API_VERSION, "kind": "PodMetricsList", "metadata": {}, "items": items}),
    };
    let mut response = response::document(StatusCode::OK, encoding, &document);
    response::warn(&mut response, &notes);
    Ok(response)
}

impl Pods {
    /// Also returns warnings.
    async fn usage(&self, namespace: &str, selection: &Selection) -> (Vec<Value>, Vec<String>) {
        let sent = Sent::new(&self.registry, self.registry.cache().snapshot(&BINDINGS));
        let (all, now) = (sources(&selection.among(sent.clusters(namespace)), namespace), Default::default());
        let mut listing = Listing::at(selection.narrow(self.pods("", Form::Metadata)), &all, PAGE, &now).await;
        let ours = self.all_ours(selection, &mut listing).await;
        let clusters = BTreeSet::from_iter(ours.iter().map(|(pod, _)| pod.cluster.clone()));

        let search = selection.narrow(self.search(API_VERSION, ("PodMetrics", "pods"), "", Form::Object));
        let search = Search { fields: String::new(), ..search };
        let mut measured = Listing::at(search, &sources(&clusters, namespace), PAGE, &now).await;
        let place = |it: &Found| (it.cluster.clone(), it.meta.namespace.clone(), it.meta.name.clone());
        let mut usage = HashMap::<_, _>::from_iter(ours.iter().map(|(pod, _)| (place(pod), None)));
        while let Some(page) = next_page(&mut measured).await {
            for found in page.into_iter().map(Found::new) {
                usage.entry(place(&found)).and_modify(|slot| *slot = Some(found.value));
            }
        }
        let items = ours.iter().filter_map(|(pod, template)| {
            let (mut item, shown) = (usage.remove(&place(pod))??, as_shown(&pod.meta, &pod.cluster, template));
            item.set(&["metadata", "name"], shown.name);
            item.set(&["metadata", "labels"], json!(shown.labels));
            Some(item)
        });
        let mut notes = [warnings(&listing.missing), warnings(&measured.missing)].concat();
        let has_answered = |cluster: &&String| {
            measured.position.clusters().any(|it| it == *cluster)
                || measured.missing.iter().any(|it| it.cluster == **cluster)
        };
        let unserved = clusters.iter().filter(|cluster| !has_answered(cluster));
        notes.extend(unserved.map(|cluster| format!("cluster {cluster} has no metrics: install metrics-server there")));
        (items.collect(), notes)
    }
}
