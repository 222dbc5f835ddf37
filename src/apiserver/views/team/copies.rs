//! What one cluster was sent for a binding, and with `live=true` what it holds, for whoever may read the template.

use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_api::digest;
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::{ResourceBinding, binding_key};
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::work::Work;
use flotilla_api::well_known::{WORK_NAME, WORK_NAMESPACE, WORKS, execution_namespace};
use serde_json::{Value, json};

use crate::ApiServer;
use crate::action::{Action, ResourceTarget};
use crate::pipeline::Request;

pub(super) async fn of(server: &ApiServer, request: &Request, target: &ResourceTarget) -> Result<Value, ApiError> {
    let (cache, catalog) = (server.registry.cache(), server.registry.catalog());
    let cluster = request.query.get("cluster").ok_or_else(|| ApiError::bad_request("name a member with ?cluster="))?;
    let key = binding_key(&target.namespace, &target.name);
    let binding = cache.get(&key).ok_or_else(|| ApiError::not_found(&key))?;
    let ResourceBinding { spec, .. } = binding.parse_without_status().map_err(ApiError::internal)?;
    let template = Identity { namespace: &target.namespace, ..Identity::of(&spec.resource) };
    let key = WORKS.key(&execution_namespace(cluster), &template.work_name());
    let absent = || ApiError::not_found(&key);
    let resource = catalog.by_kind(&spec.resource.api_version, template.kind).ok_or_else(absent)?;
    let reading =
        ResourceTarget::new(&resource.group, &resource.plural).within(template.namespace).named(template.name);
    server.access.rbac.require(&request.user, &Action::on("get", reading))?;
    let work: Work = cache.get(&key).ok_or_else(absent)?.parse().map_err(ApiError::internal)?;

    let mut copy = json!({"overrides": flotilla_plan::overrides::names_in(&work.metadata.annotations)});
    copy.set(&["keptBecause"], work.kept().map(|kept| kept.message));
    if request.query.flag("live") == Some(true) {
        copy["manifest"] = work.manifest().clone();
        let place = resource.collection.key(template.namespace, template.name);
        copy["live"] = server.pods.read_object(cluster, resource, &place).await?.unwrap_or_default();
        let marks = [WORK_NAMESPACE, WORK_NAME].map(|mark| copy["live"].annotation(mark));
        if !copy["live"].is_null() && marks != [Some(&*key.namespace), Some(&*key.name)] {
            return Err(ApiError::new(409, "Conflict", "the member's object of this name is not the hub's copy"));
        }
        if resource.is("", "Secret") {
            let salt = rand::random::<[u64; 2]>();
            ["manifest", "live"].into_iter().for_each(|side| conceal(&mut copy[side], salt));
        }
    }
    Ok(copy)
}

/// An override or the member may have put values in a Secret that the template lacks. Equal ones stay equal.
fn conceal(secret: &mut Value, salt: [u64; 2]) {
    if secret.is_null() {
        return;
    }
    let plain = secret.unset(&["stringData"]).unwrap_or_default();
    for (key, text) in plain.as_object().into_iter().flatten() {
        secret.set(&["data", key], BASE64_STANDARD.encode(text.text(&[])));
    }
    for value in secret.map_mut(&["data"]).values_mut() {
        *value = BASE64_STANDARD.encode(digest::of(&(salt, &*value))).into();
    }
    secret.unset_if_empty(&["data"]);
    secret.unset(&["metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration"]);
}
