//! The kinds that extend the API: CustomResourceDefinitions, webhook configurations and APIServices.
//!
//! Karmada's install guides apply some of each, for what is built in here. Those are stored, so that the guides work,
//! but they never take effect.

pub mod api_service;
pub mod crd;
pub mod endpoint;
pub mod matching;
pub mod policy;
pub mod webhook;

use serde_json::Value;

use super::json::Json;
use super::key::Collection;
use super::resource::{Catalog, Resource};
use super::well_known::CRDS;

pub const API_SERVICES: Collection = Collection::built_in("apiservices.apiregistration.k8s.io");
pub const MUTATING_WEBHOOKS: Collection =
    Collection::built_in("mutatingwebhookconfigurations.admissionregistration.k8s.io");
pub const VALIDATING_WEBHOOKS: Collection =
    Collection::built_in("validatingwebhookconfigurations.admissionregistration.k8s.io");

/// The warning for an object that will be stored but have no effect.
pub fn not_needed(catalog: &Catalog, resource: &Resource, object: &Value) -> Option<String> {
    let (name, group) = (object.name(), object.text(&["spec", "group"]));
    let why = if resource.collection == CRDS {
        let plural = object.text(&["spec", "names", "plural"]);
        crd::is_inert(catalog, group, plural).then(|| format!("the API group {group} is built into flotilla"))
    } else if resource.collection == API_SERVICES && object["spec"]["service"].is_object() {
        let version = object.text(&["spec", "version"]);
        api_service::is_local(catalog, group, version).then(|| format!("flotilla itself answers for {group}/{version}"))
    } else if is_webhook_configuration(resource) {
        let hooks = object.items(&["webhooks"]);
        let inert = hooks.iter().filter(|hook| webhook::is_inert(hook.text(&["name"]))).count();
        if (1..hooks.len()).contains(&inert) {
            return Some(format!(
                "the webhooks of {name} that are named *.karmada.io are not needed, and are never called"
            ));
        }
        (inert > 0).then(|| "flotilla itself does the work of Karmada's webhook".to_owned())
    } else {
        None
    };
    why.map(|why| format!("{} {name} is not needed: {why}, so it is stored but has no effect", resource.kind))
}

pub fn is_webhook_configuration(resource: &Resource) -> bool {
    resource.collection == MUTATING_WEBHOOKS || resource.collection == VALIDATING_WEBHOOKS
}

/// Whether Karmada's control plane serves this group. Its kinds that flotilla lacks stay unserved: as plain custom
/// resources they would be accepted, and then nothing would act on them.
fn is_karmada_group(group: &str) -> bool {
    const GROUPS: [&str; 9] =
        ["apps", "autoscaling", "cluster", "config", "networking", "policy", "remedy", "search", "work"];
    group.strip_suffix(".karmada.io").is_some_and(|name| GROUPS.contains(&name))
}
