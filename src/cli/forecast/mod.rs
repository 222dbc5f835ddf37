//! What `explain` and `plan` share: a read-only view of the hub, on which they run the binder's and the scheduler's
//! own functions.

pub mod bindings;
pub mod claims;
pub mod removals;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::hub::HubFlags;
use super::output::Format;
use crate::api::error::ApiError;
use crate::api::extension::crd::Definition;
use crate::api::json::Json;
use crate::api::karmada::binding::ResourceBinding;
use crate::api::karmada::cluster::Cluster;
use crate::api::karmada::identity::Identity;
use crate::api::karmada::policy::PropagationPolicy;
use crate::api::karmada::service::MultiClusterService;
use crate::api::key::{Collection, ObjectKey};
use crate::api::object::Object;
use crate::api::resource::{Catalog, Resource};
use crate::api::well_known::{
    BINDINGS, CLUSTER_BINDINGS, CLUSTER_POLICIES, CLUSTERS, CRDS, MULTI_CLUSTER_SERVICES, POLICIES,
};
use crate::client::{Client, collection_path, object_path};
use crate::scheduler::Fleet;

#[derive(clap::Args)]
pub struct Options {
    /// Namespace of what names none [default: the kubeconfig's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,

    /// How to print the answer
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,

    #[command(flatten)]
    hub: HubFlags,
}

impl Options {
    pub fn print(&self, report: &(impl Serialize + std::fmt::Display)) -> Result<()> {
        self.output.print(report)
    }
}

pub struct Hub {
    pub client: Client,
    pub catalog: Catalog,
    pub fleet: Fleet,
    pub namespace: String,
    pub policies: BTreeMap<ObjectKey, PropagationPolicy>,
    /// By the key of their template.
    pub bindings: BTreeMap<ObjectKey, ResourceBinding>,
    /// Those whose policies and bindings have been read. The empty one stands for the cluster scope.
    namespaces: BTreeSet<String>,
}

impl Hub {
    pub async fn connect(options: &Options) -> Result<Self> {
        let config = options.hub.config().await?;
        let server = config.cluster_url.clone();
        let client = Client::new(config)?;
        let namespace = options.namespace.clone().unwrap_or_else(|| client.default_namespace().into());
        let mut hub = Self::new(client, namespace);
        let clusters: Vec<Cluster> =
            hub.list_stored(&CLUSTERS, "").await.with_context(|| format!("cannot read the hub at {server}"))?;
        hub.fleet = clusters.into_iter().collect();
        hub.learn_custom_kinds().await?;
        hub.read_namespace("").await?;
        Ok(hub)
    }

    /// One that has read nothing yet.
    pub fn new(client: Client, namespace: String) -> Self {
        let (fleet, policies, bindings, namespaces) = Default::default();
        Self { client, catalog: Catalog::built_in(), fleet, namespace, policies, bindings, namespaces }
    }

    pub async fn learn_custom_kinds(&mut self) -> Result<()> {
        let mut rows = self.catalog.all().to_vec();
        for crd in self.list_stored::<Value>(&CRDS, "").await? {
            let definition = Definition::parse(&as_cached(&CRDS.key("", crd.name()), &crd)?, &self.catalog);
            rows.extend(definition.into_iter().flat_map(|definition| Arc::new(definition).resources()));
        }
        self.catalog = Catalog::new(rows);
        Ok(())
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
            Err(error) if error.downcast_ref::<ApiError>().is_some_and(|error| error.code == 403) => Vec::new(),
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
        self.client.find(&path).await.with_context(|| format!("cannot read {key}"))
    }

    /// The objects of a namespace, or of all if it is empty.
    pub async fn list_stored<T: DeserializeOwned>(&self, collection: &Collection, namespace: &str) -> Result<Vec<T>> {
        let resource = self.resource(collection)?;
        let path = collection_path(&resource.api_version, &resource.plural, namespace);
        let mut list = self.client.get(&path).await.with_context(|| format!("cannot list {collection}"))?;
        let read = |item: &mut Value| {
            item.set(&["apiVersion"], &*resource.api_version);
            item.set(&["kind"], &*resource.kind);
            serde_json::from_value(item.take()).with_context(|| format!("one of the {collection} is malformed"))
        };
        list.items_mut(&["items"]).iter_mut().map(read).collect()
    }

    pub fn resource(&self, collection: &Collection) -> Result<&Resource> {
        self.catalog
            .stored(collection)
            .map(|resource| &**resource)
            .with_context(|| format!("the hub does not serve {collection}"))
    }
}

/// An object as the hub's cache would hold it.
pub fn as_cached(key: &ObjectKey, template: &Value) -> Result<Object> {
    let mut stored = template.clone();
    let revision = stored.unset(&["metadata", "resourceVersion"]).and_then(|version| version.as_str()?.parse().ok());
    Ok(Object::new(key.clone(), revision.unwrap_or_default(), &serde_json::to_vec(&stored)?)?)
}
