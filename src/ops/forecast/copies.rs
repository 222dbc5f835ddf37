//! Reads what a cluster was sent for a binding: from its Work, or else as the namespace's own user may.

use std::collections::BTreeMap;

use flotilla_api::error::ApiError;
use flotilla_api::karmada::binding::ResourceBinding;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::work::Work;
use flotilla_api::well_known::{VIEW_API, execution_namespace};
use flotilla_client::{Client, escape, object_path};
use futures::{StreamExt, TryStreamExt, stream};
use http::Request;
use http::header::ACCEPT;
use serde::Deserialize;

const AT_ONCE: usize = 8;
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

pub fn work_path(binding: &ResourceBinding, cluster: &str) -> String {
    let name = Identity::of(&binding.spec.resource).work_name();
    object_path("work.karmada.io/v1alpha1", "works", &execution_namespace(cluster), &name)
}

pub fn view_path(ResourceBinding { metadata, .. }: &ResourceBinding, cluster: &str) -> String {
    format!("{}?cluster={}", object_path(VIEW_API, "copies", &metadata.namespace, &metadata.name), escape(cluster))
}

/// What the hub has noted about a copy.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Notes {
    /// The names of the override policies that changed it.
    pub overrides: Vec<String>,
    /// If it is to leave, and has not.
    pub kept_because: Option<String>,
}

/// By cluster. It reads no manifest.
pub async fn notes(hub: &Client, binding: &ResourceBinding) -> Result<BTreeMap<String, Notes>, ApiError> {
    let clusters = binding.status.aggregated_status.iter().map(|item| &item.cluster_name);
    let reads = Vec::from_iter(clusters.map(|cluster| notes_in(hub, binding, cluster)));
    stream::iter(reads).buffered(AT_ONCE).try_collect().await
}

async fn notes_in(hub: &Client, binding: &ResourceBinding, cluster: &str) -> Result<(String, Notes), ApiError> {
    let notes = match hub.exchange(Request::get(work_path(binding, cluster)).header(ACCEPT, METADATA), Vec::new()).await
    {
        Err(error) if error.is_not_found() => Notes::default(),
        Err(error) if error.code == 403 => {
            let copy = hub.find(&view_path(binding, cluster)).await?.unwrap_or_default();
            Notes::deserialize(copy).unwrap_or_default()
        }
        reply => {
            let work: Work = serde_json::from_slice(reply?.body()).unwrap_or_default();
            let overrides = flotilla_plan::overrides::names_in(&work.metadata.annotations);
            Notes { overrides, kept_because: work.kept().map(|kept| kept.message) }
        }
    };
    Ok((cluster.into(), notes))
}
