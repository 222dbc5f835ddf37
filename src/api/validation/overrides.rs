//! Override policies, as Karmada's webhook checks them.

use json_patch::jsonptr::Pointer;

use super::field::Field;
use super::syntax::Syntax;
use super::{metadata, policy};
use crate::json::Json;
use crate::karmada::variables;

const POINTER: Syntax = Syntax {
    accepts: |path| Pointer::parse(path).is_ok(),
    rule: "must be a JSON pointer, such as /spec/replicas, with ~1 for a '/' in a key",
};

pub(super) fn check(object: Field) {
    let spec = object.get("spec");
    policy::resource_selectors(object);
    for selector in spec.get("resourceSelectors").items().filter(|selector| policy::names_everything(*selector)) {
        selector.forbidden("to override everything, leave out resourceSelectors");
    }
    if !spec.get("overrideRules").is_empty() {
        spec.get("targetCluster").forbid_if_set("overrideRules and targetCluster can't co-exist");
        if spec.get("overriders").entries().any(|(_, list)| !list.is_empty()) {
            spec.get("overriders").forbidden("overrideRules and overriders can't co-exist");
        }
    }
    let has_variables = object.value.annotation(variables::OPT_IN) == Some("true");
    // The spec itself is the older way to write a single rule.
    spec.get("overrideRules").items().chain([spec]).for_each(|one| rule(one, has_variables));
}

fn rule(rule: Field, has_variables: bool) {
    policy::affinity(rule.get("targetCluster"));
    let written = rule.get("overriders");
    // With stand-ins for its variables, since `${cluster.name}` is not itself a label's value.
    let mut expanded = written.value.clone();
    if has_variables && let Err(why) = variables::expand(&mut expanded, None) {
        return written.forbidden(why);
    }
    let overriders = rule.alias("overriders", &expanded);
    let each = |kind| overriders.get(kind).items();
    each("annotationsOverrider").for_each(|overrider| metadata::annotations(overrider.get("value")));
    each("labelsOverrider").for_each(|overrider| metadata::labels(overrider.get("value")));
    each("imageOverrider").for_each(|overrider| overrider.get("predicate").get("path").matches(POINTER));
    each("fieldOverrider").for_each(field_overrider);
}

fn field_overrider(overrider: Field) {
    let (json, yaml) = (overrider.get("json"), overrider.get("yaml"));
    if json.is_empty() == yaml.is_empty() {
        overrider.invalid("must have exactly one of `json` and `yaml`");
    }
    overrider.get("fieldPath").matches(POINTER);
    for operation in json.items().chain(yaml.items()) {
        operation.get("subPath").matches(POINTER);
        match (operation.get("operator").is("remove"), operation.get("value")) {
            (true, value) => value.forbid_if_set("is not allowed for a remove operation"),
            (false, value) if !value.is_set() => value.missing("for an add or replace operation"),
            (false, _) => {}
        }
    }
}
