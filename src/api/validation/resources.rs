//! Amounts of CPU, memory and other resources: in containers, quotas and limit ranges.

use std::collections::HashSet;

use super::field::Field;
use super::syntax::QUALIFIED_NAME;
use crate::quantity::Quantity;

const COMPUTE: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];
const COUNTED: [&str; 9] = [
    "configmaps",
    "persistentvolumeclaims",
    "pods",
    "replicationcontrollers",
    "resourcequotas",
    "secrets",
    "services",
    "services.loadbalancers",
    "services.nodeports",
];

pub(super) fn requirements(resources: Field) {
    let (limits, requests) = (resources.get("limits"), resources.get("requests"));
    for (name, amount) in limits.entries().chain(requests.entries()) {
        check_amount(name, amount, is_compute(name));
    }
    for (name, request) in requests.entries() {
        let overcommits = !is_extended(name) && !name.starts_with("hugepages-");
        let (shown, limit) = (requests.showing(request.value), limits.key(name));
        match limit.quantity() {
            None if overcommits => {}
            None => limits.missing(format_args!("{name} cannot be overcommitted, so it needs a limit")),
            amount if !overcommits && amount != request.quantity() => {
                shown.invalid(format_args!("must be equal to {name} limit of {}", limit.text()));
            }
            amount if request.quantity() > amount => {
                shown.invalid(format_args!("must be less than or equal to {name} limit of {}", limit.text()));
            }
            _ => {}
        }
    }
}

pub(super) fn quota(spec: Field) {
    for (name, amount) in spec.get("hard").entries() {
        let bare = name.strip_prefix("requests.").or(name.strip_prefix("limits.")).unwrap_or(name);
        check_amount(name, amount, is_compute(bare) || name == "requests.storage" || COUNTED.contains(&name));
    }
    let scopes = spec.get("scopes");
    for scope in scopes.items() {
        scopes.showing(scope.value).among(&[
            "BestEffort",
            "CrossNamespacePodAffinity",
            "NotBestEffort",
            "NotTerminating",
            "PriorityClass",
            "Terminating",
            "VolumeAttributesClass",
        ]);
    }
}

pub(super) fn limit_range(spec: Field) {
    let mut types = HashSet::new();
    for limit in spec.get("limits").items() {
        let kind = limit.get("type");
        if !kind.text().contains('/') {
            kind.among(&["Container", "PersistentVolumeClaim", "Pod"]);
        }
        kind.unique(&mut types, kind.text());
        if kind.is("Pod") {
            ["default", "defaultRequest"]
                .into_iter()
                .for_each(|name| limit.get(name).forbid_if_set("may not be specified for a Pod"));
        }
        // The smaller amount, the larger one, and which of them takes the blame.
        for (low, high, blamed) in [
            ("min", "max", "min"),
            ("min", "defaultRequest", "defaultRequest"),
            ("defaultRequest", "max", "defaultRequest"),
            ("defaultRequest", "default", "defaultRequest"),
            ("min", "default", "default"),
            ("default", "max", "default"),
        ] {
            for (name, amount) in limit.get(low).entries() {
                if limit.get(high).key(name).quantity().is_some_and(|bound| amount.quantity() > Some(bound)) {
                    limit.get(blamed).key(name).invalid(format_args!("{low} is greater than {high}"));
                }
            }
        }
    }
}

/// `is_standard` says whether the name is one that needs no prefix here.
fn check_amount(name: &str, amount: Field, is_standard: bool) {
    amount.text_matches(name, QUALIFIED_NAME);
    if !is_standard && !name.contains('/') {
        amount
            .invalid(format_args!("{name:?} must be a standard resource name, or have a prefix such as example.com/"));
    }
    not_negative(amount);
    if (is_extended(name) || COUNTED.contains(&name)) && amount.quantity().is_some_and(|it| it.millis() % 1000 != 0) {
        amount.invalid("must be an integer");
    }
}

pub(super) fn positive(amount: Field) {
    if amount.quantity().is_some_and(|amount| amount <= Quantity::default()) {
        amount.invalid("must be greater than zero");
    }
}

pub(super) fn not_negative(amount: Field) {
    if amount.quantity().is_some_and(Quantity::is_negative) {
        amount.invalid("must be greater than or equal to 0");
    }
}

fn is_compute(name: &str) -> bool {
    COMPUTE.contains(&name) || name.starts_with("hugepages-")
}

fn is_extended(name: &str) -> bool {
    name.contains('/') && !name.contains("kubernetes.io/") && !name.starts_with("requests.")
}
