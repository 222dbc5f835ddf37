//! ServiceImport → the Service `derived-NAME` on the hub. It travels as the import's dependency, and goes with its owner.

use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::service::DERIVED_PREFIX;
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::well_known::{SERVICE_IMPORTS, SERVICES, SYSTEM_LABEL};
use flotilla_api::{defaults, mcs, validation};
use flotilla_store::Cache;
use flotilla_store::registry::Registry;
use serde_json::{Value, json};

use crate::events::{self, Severity};

const FAILED: &str = "SyncDerivedServiceFailed";

/// The Service that the import of `service` has made.
pub fn of(cache: &Cache, service: &ObjectKey) -> Option<Arc<Object>> {
    let import = cache.get(&SERVICE_IMPORTS.key(&service.namespace, &service.name))?;
    let derived = cache.get(&key_of(service))?;
    let is_owned = derived.meta.owner_references.iter().any(|owner| owner.uid == *import.meta.uid);
    is_owned.then_some(derived)
}

/// Whether the hub has a Service of the derived name that no import has made.
pub fn is_taken(cache: &Cache, service: &ObjectKey) -> bool {
    let is_derived = |it: &Object| it.meta.owner_references.iter().any(|owner| owner.kind == "ServiceImport");
    cache.get(&key_of(service)).is_some_and(|it| !is_derived(&it))
}

pub fn key_of(service: &ObjectKey) -> ObjectKey {
    SERVICES.key(&service.namespace, &format!("{DERIVED_PREFIX}{}", service.name))
}

pub async fn reconcile(registry: &Registry, service: ObjectKey) -> Result<(), ApiError> {
    let (cache, key) = (registry.cache(), key_of(&service));
    let import = cache.get(&SERVICE_IMPORTS.key(&service.namespace, &service.name));
    let (Some(import), old) = (import.filter(|import| !import.is_deleting()), cache.get(&key)) else { return Ok(()) };
    let refuse = async |why: String| {
        events::record(registry, &import, Severity::Warning, FAILED, &why).await;
        Ok(())
    };
    let resource = registry.catalog().stored(&SERVICES).cloned().ok_or_else(|| ApiError::not_found(&key))?;
    let mut wanted = derive(&import.value(), &key);
    // The Service of an automatic import is not for policies to send.
    let is_automatic = mcs::is_automatic(&import);
    wanted.set(&["metadata", "labels", SYSTEM_LABEL], is_automatic.then_some("true"));
    defaults::apply(&resource, &mut wanted);
    if let Err(error) = validation::validate(&resource, "", &wanted, None) {
        return refuse(error.message).await;
    }
    let Some(old) = old else { return registry.insert(&key, wanted).await.map(drop) };
    // Its end brings us back.
    if old.is_deleting() {
        return Ok(());
    }

    let mut new = old.value();
    let is_foreign = new.text(&["spec", "type"]) != "ClusterIP"
        || new["spec"]["selector"].as_object().is_some_and(|selector| !selector.is_empty())
        || old.meta.owner_references.iter().any(|owner| owner.kind != "ServiceImport")
        || old.meta.owner_references.is_empty() && (is_automatic || !is_karmadas(&new, &wanted));
    if is_foreign && of(cache, &service).is_none() {
        return refuse(format!("the Service {} exists and is not this import's: delete or rename it", key.name)).await;
    }
    // No cluster lets a Service gain or lose its IP.
    if is_headless(&new) != is_headless(&wanted) {
        return registry.remove(&old).await;
    }
    new.set(&["metadata", "ownerReferences"], wanted["metadata"]["ownerReferences"].take());
    new.set(&["metadata", "labels", SYSTEM_LABEL], wanted.label(SYSTEM_LABEL));
    new.unset_if_empty(&["metadata", "labels"]);
    for field in ["ports", "sessionAffinity", "sessionAffinityConfig"] {
        new.set(&["spec", field], wanted["spec"][field].take());
    }
    registry.replace(&old, new).await.map(drop)
}

/// Karmada gives a derived Service no owner, only the import's ports. It makes none that is headless.
fn is_karmadas(service: &Value, wanted: &Value) -> bool {
    let ports = |of: &Value| Vec::from_iter(of.items(&["spec", "ports"]).iter().map(|port| port["port"].as_i64()));
    !is_headless(service) && !is_headless(wanted) && ports(service) == ports(wanted)
}

fn is_headless(service: &Value) -> bool {
    service["spec"]["clusterIP"] == "None"
}

fn derive(import: &Value, key: &ObjectKey) -> Value {
    let owner = json!({
        "apiVersion": import["apiVersion"], "kind": import["kind"], "name": import.name(),
        "uid": import["metadata"]["uid"], "controller": true,
    });
    let mut service = json!({
        "apiVersion": "v1", "kind": "Service",
        "metadata": {"namespace": key.namespace, "name": key.name, "ownerReferences": [owner]},
    });
    for field in ["ports", "sessionAffinity", "sessionAffinityConfig"] {
        service.set(&["spec", field], import["spec"][field].clone());
    }
    if import["spec"]["type"] == "Headless" {
        service.set(&["spec", "clusterIP"], "None");
        service.set(&["spec", "clusterIPs"], ["None"]);
    }
    service
}
