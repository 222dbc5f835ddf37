//! Nobody grants what they do not hold, unless they have the `escalate` verb on the role, or `bind` for a binding.

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::well_known::ROLES;
use flotilla_store::registry::Attempt;
use serde::Deserialize;
use serde_json::Value;

use super::index::{Binding, Role};
use super::rule::Rule;
use super::{GROUP, Rbac};
use crate::action::{Action, ResourceTarget, Target};

/// The most combinations of verb, group, resource and name that one check tries.
const MAX_BREADTH: usize = 50_000;

/// Whatever decides who gets which rules. Labels do, through aggregation.
const GRANTING: [&[&str]; 5] = [&["rules"], &["aggregationRule"], &["metadata", "labels"], &["subjects"], &["roleRef"]];

pub fn check(rbac: &Rbac, attempt: Attempt, new: &Value) -> Result<(), ApiError> {
    if attempt.old.is_some_and(|old| GRANTING.iter().all(|path| old.at(path) == new.at(path))) {
        return Ok(());
    }
    let (user, target, key) = (&attempt.request.user, attempt.target, attempt.target.key());
    let may = |verb, roles: &str, name: &str| {
        rbac.allows(user, &Action::on(verb, ResourceTarget::new(GROUP, roles).within(&target.namespace).named(name)))
    };
    let granted = if target.resource.kind.ends_with("Binding") {
        let role = Binding::deserialize(new).map_err(ApiError::bad_request)?.role(&target.namespace);
        if may("bind", if role.collection == ROLES { "roles" } else { "clusterroles" }, &role.name) {
            return Ok(());
        }
        rbac.index.read().role(&role).map(<[Rule]>::to_vec).ok_or_else(|| ApiError::not_found(&role))?
    } else if may("escalate", &target.resource.plural, &target.name) {
        return Ok(());
    } else if [Some(new), attempt.old].into_iter().flatten().any(|role| !role["aggregationRule"].is_null()) {
        return Err(ApiError::refused(
            &key,
            "a role with an aggregationRule can gather any rule, so it needs the escalate verb",
        ));
    } else {
        Role::deserialize(new).map_err(ApiError::bad_request)?.rules
    };

    if granted.iter().map(Rule::breadth).fold(0, usize::saturating_add) > MAX_BREADTH {
        let why =
            format!("the role grants more than {MAX_BREADTH} combinations of verb, group, resource and name: split it");
        return Err(ApiError::refused(&key, why));
    }
    let held = rbac.rules(user, &target.namespace);
    let Some(mut missing) = granted.iter().find_map(|rule| rule.first_beyond(&held)) else { return Ok(()) };
    if let Target::Resource(resource) = &mut missing.target {
        resource.namespace.clone_from(&target.namespace);
    }
    let why = format!("user {:?} is attempting to grant RBAC permissions not currently held: {missing}", user.username);
    Err(ApiError::refused(&key, why))
}
