//! The members as a command reaches them: through the hub's cluster proxy, with the user's own rights.

pub mod kinds;

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::selector::is_dns_subdomain;
use flotilla_client::{Chunks, Client, escape};
use flotilla_search::{Form, Listing, Missing, Reach, SOURCE, Search, Source};
use futures::future::BoxFuture;
use serde_json::Value;
use tokio::sync::OnceCell;

use self::kinds::Kind;
use crate::membership::CLUSTERS;

/// Stands for the hub among clusters, as in karmadactl. No cluster's name has a capital.
pub const HUB: &str = "Karmada";

#[derive(Clone)]
pub struct Clusters {
    pub hub: Client,
    pub namespace: String,
    /// The hub's Clusters, read at most once.
    list: Arc<OnceCell<Result<Value, ApiError>>>,
}

impl Clusters {
    pub fn new(hub: Client, namespace: Option<&str>) -> Result<Self> {
        let namespace = namespace.filter(|name| !name.is_empty()).unwrap_or(hub.default_namespace()).to_owned();
        ensure!(is_dns_subdomain(&namespace), "{namespace:?} is not the name of a namespace");
        Ok(Self { hub, namespace, list: Arc::default() })
    }

    /// The names of the members: those in `wanted`, or else all.
    pub async fn names(&self, wanted: &[String]) -> Result<Vec<String>> {
        let mut names = wanted.to_vec();
        names.sort();
        names.dedup();
        let list = match self.list.get_or_init(|| self.hub.get(CLUSTERS)).await {
            // The right to one cluster's proxy is enough for someone who knows its name.
            Err(error) if error.code == 403 && !names.is_empty() => return Ok(names),
            Err(error) if error.code == 403 => bail!("{error}: name the clusters to ask"),
            Err(error) => bail!("cannot list the clusters: {error}"),
            Ok(list) => list,
        };
        let known = Vec::from_iter(list.items(&["items"]).iter().map(|cluster| cluster.name().to_owned()));
        ensure!(!known.is_empty(), "the hub has no clusters: add one with `flotilla join`");
        if let Some(unknown) = names.iter().find(|name| !known.contains(name)) {
            bail!("there is no cluster {unknown:?}: choose among {}", known.join(", "));
        }
        Ok(if names.is_empty() { known } else { names })
    }

    /// A search with no selectors. `name` may be empty.
    pub fn search(&self, kind: &Kind, name: &str, form: Form) -> Search {
        Search {
            reach: Arc::new(self.clone()),
            api_version: kind.api_version.clone(),
            kind: kind.kind.clone(),
            plural: kind.plural.clone(),
            name: name.into(),
            labels: String::new(),
            fields: String::new(),
            form,
        }
    }

    pub fn sources(&self, kind: &Kind, clusters: &[String]) -> Vec<Source> {
        let namespace = if kind.namespaced { &*self.namespace } else { "" };
        clusters.iter().map(|cluster| Source::new(cluster, namespace)).collect()
    }

    /// Every item that a search finds, and the clusters that it could not hear.
    pub async fn collect(&self, search: Search, sources: &[Source]) -> Result<(Vec<Value>, Listing), ApiError> {
        let mut listing = Listing::start(search, sources, usize::MAX).await.map_err(|error| ApiError {
            message: error.message.replace(&format!("cluster {HUB}:"), "the hub:"),
            ..error
        })?;
        let items = listing.rest().await;
        Ok((items, listing))
    }

    /// The object of this name in each cluster that has one, which is at least one, and the clusters that are missing.
    pub async fn find(&self, kind: &Kind, name: &str, clusters: &[String]) -> Result<(Vec<Value>, Vec<Missing>)> {
        let (found, listing) =
            self.collect(self.search(kind, name, Form::Object), &self.sources(kind, clusters)).await?;
        if found.is_empty() {
            let partial = listing.missing.iter().map(|missing| format!("; the answer is partial, without {missing}"));
            bail!("{}{}", self.not_found(kind, name), String::from_iter(partial));
        }
        Ok((found, listing.missing))
    }

    pub fn not_found(&self, kind: &Kind, name: &str) -> String {
        let place = if kind.namespaced { format!(" in the namespace {}", self.namespace) } else { String::new() };
        format!("{} {name:?} not found{place}", kind.plural)
    }
}

impl Reach for Clusters {
    fn get<'a>(&'a self, cluster: &'a str, path: &'a str, accept: &'a str) -> BoxFuture<'a, Result<Chunks, ApiError>> {
        Box::pin(async move {
            let reply = self.hub.chunks(&proxied(cluster, path), accept).await;
            // The hub's 404 for a cluster must not read as the member's for an object.
            reply.map_err(|error| match cluster != HUB && error.details["group"] == "cluster.karmada.io" {
                true if error.is_not_found() => ApiError::bad_request(error),
                _ => error,
            })
        })
    }
}

/// The hub's path for a path of a member.
pub fn proxied(cluster: &str, path: &str) -> String {
    if cluster == HUB { path.into() } else { format!("{CLUSTERS}/{}/proxy{path}", escape(cluster)) }
}

pub fn cluster_of(object: &Value) -> &str {
    object.annotation(SOURCE).unwrap_or_default()
}
