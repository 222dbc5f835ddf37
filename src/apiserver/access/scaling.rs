//! Keeps the hub's autoscalers from lending their rights: whoever writes one must be able to scale its target.

use std::collections::BTreeSet;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::autoscaling::{COMBINE, CRON_FEDERATED_HPAS, FEDERATED_HPAS, SCALABLE, is_federated_hpa};
use flotilla_api::resource::{Resource, group_and_version};
use flotilla_store::registry::Attempt;
use serde_json::Value;

use super::rbac::Rbac;
use crate::action::{Action, ResourceTarget};

pub fn check(rbac: &Rbac, attempt: Attempt, new: &Value) -> Result<(), ApiError> {
    if is_untouched(attempt, new, COMBINE) {
        return Ok(());
    }
    for autoscaler in [new].into_iter().chain(&driven(attempt, new)) {
        let (group, kind, name) = target(autoscaler);
        let catalog = attempt.registry.catalog();
        // A kind that is not served yet could get any name, so it stands for every resource of its group.
        let plural = catalog.all().iter().find(|resource| resource.is(group, kind)).map_or("*", |it| &it.plural);
        if !may_scale(rbac, attempt, ResourceTarget::new(group, plural).named(name)) {
            let user = &attempt.request.user.username;
            let why = format!("User {user:?} cannot scale {kind} {name}, and so may not make the control plane do it");
            return Err(ApiError::refused(&attempt.target.key(), why));
        }
    }
    Ok(())
}

/// The FederatedHPA whose bounds a CronFederatedHPA sets may be made, or aimed elsewhere, later. So this notes what the
/// author may scale, for each firing to check. Returns whether it changed the object.
pub fn confine(rbac: &Rbac, attempt: Attempt, new: &mut Value) -> bool {
    if attempt.target.resource.collection != CRON_FEDERATED_HPAS || is_untouched(attempt, new, SCALABLE) {
        return false;
    }
    let allows = |group: &str, plural: &str, name: &str| {
        may_scale(rbac, attempt, ResourceTarget::new(group, plural).named(name))
    };
    let scalable = (sets_bounds(new) && !allows("*", "*", "")).then(|| {
        let (catalog, driven) = (attempt.registry.catalog(), driven(attempt, new).unwrap_or_default());
        let (group, kind, name) = target(&driven);
        let entry = |it: &Resource| match allows(&it.group, &it.plural, "") {
            true => Some(it.collection.to_string()),
            false if it.is(group, kind) && allows(group, &it.plural, name) => Some(format!("{}/{name}", it.collection)),
            false => None,
        };
        let entries = catalog.all().iter().filter(|it| it.scale.is_some()).filter_map(|it| entry(it));
        Vec::from_iter(BTreeSet::from_iter(entries)).join(" ")
    });
    let is_changed = new.annotation(SCALABLE) != scalable.as_deref();
    new.set(&["metadata", "annotations", SCALABLE], scalable);
    is_changed
}

fn is_untouched(attempt: Attempt, new: &Value, annotation: &str) -> bool {
    attempt
        .old
        .is_some_and(|old| old["spec"] == new["spec"] && old.annotation(annotation) == new.annotation(annotation))
}

/// Its group, kind and name.
fn target(autoscaler: &Value) -> (&str, &str, &str) {
    let field = |name| autoscaler.text(&["spec", "scaleTargetRef", name]);
    (group_and_version(field("apiVersion")).0, field("kind"), field("name"))
}

fn sets_bounds(autoscaler: &Value) -> bool {
    let field = |name| autoscaler.text(&["spec", "scaleTargetRef", name]);
    is_federated_hpa(field("apiVersion"), field("kind"))
}

/// The FederatedHPA that `autoscaler` aims at, if it does.
fn driven(attempt: Attempt, autoscaler: &Value) -> Option<Value> {
    let key = FEDERATED_HPAS.key(&attempt.target.namespace, target(autoscaler).2);
    attempt.registry.cache().get(&key).filter(|_| sets_bounds(autoscaler)).map(|driven| driven.value())
}

fn may_scale(rbac: &Rbac, attempt: Attempt, objects: ResourceTarget) -> bool {
    let whole = objects.within(&attempt.target.namespace);
    let scale = ResourceTarget { subresource: "scale".into(), ..whole.clone() };
    let allows =
        |verb, objects: &ResourceTarget| rbac.allows(&attempt.request.user, &Action::on(verb, objects.clone()));
    ["update", "patch"].into_iter().any(|verb| allows(verb, &scale) || allows(verb, &whole))
}
