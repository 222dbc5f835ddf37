//! Where one request searches: the clusters that a ResourceRegistry selects, and that its caller may reach.

use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::karmada::cluster::Cluster;
use flotilla_api::key::Collection;
use flotilla_api::user::User;
use flotilla_api::well_known::{CLUSTERS, RESOURCE_REGISTRIES};
use flotilla_client::Chunks;
use flotilla_members::Members;
use flotilla_search::{self as search, Form, Reach, Search, Source, Wanted};
use flotilla_store::Cache;
use futures::future::BoxFuture;
use serde::de::DeserializeOwned;

use crate::ApiServer;
use crate::access::Rbac;
use crate::action::{Action, ResourceTarget};
use crate::pipeline::Request;

pub(super) struct Scope {
    cache: Cache,
    rbac: Arc<Rbac>,
    caller: Arc<Caller>,
    pub api_version: String,
    pub kind: String,
    plural: String,
    namespaced: bool,
    namespace: String,
}

struct Caller {
    members: Members,
    user: Arc<User>,
}

impl Scope {
    /// `None` if neither the hub nor any member serves the resource.
    pub fn of(server: &ApiServer, request: &Request, target: &ResourceTarget) -> Option<Self> {
        let ResourceTarget { group, version, resource: plural, .. } = target;
        let api_version = if group.is_empty() { version.clone() } else { format!("{group}/{version}") };
        let cache = server.registry.cache().clone();
        let (kind, namespaced) = match server.registry.catalog().by_plural(group, version, plural) {
            Some(resource) => (resource.kind.clone(), resource.namespaced),
            None => {
                let apis =
                    all::<Cluster>(&cache, &CLUSTERS).into_iter().flat_map(|it| it.status.api_enablements.to_vec());
                let mut served = apis.filter(|api| api.group_version == api_version).flat_map(|api| api.resources);
                // A member does not report the scope, and answers 404 where there is no such namespaced resource.
                (served.find(|resource| resource.name == *plural)?.kind, true)
            }
        };
        Some(Self {
            cache,
            rbac: server.access.rbac.clone(),
            caller: Arc::new(Caller { members: server.members.clone(), user: request.user.clone() }),
            api_version,
            kind,
            plural: plural.clone(),
            namespaced,
            namespace: if namespaced { target.namespace.clone() } else { String::new() },
        })
    }

    /// Whether a registry selects the kind, in whichever cluster.
    pub fn is_registered(&self) -> bool {
        self.sources(&[]).is_some()
    }

    fn sources(&self, clusters: &[Cluster]) -> Option<Vec<Source>> {
        let Self { api_version, kind, namespace, cache, .. } = self;
        let wanted = Wanted { api_version, kind, namespaced: self.namespaced, namespace };
        search::coverage(&all(cache, &RESOURCE_REGISTRIES), clusters, wanted)
    }

    /// The sources that the caller may ask, and a warning if the answer will show less than they might think.
    pub fn permitted(&self) -> Result<(Vec<Source>, Option<String>), ApiError> {
        let (user, sources) = (&self.caller.user, self.sources(&all(&self.cache, &CLUSTERS)).unwrap_or_default());
        if sources.is_empty() {
            let warning = format!("no ResourceRegistry selects these {}, so no cluster was asked", self.plural);
            return Ok((sources, Some(warning)));
        }
        let (permitted, withheld): (Vec<_>, Vec<_>) =
            sources.into_iter().partition(|source| self.rbac.allows(user, &proxying("get", &source.cluster)));
        // Their names stay out of it: the caller may not be allowed to list clusters either.
        let why = || format!("User {:?} cannot get resource \"clusters/proxy\"", user.username);
        if permitted.is_empty() {
            return Err(ApiError::forbidden(format!("{} for any cluster that is searched", why())));
        }
        let warning = (!withheld.is_empty()).then(|| format!("partial answer: {} for some of the clusters", why()));
        Ok((permitted, warning))
    }

    /// A search with no selectors. `name` may be empty.
    pub fn search(&self, form: Form, name: &str) -> Search {
        Search {
            reach: self.caller.clone(),
            api_version: self.api_version.clone(),
            kind: self.kind.clone(),
            plural: self.plural.clone(),
            name: name.into(),
            labels: String::new(),
            fields: String::new(),
            form,
        }
    }
}

impl Reach for Caller {
    fn get<'a>(&'a self, cluster: &'a str, path: &'a str, accept: &'a str) -> BoxFuture<'a, Result<Chunks, ApiError>> {
        Box::pin(async move { self.members.client_as(cluster, self.user.clone()).chunks(path, accept).await })
    }
}

/// The use of a cluster's proxy, as RBAC sees it.
pub(super) fn proxying(verb: &str, cluster: &str) -> Action {
    let target = ResourceTarget::new("cluster.karmada.io", "clusters/proxy").named(cluster);
    Action { verb: verb.to_owned().into(), ..Action::on("", target) }
}

fn all<T: DeserializeOwned>(cache: &Cache, collection: &Collection) -> Vec<T> {
    cache.snapshot(collection).range(None, None).filter_map(|object| object.parse().ok()).collect()
}
