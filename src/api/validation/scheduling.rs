//! Where a pod may run: node selectors, affinity, spread, taints and tolerations.

use std::collections::HashSet;

use super::field::Field;
use super::metadata;
use super::syntax::{LABEL_VALUE, QUALIFIED_NAME, TAINT_EFFECTS};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

pub(super) fn check(spec: Field) {
    metadata::labels(spec.get("nodeSelector"));
    spec.get("tolerations").items().for_each(toleration);
    spread(spec.get("topologySpreadConstraints"));
    let Some(affinity) = spec.get("affinity").present() else { return };
    node_selector(affinity.get("nodeAffinity").get(REQUIRED));
    for preferred in affinity.get("nodeAffinity").get(PREFERRED).items() {
        preferred.get("weight").between(1, 100);
        node_term(preferred.get("preference"));
    }
    for rules in [affinity.get("podAffinity"), affinity.get("podAntiAffinity")] {
        rules.get(REQUIRED).items().for_each(pod_term);
        for preferred in rules.get(PREFERRED).items() {
            preferred.get("weight").between(1, 100);
            pod_term(preferred.get("podAffinityTerm"));
        }
    }
}

pub(super) fn node_selector(selector: Field) {
    if selector.is_set() && selector.get("nodeSelectorTerms").require() {
        for term in selector.get("nodeSelectorTerms").items() {
            node_term(term);
            let values = term.get("matchExpressions").items().flat_map(|expression| expression.get("values").items());
            values.for_each(|value| value.matches(LABEL_VALUE));
        }
    }
}

fn node_term(term: Field) {
    for expression in term.get("matchExpressions").items() {
        expression.get("key").matches(QUALIFIED_NAME);
        metadata::operator_and_values(expression, true);
    }
}

fn pod_term(term: Field) {
    metadata::selector(term.get("labelSelector"));
    metadata::selector(term.get("namespaceSelector"));
    term.get("topologyKey").required(QUALIFIED_NAME);
}

fn spread(constraints: Field) {
    let mut seen = HashSet::new();
    // Of two that are alike, Kubernetes names the first.
    for constraint in constraints.items().rev() {
        let [key, action] = ["topologyKey", "whenUnsatisfiable"].map(|name| constraint.get(name));
        constraint.alias("{topologyKey, whenUnsatisfiable}", key.value).unique(&mut seen, (key.text(), action.text()));
        constraint.get("maxSkew").at_least(1);
        constraint.get("minDomains").at_least(1);
        key.require();
        action.among(&["DoNotSchedule", "ScheduleAnyway"]);
        metadata::selector(constraint.get("labelSelector"));
    }
}

fn toleration(toleration: Field) {
    let (key, operator, value) = (toleration.get("key"), toleration.get("operator"), toleration.get("value"));
    key.optional(QUALIFIED_NAME);
    if key.is_empty() && !operator.is("Exists") {
        operator.invalid("must be Exists when `key` is empty, which tolerates every taint");
    }
    match operator.text() {
        "" | "Equal" => operator.text_matches(value.text(), LABEL_VALUE),
        "Exists" if value.is_set() => operator.invalid("`value` must be empty when `operator` is 'Exists'"),
        _ => operator.among(&["Equal", "Exists"]),
    }
    let effect = toleration.get("effect");
    effect.one_of(TAINT_EFFECTS);
    if toleration.get("tolerationSeconds").is_set() && !effect.is("NoExecute") {
        effect.invalid("must be 'NoExecute' when `tolerationSeconds` is set");
    }
}

pub(super) fn taints(taints: Field, effects: &[&str]) {
    let mut seen = HashSet::new();
    for taint in taints.items() {
        taint.get("key").matches(QUALIFIED_NAME);
        taint.get("value").matches(LABEL_VALUE);
        taint.get("effect").required_one_of(effects);
        taint.showing(taint.get("key").value).unique(&mut seen, (taint.get("key").text(), taint.get("effect").text()));
    }
}
