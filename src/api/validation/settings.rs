//! The kinds that configure a cluster rather than run in it. No fault here quotes the data of a Secret.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::field::Field;
use super::metadata;
use super::syntax::{CONFIG_KEY, PATH_SEGMENT, QUALIFIED_NAME, SUBDOMAIN};

const MAX_DATA_BYTES: usize = 1 << 20;
const MAX_USER_PRIORITY: i64 = 1_000_000_000;
const RBAC_GROUP: &str = "rbac.authorization.k8s.io";

pub(super) fn config_map(map: Field, old: Option<&Value>) {
    let (data, binary) = (map.get("data"), map.get("binaryData"));
    data.at_most_bytes(data_size(data, str::len) + data_size(binary, decoded_size), MAX_DATA_BYTES);
    for (key, entry) in data.entries().filter(|(key, _)| binary.key(key).is_set()) {
        entry.showing(&key.into()).invalid("duplicate of key present in binaryData");
    }
    frozen(map, old);
}

pub(super) fn secret(secret: Field, old: Option<&Value>) {
    let data = secret.get("data");
    data.at_most_bytes(data_size(data, decoded_size), MAX_DATA_BYTES);
    let need = |key| {
        data.key(key).present().or_else(|| {
            data.key(key).missing("");
            None
        })
    };
    let need_json = |key| {
        let is_json = |entry: &Field| {
            let bytes = BASE64_STANDARD.decode(entry.text()).unwrap_or_default();
            serde_json::from_slice::<std::collections::HashMap<String, IgnoredAny>>(&bytes).is_ok()
        };
        if let Some(entry) = need(key).filter(|entry| !is_json(entry)) {
            entry.showing(&"<secret contents redacted>".into()).invalid("must be a JSON object");
        }
    };
    match secret.get("type").text() {
        "kubernetes.io/service-account-token" => {
            secret.get("metadata").get("annotations").key("kubernetes.io/service-account.name").require();
        }
        "kubernetes.io/dockercfg" => need_json(".dockercfg"),
        "kubernetes.io/dockerconfigjson" => need_json(".dockerconfigjson"),
        "kubernetes.io/ssh-auth" => _ = data.key("ssh-privatekey").require(),
        "kubernetes.io/tls" => _ = ["tls.crt", "tls.key"].map(need),
        "kubernetes.io/basic-auth" if !data.key("username").is_set() && !data.key("password").is_set() => {
            ["username", "password"].into_iter().for_each(|key| data.key(key).missing(""));
        }
        _ => {}
    }
    super::unchanged(secret, old, &["type"]);
    frozen(secret, old);
}

/// Checks the keys, and adds up the values.
fn data_size(data: Field, size: fn(&str) -> usize) -> usize {
    data.entries()
        .inspect(|(key, entry)| entry.text_matches(key, CONFIG_KEY))
        .map(|(_, entry)| size(entry.text()))
        .sum()
}

fn decoded_size(base64: &str) -> usize {
    base64.trim_end_matches('=').len() * 3 / 4
}

fn frozen(object: Field, old: Option<&Value>) {
    let Some(old) = old.filter(|old| old["immutable"] == true) else { return };
    for name in ["immutable", "data", "binaryData"].into_iter().filter(|name| old[name] != object.value[name]) {
        object.get(name).forbidden("field is immutable when `immutable` is set");
    }
}

pub(super) fn namespace(spec: Field) {
    let finalizers = spec.get("finalizers");
    finalizers.items().for_each(|finalizer| metadata::finalizer_prefix(finalizers.showing(finalizer.value)));
}

pub(super) fn role(role: Field, namespaced: bool) {
    for rule in role.get("rules").items() {
        rule.get("verbs").require();
        let urls = rule.get("nonResourceURLs");
        if !urls.is_set() {
            rule.get("apiGroups").require();
            rule.get("resources").require();
        } else if namespaced {
            urls.invalid("namespaced rules cannot apply to non-resource URLs");
        } else if ["apiGroups", "resources", "resourceNames"].iter().any(|name| rule.get(name).is_set()) {
            urls.invalid("rules cannot apply to both regular resources and non-resource URLs");
        }
    }
    if let Some(selectors) = role.get("aggregationRule").present().map(|rule| rule.get("clusterRoleSelectors")) {
        selectors.require();
        selectors.items().for_each(metadata::selector);
    }
}

pub(super) fn role_binding(binding: Field, old: Option<&Value>, namespaced: bool) {
    let role = binding.get("roleRef");
    role.get("apiGroup").among(&[RBAC_GROUP]);
    role.get("kind").among(if namespaced { &["Role", "ClusterRole"] } else { &["ClusterRole"] });
    role.get("name").required(PATH_SEGMENT);
    super::unchanged(binding, old, &["roleRef"]);
    for subject in binding.get("subjects").items() {
        subject.get("name").require();
        match subject.get("kind").text() {
            "User" | "Group" => subject.get("apiGroup").among(&[RBAC_GROUP]),
            "ServiceAccount" => {
                subject.get("name").optional(SUBDOMAIN);
                subject.get("apiGroup").among(&[""]);
                if !namespaced {
                    subject.get("namespace").require();
                }
            }
            _ => subject.get("kind").among(&["ServiceAccount", "User", "Group"]),
        }
    }
}

pub(super) fn priority_class(class: Field, old: Option<&Value>) {
    match class.get("metadata").get("name") {
        name if name.is("system-node-critical") || name.is("system-cluster-critical") => {}
        name if name.text().starts_with("system-") => name.forbidden("the prefix 'system-' is reserved"),
        _ if class.get("value").number() > MAX_USER_PRIORITY => {
            class.get("value").forbidden(format_args!("a user's priority may be at most {MAX_USER_PRIORITY}"));
        }
        _ => {}
    }
    class.get("preemptionPolicy").one_of(&["PreemptLowerPriority", "Never"]);
    super::unchanged(class, old, &["value", "preemptionPolicy"]);
}

pub(super) fn lease(spec: Field) {
    spec.get("leaseDurationSeconds").at_least(1);
    spec.get("leaseTransitions").at_least(0);
}

/// `is_strict` is for `events.k8s.io`, which asks more of an event than the core group does.
pub(super) fn event(event: Field, old: Option<&Value>, is_strict: bool) {
    let (own, subject) = (event.get("metadata").get("namespace"), event.get("involvedObject").get("namespace"));
    let is_modern = event.get("eventTime").is_set();
    let belongs = match subject.present() {
        Some(subject) => is_modern || subject.value == own.value,
        None => own.is("default") || (is_modern && own.is("kube-system")),
    };
    if !belongs {
        subject.invalid("does not match event.namespace");
    }
    if is_strict && old.is_some() {
        let fixed = [
            "involvedObject",
            "related",
            "action",
            "reason",
            "message",
            "type",
            "eventTime",
            "reportingComponent",
            "reportingInstance",
        ];
        super::unchanged(event, old, &fixed);
    } else if is_strict {
        event.get("eventTime").require();
        event.get("type").among(&["Normal", "Warning"]);
    }
    if is_modern {
        event.get("reportingComponent").required(QUALIFIED_NAME);
        for name in ["reportingInstance", "action", "reason"] {
            event.get(name).require();
        }
        event.get("message").at_most_bytes(event.get("message").text().len(), 1024);
    }
}
