//! What every object has (a name, labels, annotations, owners, finalizers), and the selectors that refer to labels.

use serde::Deserialize;
use serde_json::Value;

use super::field::Field;
use super::syntax::{
    CASELESS_QUALIFIED_NAME, DNS_LABEL, IP_ADDRESS, LABEL_VALUE, PATH_SEGMENT, QUALIFIED_NAME, SERVICE_NAME, SUBDOMAIN,
    Syntax,
};
use crate::karmada::policy::RUN_ONCE;
use crate::resource::{Origin, Resource};
use crate::selector::LabelSelector;

const MAX_ANNOTATION_BYTES: usize = 256 << 10;

pub(super) const CLUSTER_NAME: Syntax = Syntax {
    accepts: |name| name.len() <= 48 && (DNS_LABEL.accepts)(name),
    rule: "must be at most 48 lower case letters, digits and '-', with no '-' at either end",
};

pub(super) fn check(resource: &Resource, metadata: Field) {
    match metadata.get("name") {
        name if name.is_empty() => name.missing("name or generateName is required"),
        name => name.matches(name_syntax(resource)),
    }
    if let Some(prefix) = metadata.get("generateName").present() {
        // More follows the prefix, so it may end in a dash.
        let completed = prefix.text().strip_suffix('-').map(|stem| format!("{stem}a"));
        prefix.text_matches(completed.as_deref().unwrap_or(prefix.text()), name_syntax(resource));
    }
    labels(metadata.get("labels"));
    annotations(metadata.get("annotations"));
    if let Some(once) = metadata.get("annotations").key(RUN_ONCE).present() {
        once.among(&["true", "false"]);
    }
    owners(metadata.get("ownerReferences"));
    finalizers(resource, metadata.get("finalizers"));
}

fn name_syntax(resource: &Resource) -> Syntax {
    match (resource.origin, resource.kind.as_str()) {
        (Origin::Kubernetes, "Namespace" | "StatefulSet") => DNS_LABEL,
        (Origin::Kubernetes, "Service") | (Origin::Karmada, "MultiClusterService") => SERVICE_NAME,
        (Origin::Kubernetes, "Role" | "RoleBinding" | "ClusterRole" | "ClusterRoleBinding") => PATH_SEGMENT,
        (Origin::Kubernetes, "APIService" | "CertificateSigningRequest" | "PodDisruptionBudget") => PATH_SEGMENT,
        (Origin::Kubernetes, "IPAddress") => IP_ADDRESS,
        (Origin::Kubernetes, "Event") if resource.group.is_empty() => PATH_SEGMENT,
        (Origin::Karmada, "Cluster") => CLUSTER_NAME,
        _ => SUBDOMAIN,
    }
}

pub(super) fn labels(labels: Field) {
    for (key, value) in labels.entries() {
        labels.text_matches(key, QUALIFIED_NAME);
        labels.text_matches(value.text(), LABEL_VALUE);
    }
}

pub(super) fn annotations(annotations: Field) {
    let mut size = 0;
    for (key, value) in annotations.entries() {
        annotations.text_matches(key, CASELESS_QUALIFIED_NAME);
        size += key.len() + value.text().len();
    }
    annotations.at_most_bytes(size, MAX_ANNOTATION_BYTES);
}

fn owners(owners: Field) {
    for owner in owners.items() {
        for name in ["apiVersion", "kind", "name", "uid"] {
            if owner.get(name).is_empty() {
                owners.alias(name, &Value::Null).invalid("must not be empty");
            }
        }
    }
    if owners.items().filter(|owner| owner.get("controller").is_true()).count() > 1 {
        owners.invalid("only one reference can have controller set to true");
    }
}

fn finalizers(resource: &Resource, finalizers: Field) {
    let needs_prefix = resource.origin == Origin::Kubernetes
        && !matches!(
            resource.kind.as_str(),
            "Lease" | "Event" | "PodDisruptionBudget" | "CustomResourceDefinition" | "APIService"
        );
    for finalizer in finalizers.items() {
        finalizers.text_matches(finalizer.text(), QUALIFIED_NAME);
        if needs_prefix {
            finalizer_prefix(finalizer);
        }
    }
    if ["orphan", "foregroundDeletion"].iter().all(|name| finalizers.items().any(|finalizer| finalizer.is(name))) {
        finalizers.invalid("orphan and foregroundDeletion cannot both be set");
    }
}

pub(super) fn finalizer_prefix(finalizer: Field) {
    if !finalizer.text().contains('/') && !["kubernetes", "orphan", "foregroundDeletion"].contains(&finalizer.text()) {
        finalizer.invalid("must be a standard finalizer, or have a prefix such as example.com/");
    }
}

pub(super) fn selector(selector: Field) {
    labels(selector.get("matchLabels"));
    for term in selector.get("matchExpressions").items() {
        term.get("key").matches(QUALIFIED_NAME);
        operator_and_values(term, false);
        term.get("values").items().for_each(|value| value.matches(LABEL_VALUE));
    }
}

/// Whether a selector's term has the values that its operator needs. Node selectors can also compare.
pub(super) fn operator_and_values(term: Field, compares: bool) {
    let (operator, values) = (term.get("operator"), term.get("values"));
    match (operator.text(), values.items().count()) {
        ("In" | "NotIn", 0) => values.missing("must be specified when `operator` is 'In' or 'NotIn'"),
        ("Exists" | "DoesNotExist", 1..) => {
            values.forbidden("may not be specified when `operator` is 'Exists' or 'DoesNotExist'")
        }
        ("Gt" | "Lt", 0 | 2..) if compares => values.missing("must be a single value when `operator` is 'Lt' or 'Gt'"),
        ("In" | "NotIn" | "Exists" | "DoesNotExist", _) => {}
        ("Gt" | "Lt", _) if compares => {}
        _ => operator.invalid("not a valid selector operator"),
    }
}

/// Whether a selector picks these labels. An absent one picks nothing.
pub(super) fn selects(selector: Field, labels: Field) -> bool {
    selector.is_set() && LabelSelector::deserialize(selector.value).is_ok_and(|selector| selector.matches(labels.value))
}
