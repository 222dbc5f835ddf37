//! Finds bindings by the objects that a user names. It needs no right beyond reading that namespace's bindings.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::{ObjectReference, ResourceBinding};
use flotilla_api::resource::group_and_version;
use flotilla_client::{Client, collection_path, object_path};
use serde_json::Value;

use crate::naming;
use crate::text::title;

const API_VERSION: &str = "work.karmada.io/v1alpha2";

pub struct Bindings {
    pub client: Client,
    pub namespace: String,
    /// What discovery lists, by API version.
    discovered: HashMap<String, Value>,
}

impl Bindings {
    pub fn new(client: Client, namespace: Option<&str>) -> Self {
        let namespace = namespace.unwrap_or(client.default_namespace()).into();
        Self { client, namespace, discovered: HashMap::new() }
    }

    /// Those of the namespace, or else all that there are.
    pub async fn all(&self, everywhere: bool) -> Result<Vec<ResourceBinding>> {
        let namespace = if everywhere { "" } else { &self.namespace };
        let mut all = self.list("resourcebindings", namespace).await.context("cannot list the bindings")?;
        if all.is_empty() {
            super::check_namespace(&self.client, namespace).await?;
        }
        if everywhere {
            all.extend(self.list("clusterresourcebindings", "").await.context("cannot list the cluster's bindings")?);
        }
        Ok(all)
    }

    /// `words` are `KIND/NAME...` or `KIND NAME...`, as kubectl takes them.
    pub async fn named(&mut self, words: &[String]) -> Result<Vec<ResourceBinding>> {
        let objects = naming::selections(words)?;
        ensure!(objects.iter().all(|(_, name)| !name.is_empty()), "name each object, as in deployment/web");
        let mut candidates = self.all(false).await?;
        match self.list("clusterresourcebindings", "").await {
            Err(error) if error.code == 403 => {}
            listed => candidates.extend(listed.context("cannot list the cluster's bindings")?),
        }
        let mut found = Vec::new();
        'objects: for (kind, name) in objects {
            for binding in candidates.iter().filter(|binding| binding.spec.resource.name == name) {
                if self.is_called(&binding.spec.resource, kind).await? {
                    found.push(binding.clone());
                    continue 'objects;
                }
            }
            bail!(
                "no {kind}/{name} is propagated from the namespace {}: check the name and -n, or see `flotilla explain`",
                self.namespace
            );
        }
        Ok(found)
    }

    pub async fn reread(&self, binding: &ResourceBinding) -> Result<ResourceBinding> {
        let read = self.client.get(&path(binding)).await;
        Ok(serde_json::from_value(read.with_context(|| format!("cannot read the binding of {}", subject(binding)))?)?)
    }

    /// The path of an object of this kind, on the hub as in a member.
    pub async fn path_of(&mut self, object: &ObjectReference) -> Result<String> {
        let row = self.row(object).await?;
        let plural = row["name"].as_str().with_context(|| format!("the hub no longer serves {}", object.kind))?;
        Ok(object_path(&object.api_version, plural, &object.namespace, &object.name))
    }

    async fn is_called(&mut self, object: &ObjectReference, kind: &str) -> Result<bool> {
        let (word, qualifier) = kind.split_once('.').map_or((kind, None), |(word, qualifier)| (word, Some(qualifier)));
        let (row, (group, version)) = (self.row(object).await?, group_and_version(&object.api_version));
        let names = [&row["name"], &row["singularName"], &row["kind"]].into_iter().chain(row.items(&["shortNames"]));
        Ok(names.filter_map(Value::as_str).any(|name| name.eq_ignore_ascii_case(word))
            && qualifier.is_none_or(|qualifier| qualifier == group || qualifier == format!("{version}.{group}")))
    }

    /// Null if the kind is not served.
    async fn row(&mut self, ObjectReference { api_version, kind, .. }: &ObjectReference) -> Result<Value> {
        if !self.discovered.contains_key(api_version) {
            let listed = self.client.find(collection_path(api_version, "", "").trim_end_matches('/')).await?;
            self.discovered.insert(api_version.clone(), listed.unwrap_or_default());
        }
        let mut rows = self.discovered[api_version].items(&["resources"]).iter();
        Ok(rows.find(|row| row["kind"] == *kind && !row.text(&["name"]).contains('/')).cloned().unwrap_or_default())
    }

    async fn list(&self, plural: &str, namespace: &str) -> Result<Vec<ResourceBinding>, ApiError> {
        let items = self.client.get(&collection_path(API_VERSION, plural, namespace)).await?.unset(&["items"]);
        items.map_or(Ok(Vec::new()), serde_json::from_value).map_err(ApiError::internal)
    }
}

pub fn path(ResourceBinding { metadata, .. }: &ResourceBinding) -> String {
    let plural = if metadata.namespace.is_empty() { "clusterresourcebindings" } else { "resourcebindings" };
    object_path(API_VERSION, plural, &metadata.namespace, &metadata.name)
}

/// The title of a binding's template.
pub fn subject(binding: &ResourceBinding) -> String {
    let ObjectReference { kind, namespace, name, .. } = &binding.spec.resource;
    title(kind, namespace, name)
}
