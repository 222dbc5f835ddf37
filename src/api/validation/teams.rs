//! Tenants and federated quotas.

use std::collections::HashSet;

use super::field::Field;
use super::syntax::{DNS_LABEL, LABEL_VALUE, QUALIFIED_NAME};
use super::{metadata, policy};
use crate::karmada::quota::counted_as;
use crate::quantity::Quantity;

pub(super) fn tenant(spec: Field) {
    let (namespaces, clusters) = (spec.get("namespaces"), spec.get("clusters"));
    namespaces.get("names").items().for_each(|name| name.matches(DNS_LABEL));
    metadata::selector(namespaces.get("labelSelector"));
    if namespaces.get("names").is_empty() && !namespaces.get("labelSelector").is_set() {
        namespaces.missing("give names or a labelSelector");
    }
    policy::affinity(clusters);
    // A template that renders an empty list must not open the whole fleet, nor take it from everyone else.
    let is_narrowed = ["clusterNames", "exclude", "fieldSelector"].iter().any(|field| !clusters.get(field).is_empty());
    if !is_narrowed && !clusters.get("labelSelector").is_set() {
        clusters.missing("give clusterNames or a selector; `labelSelector: {}` is every cluster");
    }
}

pub(super) fn quota(object: Field) {
    object.get("metadata").get("name").matches(LABEL_VALUE);
    let (overall, shares) = (object.get("spec").get("overall"), object.get("spec").get("staticAssignments"));
    let mut clusters = HashSet::new();
    for share in shares.items() {
        share.get("clusterName").required(DNS_LABEL);
        share.get("clusterName").unique(&mut clusters, share.get("clusterName").text());
        for (name, amount) in share.get("hard").entries() {
            not_negative(amount);
            if !overall.key(name).is_set() {
                amount.invalid("it is not in spec.overall");
            }
        }
    }
    for (name, amount) in overall.entries() {
        amount.text_matches(name, QUALIFIED_NAME);
        not_negative(amount);
        let assigned = shares.items().filter_map(|share| share.get("hard").key(name).quantity()).reduce(|a, b| a + b);
        if assigned.zip(amount.quantity()).is_some_and(|(assigned, whole)| assigned > whole) {
            amount.invalid("overall is less than assignments");
        } else if assigned.is_none() && counted_as(name).is_none() {
            amount.invalid(
                "the hub counts pods and what they request: give the members shares of this in staticAssignments",
            );
        }
    }
}

fn not_negative(amount: Field) {
    if amount.quantity().is_some_and(Quantity::is_negative) {
        amount.invalid("must be greater than or equal to 0");
    }
}
