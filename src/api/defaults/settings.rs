//! Defaults of the kinds that configure a cluster rather than run in it: namespaces, secrets, access and extensions.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use super::fill::{Fill, fill_entries};
use crate::json::Json;

const RBAC_GROUP: &str = "rbac.authorization.k8s.io";

pub(super) fn namespace(namespace: &mut Value) {
    if let Some(name) = namespace["metadata"].get("name").cloned() {
        namespace.set(&["metadata", "labels", "kubernetes.io/metadata.name"], name);
    }
    namespace.within("status", |status| status.fill("phase", "Active"));
}

pub(super) fn prepare_namespace(object: &mut Value, old: Option<&Value>) {
    // A generated name is known only now.
    namespace(object);
    let mut finalizers = object.items(&["spec", "finalizers"]).to_vec();
    if old.is_none() && !finalizers.iter().any(|finalizer| finalizer == "kubernetes") {
        finalizers.push("kubernetes".into());
        object.set(&["spec", "finalizers"], finalizers);
    }
}

pub(super) fn secret(secret: &mut Value) {
    secret.fill("type", "Opaque");
    if let Some(Value::Object(strings)) = secret.unset(&["stringData"]) {
        for (key, value) in strings {
            secret.set(&["data", &key], BASE64_STANDARD.encode(value.text(&[])));
        }
    }
}

/// A service account's secrets are references by name alone.
pub(super) fn prepare_service_account(account: &mut Value) {
    account.each("secrets", |secret| {
        if let Value::Object(fields) = secret {
            fields.retain(|key, _| key == "name");
        }
    });
}

pub(super) fn node_status(status: &mut Value) {
    if status["allocatable"].is_null() {
        fill_entries(status, "allocatable", "capacity");
    }
}

pub(super) fn limit_range(spec: &mut Value) {
    spec.each("limits", |limit| {
        if limit["type"] == "Container" {
            fill_entries(limit, "default", "max");
            fill_entries(limit, "defaultRequest", "default");
            fill_entries(limit, "defaultRequest", "min");
        }
    });
}

pub(super) fn role_binding(binding: &mut Value) {
    binding.within("roleRef", |role| role.fill("apiGroup", RBAC_GROUP));
    binding.each("subjects", |subject| {
        if subject["kind"] == "User" || subject["kind"] == "Group" {
            subject.fill("apiGroup", RBAC_GROUP);
        }
    });
}

pub(super) fn mutating_webhook(webhook: &mut Value) {
    validating_webhook(webhook);
    webhook.fill("reinvocationPolicy", "Never");
}

pub(super) fn validating_webhook(webhook: &mut Value) {
    webhook.fill("failurePolicy", "Fail");
    webhook.fill("matchPolicy", "Equivalent");
    webhook.fill("namespaceSelector", Map::new());
    webhook.fill("objectSelector", Map::new());
    webhook.fill("timeoutSeconds", 10);
    webhook.each("rules", |rule| rule.fill("scope", "*"));
    webhook.if_present("clientConfig", service_port);
}

pub(super) fn custom_resource_definition(spec: &mut Value) {
    spec.if_present("names", |names| {
        if let Some(kind) = names["kind"].as_str().filter(|kind| !kind.is_empty()).map(str::to_owned) {
            names.fill("singular", kind.to_lowercase());
            names.fill("listKind", kind + "List");
        }
    });
    spec.fill("conversion", json!({"strategy": "None"}));
    spec.if_present("conversion", |conversion| {
        conversion.if_present("webhook", |webhook| webhook.if_present("clientConfig", service_port));
    });
}

pub(super) fn service_port(client: &mut Value) {
    client.if_present("service", |service| service.fill("port", 443));
}
