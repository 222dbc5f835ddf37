//! What `explain` and `plan` share: a read-only view of the hub, on which they run the binder's and the scheduler's
//! own functions.

pub mod bindings;
pub mod claims;
pub mod copies;
pub mod removals;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use flotilla_api::error::ApiError;
use flotilla_api::extension::crd::Definition;
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::ResourceBinding;
use flotilla_api::karmada::cluster::Cluster;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::policy::PropagationPolicy;
use flotilla_api::karmada::service::MultiClusterService;
use flotilla_api::key::{Collection, ObjectKey};
use flotilla_api::object::Object;
use flotilla_api::resource::{Catalog, Resource};
use flotilla_api::tenancy::{self, Tenancy};
use flotilla_api::well_known::{
    BINDINGS, CLUSTER_BINDINGS, CLUSTER_LABEL, CLUSTER_POLICIES, CLUSTERS, CRDS, MULTI_CLUSTER_SERVICES, PODS,
    POLICIES, TENANTS, VIEW_API,
};
use flotilla_client::{Client, Config, collection_path, escape, object_path};
use flotilla_scheduler::Fleet;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};

const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

#[derive(Clone, Copy, PartialEq)]
pub enum Schemas {
    With,
    Without,
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: Value,
    #[serde(borrow)]
    items: Vec<&'a RawValue>,
}

pub struct Hub {
    pub client: Client,
    pub catalog: Catalog,
    pub fleet: Fleet,
    pub namespace: String,
    pub policies: BTreeMap<ObjectKey, PropagationPolicy>,
    /// By the key of their template.
    pub bindings: BTreeMap<ObjectKey, ResourceBinding>,
    /// Whether what is cluster-scoped is read as the namespace's surroundings, for want of the right to list it.
    pub is_confined: bool,
    /// Those whose policies and bindings have been read. The empty one stands for the cluster scope.
    namespaces: BTreeSet<String>,
}

impl Hub {
    pub async fn connect(config: Config, namespace: Option<&str>) -> Result<Self> {
        let server = config.cluster_url.clone();
        let client = Client::new(config)?;
        let namespace = namespace.unwrap_or(client.default_namespace()).into();
        let mut hub = Self::new(client, namespace);
        let mut clusters = hub.list_stored::<Cluster>(&CLUSTERS, "").await;
        if clusters.as_ref().is_err_and(is_forbidden) {
            hub.is_confined = true;
            clusters = hub.list_stored(&CLUSTERS, "").await;
        }
        let clusters = clusters.with_context(|| format!("cannot read the hub at {server}"))?;
        hub.fleet = clusters.into_iter().collect();
        hub.fleet.tenancy = tenancy(&hub.client, &hub.namespace).await?;
        hub.learn_custom_kinds(Schemas::Without).await?;
        hub.read_namespace("").await?;
        Ok(hub)
    }

    /// For a caller who may not even read a namespace's surroundings. Also returns whether it could read what is cluster-wide.
    pub async fn connect_as_far_as_allowed(config: Config, namespace: Option<&str>) -> Result<(Self, bool)> {
        match Self::connect(config.clone(), namespace).await {
            Err(error) if is_forbidden(&error) => {
                let client = Client::new(config)?;
                let namespace = namespace.unwrap_or(client.default_namespace()).into();
                Ok((Self::new(client, namespace), false))
            }
            hub => Ok((hub?, true)),
        }
    }

    /// One that has read nothing yet.
    pub fn new(client: Client, namespace: String) -> Self {
        let (fleet, policies, bindings, namespaces) = Default::default();
        Self {
            client,
            catalog: Catalog::built_in(),
            fleet,
            namespace,
            policies,
            bindings,
            namespaces,
            is_confined: false,
        }
    }

    /// A few definitions at a time, since one can take a megabyte.
    pub async fn learn_custom_kinds(&mut self, schemas: Schemas) -> Result<()> {
        let (mut rows, mut token) = (self.catalog.all().to_vec(), String::new());
        loop {
            let path = format!("{}?limit=10&continue={}", self.path(&CRDS, "")?, escape(&token));
            let page = self.client.download(&path).await.with_context(|| format!("cannot list {CRDS}"))?;
            let Page { metadata, items } = serde_json::from_slice(&page)?;
            for crd in items {
                rows.extend(self.defined_by(serde_json::from_str(crd.get())?, schemas)?);
            }
            token = metadata.text(&["continue"]).into();
            if token.is_empty() {
                self.catalog = Catalog::new(rows);
                return Ok(());
            }
        }
    }

    /// The same resource, with its schema.
    pub async fn in_full(&self, resource: &Arc<Resource>) -> Result<Arc<Resource>> {
        if resource.custom.is_none() {
            return Ok(resource.clone());
        }
        let crd = self.client.get(&format!("{DEFINITIONS}/{}", resource.collection)).await?;
        let same = self.defined_by(crd, Schemas::With)?.into_iter().find(|row| row.version == resource.version);
        same.with_context(|| format!("the hub no longer serves {}", resource.api_version))
    }

    fn defined_by(&self, mut crd: Value, schemas: Schemas) -> Result<Vec<Arc<Resource>>> {
        if schemas == Schemas::Without {
            crd.items_mut(&["spec", "versions"]).iter_mut().for_each(|version| version["schema"] = json!({}));
        }
        let definition = Definition::parse(&as_cached(&CRDS.key("", crd.name()), &crd)?, &self.catalog);
        Ok(definition.map(|definition| Arc::new(definition).resources()).unwrap_or_default())
    }

    /// Reads a namespace's policies and bindings, unless it has done so before.
    pub async fn read_namespace(&mut self, namespace: &str) -> Result<()> {
        if !self.namespaces.insert(namespace.into()) {
            return Ok(());
        }
        self.read_policies(namespace).await?;
        let bindings = if namespace.is_empty() { CLUSTER_BINDINGS } else { BINDINGS };
        for binding in self.list_stored::<ResourceBinding>(&bindings, namespace).await? {
            let template = Identity { namespace, ..Identity::of(&binding.spec.resource) }.key(&self.catalog);
            self.fleet.groups.note_binding(&binding);
            self.bindings.extend(template.map(|template| (template, binding)));
        }
        Ok(())
    }

    pub async fn read_policies(&mut self, namespace: &str) -> Result<()> {
        let policies = if namespace.is_empty() { CLUSTER_POLICIES } else { POLICIES };
        for policy in self.list_stored::<PropagationPolicy>(&policies, namespace).await? {
            self.policies.insert(policies.key(namespace, &policy.metadata.name), policy);
        }
        if namespace.is_empty() { Ok(()) } else { self.read_multi_cluster_services(namespace).await }
    }

    /// They claim Services as policies do. A role that was written for policies alone still gets its answer.
    async fn read_multi_cluster_services(&mut self, namespace: &str) -> Result<()> {
        let all = match self.list_stored::<MultiClusterService>(&MULTI_CLUSTER_SERVICES, namespace).await {
            Err(error) if is_forbidden(&error) => Vec::new(),
            all => all?,
        };
        for policy in all.iter().filter_map(MultiClusterService::policy) {
            self.policies.insert(MULTI_CLUSTER_SERVICES.key(namespace, &policy.metadata.name), policy);
        }
        Ok(())
    }

    /// An object in the version in which the hub stores it, which is the one that its binder sees.
    pub async fn find(&self, key: &ObjectKey) -> Result<Option<Value>> {
        let resource = self.resource(&key.collection)?;
        let path = object_path(&resource.api_version, &resource.plural, &key.namespace, &key.name);
        let found = self.client.find(&path).await.with_context(|| format!("cannot read {key}"))?;
        Ok(found.filter(|found| key.collection != PODS || found.label(CLUSTER_LABEL).is_none()))
    }

    /// The objects of a namespace, or of all if it is empty.
    pub async fn list_stored<T: DeserializeOwned>(&self, collection: &Collection, namespace: &str) -> Result<Vec<T>> {
        let resource = self.resource(collection)?;
        let path = self.path(collection, namespace)?;
        let mut list = self.client.get(&path).await.with_context(|| format!("cannot list {collection}"))?;
        let read = |item: &mut Value| {
            item.set(&["apiVersion"], &*resource.api_version);
            item.set(&["kind"], &*resource.kind);
            serde_json::from_value(item.take()).with_context(|| format!("one of the {collection} is malformed"))
        };
        list.items_mut(&["items"]).iter_mut().map(read).collect()
    }

    fn path(&self, collection: &Collection, namespace: &str) -> Result<String> {
        let resource = self.resource(collection)?;
        let path = collection_path(&resource.api_version, &resource.plural, namespace);
        Ok(if self.is_confined && !resource.namespaced {
            surroundings(&self.namespace, collection)
        } else if *collection == PODS {
            // The members' pods are no templates.
            format!("{path}?labelSelector=!{CLUSTER_LABEL}")
        } else {
            path
        })
    }

    pub fn resource(&self, collection: &Collection) -> Result<&Resource> {
        self.catalog
            .stored(collection)
            .map(|resource| &**resource)
            .with_context(|| format!("the hub does not serve {collection}"))
    }
}

/// Whoever may not list the Tenants gets what they mean to `namespace`, if even that.
pub async fn tenancy(hub: &Client, namespace: &str) -> Result<Tenancy> {
    let read = async |path: &str| match hub.get(path).await {
        Ok(list) => Ok(Some(list.items(&["items"]).to_vec())),
        Err(error) if [403, 404].contains(&error.code) => Ok(None),
        Err(error) => Err(error),
    };
    let (mut tenants, mut namespaces) =
        (read(&collection_path(tenancy::API_VERSION, "tenants", "")).await?, Some(Vec::new()));
    if tenants.as_ref().is_some_and(|all| !all.is_empty()) {
        namespaces = read("/api/v1/namespaces").await?;
    }
    if (tenants.is_none() || namespaces.is_none()) && !namespace.is_empty() {
        tenants = read(&surroundings(namespace, &TENANTS)).await?;
    }
    let mut tenancy = Tenancy::default();
    tenants.iter().flatten().for_each(|one| tenancy.set_tenant(one.name(), Deserialize::deserialize(one).ok()));
    for one in namespaces.iter().flatten() {
        tenancy.set_namespace(one.name(), Deserialize::deserialize(&one["metadata"]["labels"]).ok());
    }
    Ok(tenancy)
}

/// Where a namespace's user reads what a cluster-scoped collection means to it.
pub fn surroundings(namespace: &str, collection: &Collection) -> String {
    object_path(VIEW_API, "surroundings", namespace, collection.as_str())
}

pub fn is_forbidden(error: &anyhow::Error) -> bool {
    error.downcast_ref::<ApiError>().is_some_and(|error| error.code == 403)
}

/// So that a misspelt one does not pass for empty. Whoever may not look is not told.
pub async fn check_namespace(hub: &Client, name: &str) -> Result<()> {
    let is_missing = !name.is_empty() && matches!(hub.find(&object_path("v1", "namespaces", "", name)).await, Ok(None));
    ensure!(!is_missing, "the hub has no namespace {name:?}: see `kubectl get namespaces`");
    Ok(())
}

/// An object as the hub's cache would hold it.
pub fn as_cached(key: &ObjectKey, template: &Value) -> Result<Object> {
    let mut stored = template.clone();
    let revision = stored.unset(&["metadata", "resourceVersion"]).and_then(|version| version.as_str()?.parse().ok());
    Ok(Object::new(key.clone(), revision.unwrap_or_default(), &serde_json::to_vec(&stored)?)?)
}
