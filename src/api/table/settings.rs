//! Columns of the kinds that configure a cluster rather than run in it.

use serde_json::Value;

use super::cell::{AGE, Column, NAME, NONE, column, condition, duration, join, number, or, plain, size, wide};
use crate::json::Json;

pub(super) const NAMESPACE: &[Column] = &[NAME, column("Status", |it| or(&it["status"]["phase"], "")), AGE];

pub(super) const CONFIG_MAP: &[Column] =
    &[NAME, column("Data", |it| (size(&it["data"]) + size(&it["binaryData"])).into()), AGE];

pub(super) const SECRET: &[Column] =
    &[NAME, column("Type", |it| or(&it["type"], "")), column("Data", |it| size(&it["data"]).into()), AGE];

pub(super) const SERVICE_ACCOUNT: &[Column] = &[NAME, column("Secrets", |it| size(&it["secrets"]).into()), AGE];

pub(super) const LEASE: &[Column] = &[NAME, column("Holder", |it| or(&it["spec"]["holderIdentity"], "")), AGE];

pub(super) const WEBHOOKS: &[Column] =
    &[NAME, column("Webhooks", |it| size(&it["webhooks"]).into()).of("integer"), AGE];

pub(super) const QUOTA: &[Column] =
    &[NAME, column("Request", |it| usage(it, false)), column("Limit", |it| usage(it, true)), AGE];

pub(super) const PRIORITY_CLASS: &[Column] = &[
    NAME,
    column("Value", |it| number(&it["value"]).into()).of("integer"),
    column("Global-Default", |it| (it["globalDefault"] == true).into()).of("boolean"),
    AGE,
    column("PreemptionPolicy", |it| or(&it["preemptionPolicy"], "")),
];

pub(super) const ROLE_BINDING: &[Column] = &[
    NAME,
    column("Role", |it| format!("{}/{}", it.text(&["roleRef", "kind"]), it.text(&["roleRef", "name"])).into()),
    AGE,
    wide("Users", |it| subjects(it, "User")),
    wide("Groups", |it| subjects(it, "Group")),
    wide("ServiceAccounts", |it| subjects(it, "ServiceAccount")),
];

pub(super) const SIGNING_REQUEST: &[Column] = &[
    NAME,
    AGE,
    column("SignerName", |it| or(&it["spec"]["signerName"], NONE)),
    column("Requestor", |it| or(&it["spec"]["username"], "")),
    column("RequestedDuration", |it| it["spec"]["expirationSeconds"].as_i64().map_or(NONE.into(), duration).into()),
    column("Condition", |it| {
        let has = |kind: &&str| !condition(it, kind).is_null();
        let decision = ["Denied", "Approved"].into_iter().find(has).unwrap_or("Pending");
        let issued = it["status"].get("certificate").map(|_| "Issued");
        Vec::from_iter([Some(decision), Some("Failed").filter(has), issued].into_iter().flatten()).join(",").into()
    }),
];

pub(super) const API_SERVICE: &[Column] = &[
    NAME,
    column("Service", |it| match &it["spec"]["service"] {
        Value::Null => "Local".into(),
        service => format!("{}/{}", service.text(&["namespace"]), service.text(&["name"])).into(),
    }),
    column("Available", |it| {
        let available = condition(it, "Available");
        match (available.text(&["status"]), available.text(&["reason"])) {
            ("", _) => "Unknown".into(),
            (status @ "True", _) | (status, "") => status.into(),
            (status, reason) => format!("{status} ({reason})").into(),
        }
    }),
    AGE,
];

fn usage(quota: &Value, limits: bool) -> Value {
    let hard = quota["status"]["hard"]
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, _)| name.starts_with("limits.") == limits);
    let used = |name: &str| quota["status"]["used"][name].as_str().unwrap_or("0");
    join(hard.map(|(name, hard)| format!("{name}: {}/{}", used(name), plain(hard))), ", ").into()
}

fn subjects(binding: &Value, kind: &str) -> Value {
    let name = |subject: &Value| match kind {
        "ServiceAccount" => format!("{}/{}", subject.text(&["namespace"]), subject.text(&["name"])),
        _ => plain(&subject["name"]),
    };
    join(binding.items(&["subjects"]).iter().filter(|subject| subject["kind"] == kind).map(name), ", ").into()
}
