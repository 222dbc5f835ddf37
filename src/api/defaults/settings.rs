//! Defaults of the kinds that configure a cluster rather than run in it: namespaces, secrets, access and extensions.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use super::fill::{Place, fill_entries};
use crate::json::Json;

const RBAC_GROUP: &str = "rbac.authorization.k8s.io";

pub(super) fn namespace(namespace: &mut Place) {
    if let Some(name) = namespace["metadata"].get("name").cloned() {
        namespace.set(&["metadata", "labels", "kubernetes.io/metadata.name"], name);
    }
    namespace.within("status", |status| status.fill("phase", "Active"));
}

pub(super) fn prepare_namespace(object: &mut Place, old: Option<&Value>) {
    // A generated name is known only now.
    namespace(object);
    let mut finalizers = object.items(&["spec", "finalizers"]).to_vec();
    if old.is_none() && !finalizers.iter().any(|finalizer| finalizer == "kubernetes") {
        finalizers.push("kubernetes".into());
        object.set(&["spec", "finalizers"], finalizers);
    }
}

pub(super) fn secret(secret: &mut Place) {
    secret.derive("type", "Opaque");
    if let Some(Value::Object(strings)) = secret.unset(&["stringData"]) {
        for (key, value) in strings {
            secret.set(&["data", &key], BASE64_STANDARD.encode(value.text(&[])));
        }
    }
}

/// A service account's secrets are references by name alone.
pub(super) fn prepare_service_account(account: &mut Place) {
    account.each("secrets", |secret| {
        if let Some(fields) = secret.as_object_mut() {
            fields.retain(|key, _| key == "name");
        }
    });
}

pub(super) fn node_status(status: &mut Place) {
    if status["allocatable"].is_null() {
        fill_entries(status, "allocatable", "capacity");
    }
}

pub(super) fn limit_range(spec: &mut Place) {
    spec.each("limits", |limit| {
        if limit["type"] == "Container" {
            fill_entries(limit, "default", "max");
            fill_entries(limit, "defaultRequest", "default");
            fill_entries(limit, "defaultRequest", "min");
        }
    });
}

pub(super) fn role_binding(binding: &mut Place) {
    binding.within("roleRef", |role| role.fill("apiGroup", RBAC_GROUP));
    binding.each("subjects", |subject| {
        if subject["kind"] == "User" || subject["kind"] == "Group" {
            subject.fill("apiGroup", RBAC_GROUP);
        }
    });
}

pub(super) fn mutating_webhook(webhook: &mut Place) {
    validating_webhook(webhook);
    webhook.fill("reinvocationPolicy", "Never");
}

pub(super) fn validating_webhook(webhook: &mut Place) {
    webhook.fill("failurePolicy", "Fail");
    selectors(webhook);
    webhook.fill("timeoutSeconds", 10);
    webhook.each("rules", |rule| rule.fill("scope", "*"));
    webhook.if_present("clientConfig", service_port);
}

pub(super) fn admission_policy(spec: &mut Place) {
    spec.fill("failurePolicy", "Fail");
    spec.if_present("matchConstraints", matched_resources);
}

pub(super) fn matched_resources(matched: &mut Place) {
    selectors(matched);
    for rules in ["resourceRules", "excludeResourceRules"] {
        matched.each(rules, |rule| rule.fill("scope", "*"));
    }
}

fn selectors(matched: &mut Place) {
    matched.fill("matchPolicy", "Equivalent");
    matched.fill("namespaceSelector", Map::new());
    matched.fill("objectSelector", Map::new());
}

pub(super) fn priority_level(spec: &mut Place) {
    spec.if_present("exempt", |exempt| {
        exempt.fill("nominalConcurrencyShares", 0);
        exempt.fill("lendablePercent", 0);
    });
    spec.if_present("limited", |limited| {
        limited.fill("nominalConcurrencyShares", 30);
        limited.fill("lendablePercent", 0);
        limited.if_present("limitResponse", |response| {
            response.if_present("queuing", |queuing| {
                queuing.fill_zero("handSize", 8);
                queuing.fill_zero("queues", 64);
                queuing.fill_zero("queueLengthLimit", 50);
            });
        });
    });
}

pub(super) fn device_claim(spec: &mut Place) {
    fn request(request: &mut Place) {
        request.fill("allocationMode", "ExactCount");
        if request["allocationMode"] == "ExactCount" {
            request.fill_zero("count", 1);
        }
        request.each("tolerations", |toleration| toleration.fill("operator", "Equal"));
    }
    spec.if_present("devices", |devices| {
        devices.each("requests", |one| {
            one.if_present("exactly", request);
            one.each("firstAvailable", request);
        });
    });
}

pub(super) fn custom_resource_definition(spec: &mut Place) {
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

pub(super) fn service_port(client: &mut Place) {
    client.if_present("service", |service| service.fill("port", 443));
}
