//! CustomResourceDefinitions, and the rows that an established one adds to the catalog.
//!
//! A version's schema stays text until an object of that version is read or written.

mod columns;
mod conversion;
mod status;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, OnceLock};

pub use columns::Column;
pub use conversion::ConversionWebhook;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
pub use status::{Names, Status, next_status};

use super::is_karmada_group;
use crate::json::Json;
use crate::key::{Collection, Revision};
use crate::object::Object;
use crate::resource::{Catalog, Origin, Resource, ScalePaths};
use crate::schema::Schema;

/// Holds a definition that is being deleted until its objects are gone.
pub const CLEANUP_FINALIZER: &str = "customresourcecleanup.apiextensions.k8s.io";

/// An established CustomResourceDefinition.
#[derive(Debug)]
pub struct Definition {
    spec: Spec,
    names: Names,
    /// Changes when anything that is served from it does.
    pub fingerprint: u64,
    /// Objects that were written after this need no pruning or defaulting when they are read.
    since: Revision,
}

#[derive(Debug, Deserialize)]
struct Spec {
    group: String,
    scope: String,
    names: Names,
    versions: Vec<Version>,
    #[serde(default)]
    conversion: conversion::Conversion,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Version {
    name: String,
    served: bool,
    storage: bool,
    #[serde(default)]
    deprecated: bool,
    deprecation_warning: Option<String>,
    schema: Box<RawValue>,
    #[serde(default)]
    subresources: Value,
    #[serde(default = "Column::age_only", rename = "additionalPrinterColumns")]
    pub columns: Vec<Column>,
    #[serde(default)]
    selectable_fields: Vec<Column>,
    #[serde(skip)]
    model: OnceLock<Schema>,
}

/// What a [`Resource`] keeps of the definition that it comes from.
#[derive(Debug)]
pub struct Custom {
    pub definition: Arc<Definition>,
    index: usize,
}

impl Definition {
    /// `None` if it is not established, or would stand in for something built in.
    pub fn parse(crd: &Object, built_in: &Catalog) -> Option<Self> {
        #[derive(Deserialize)]
        struct Parts<'a> {
            #[serde(borrow)]
            spec: &'a RawValue,
            status: Status,
        }
        let json = crd.json();
        let Parts { spec, status } = serde_json::from_str(&json).ok()?;
        let mut hasher = DefaultHasher::new();
        (&crd.meta.uid, spec.get(), &status.accepted_names).hash(&mut hasher);
        let spec: Spec = serde_json::from_str(spec.get()).ok()?;
        (status.is_established() && !is_inert(built_in, &spec.group, &spec.names.plural)).then(|| Self {
            spec,
            names: status.accepted_names,
            fingerprint: hasher.finish(),
            since: crd.revision,
        })
    }

    /// A row for each version, the stored one first.
    pub fn resources(self: &Arc<Self>) -> Vec<Arc<Resource>> {
        let mut order: Vec<_> = (0..self.spec.versions.len()).collect();
        order.sort_by_key(|index| !self.spec.versions[*index].storage);
        order.into_iter().map(|index| Arc::new(self.resource(index))).collect()
    }

    fn resource(self: &Arc<Self>, index: usize) -> Resource {
        let (Spec { group, scope, names: Names { plural, .. }, .. }, version) =
            (&self.spec, &self.spec.versions[index]);
        let pointer = |key| Some(version.subresources["scale"][key].as_str()?.replace('/', "~1").replace('.', "/"));
        let scale = pointer("specReplicasPath").zip(pointer("statusReplicasPath"));
        Resource {
            group: group.clone(),
            version: version.name.clone(),
            api_version: format!("{group}/{}", version.name),
            kind: self.names.kind.clone(),
            plural: plural.clone(),
            singular: self.names.singular.clone(),
            short_names: self.names.short_names.clone(),
            categories: self.names.categories.clone(),
            collection: Collection::new(&format!("{plural}.{group}")),
            origin: Origin::Custom,
            namespaced: scope == "Namespaced",
            has_status: version.subresources["status"].is_object(),
            scale: scale.map(|(spec_replicas, status_replicas)| ScalePaths {
                spec_replicas,
                status_replicas,
                selector: pointer("labelSelectorPath"),
            }),
            counts_generation: true,
            is_review: false,
            create_on_update: false,
            custom: Some(Custom { definition: self.clone(), index }),
        }
    }

    /// The schema of the version that an object says it is in.
    pub fn schema_of(&self, object: &Value) -> Option<&Schema> {
        let name = object.text(&["apiVersion"]).rsplit('/').next()?;
        self.spec.versions.iter().find(|version| version.name == name).map(Version::schema)
    }

    /// `None` means that versions differ only in their name and schema.
    pub fn conversion_webhook(&self) -> Option<&ConversionWebhook> {
        self.spec.conversion.webhook.as_ref()
    }
}

impl Custom {
    pub fn version(&self) -> &Version {
        &self.definition.spec.versions[self.index]
    }

    pub fn list_kind(&self) -> &str {
        &self.definition.names.list_kind
    }

    /// Whether a stored object can be served in this version just as it is.
    pub fn serves_as_stored(&self, object: &Object) -> bool {
        // Keys are stored in order, so this one nearly always comes first.
        let start = ["{\"apiVersion\":\"", &self.definition.spec.group, "/", &self.version().name, "\""];
        object.revision > self.definition.since
            && start.iter().try_fold(object.opening(), |rest, part| rest.strip_prefix(part)).is_some()
    }

    /// The warning that each request for a deprecated version gets.
    pub fn deprecation(&self) -> Option<String> {
        let (Definition { spec, names, .. }, version) = (&*self.definition, self.version());
        let standard = || format!("{}/{} {} is deprecated", spec.group, version.name, names.kind);
        version.deprecated.then(|| version.deprecation_warning.clone().unwrap_or_else(standard))
    }
}

impl Version {
    pub fn is_served(&self) -> bool {
        self.served
    }

    pub fn schema(&self) -> &Schema {
        self.model.get_or_init(|| Schema::from_openapi(&self.openapi()))
    }

    pub fn openapi(&self) -> Value {
        serde_json::from_str::<Value>(self.schema.get())
            .unwrap_or_default()
            .unset(&["openAPIV3Schema"])
            .unwrap_or_default()
    }

    /// The value that a field selector compares. `None` if the field is not selectable.
    pub fn selectable(&self, object: &Value, field: &str) -> Option<String> {
        let column = self.selectable_fields.iter().find(|column| column.json_path.strip_prefix('.') == Some(field))?;
        Some(column.find(object).map(crate::json_path::as_text).unwrap_or_default())
    }
}

/// Whether a definition would stand in for something built in. Such a one adds nothing, and deleting it removes nothing.
pub fn is_inert(catalog: &Catalog, group: &str, plural: &str) -> bool {
    is_karmada_group(group) || catalog.in_group(group).any(|row| row.origin != Origin::Custom && row.plural == plural)
}

/// Notes the storage version among those that objects may be stored in, from the same write that makes it so.
pub fn record_stored_version(crd: &mut Value) {
    let storage = crd.items(&["spec", "versions"]).iter().find(|version| version["storage"] == true);
    let mut stored = crd.items(&["status", "storedVersions"]).to_vec();
    if let Some(version) = storage.filter(|version| !stored.contains(&version["name"])) {
        stored.push(version["name"].clone());
        crd.set(&["status", "storedVersions"], stored);
    }
}
