//! Columns of the kinds that tune a cluster's own machinery: admission, flow control, devices, runtimes and addresses.

use serde_json::Value;

use super::cell::{AGE, Column, NAME, NONE, UNSET, column, condition, is_deleting, join, or, plain, size, text_or};
use crate::json::Json;
use crate::selector;

pub(super) const ADMISSION_POLICY: &[Column] = &[
    NAME,
    column("Validations", |it| size(&it["spec"]["validations"]).into()).of("integer"),
    column("ParamKind", |it| text_or(path(&it["spec"]["paramKind"], &["apiVersion", "kind"]), UNSET)),
    AGE,
];

pub(super) const ADMISSION_BINDING: &[Column] = &[
    NAME,
    column("PolicyName", |it| or(&it["spec"]["policyName"], "")),
    column("ParamRef", |it| match &it["spec"]["paramRef"] {
        named if named["name"].is_string() => {
            format!("{}/{}", named["namespace"].as_str().unwrap_or("*"), named.text(&["name"])).into()
        }
        other => text_or(selector::to_text(&other["selector"]), UNSET),
    }),
    AGE,
];

pub(super) const FLOW_SCHEMA: &[Column] = &[
    NAME,
    column("PriorityLevel", |it| or(&it["spec"]["priorityLevelConfiguration"]["name"], "")),
    column("MatchingPrecedence", |it| it["spec"]["matchingPrecedence"].clone()),
    column("DistinguisherMethod", |it| or(&it["spec"]["distinguisherMethod"]["type"], NONE)),
    AGE,
    column("MissingPL", |it| or(&condition(it, "Dangling")["status"], "?")),
];

pub(super) const PRIORITY_LEVEL: &[Column] = &[
    NAME,
    column("Type", |it| or(&it["spec"]["type"], "")),
    column("NominalConcurrencyShares", |it| count(&it["spec"]["limited"]["nominalConcurrencyShares"])),
    column("Queues", |it| queuing(it, "queues")),
    column("HandSize", |it| queuing(it, "handSize")),
    column("QueueLengthLimit", |it| queuing(it, "queueLengthLimit")),
    AGE,
];

pub(super) const DEVICE_CLAIM: &[Column] = &[
    NAME,
    column("State", |it| {
        let is_allocated = it["status"]["allocation"].is_object();
        let states = [
            ("deleted", is_deleting(it)),
            ("pending", !is_deleting(it) && !is_allocated),
            ("allocated", is_allocated),
            ("reserved", size(&it["status"]["reservedFor"]) > 0),
        ];
        join(states.into_iter().filter(|(_, holds)| *holds).map(|(state, _)| state.into()), ",").into()
    }),
    AGE,
];

pub(super) const DEVICE_SLICE: &[Column] = &[
    NAME,
    column("Node", |it| or(&it["spec"]["nodeName"], "")),
    column("Driver", |it| or(&it["spec"]["driver"], "")),
    column("Pool", |it| or(&it["spec"]["pool"]["name"], "")),
    AGE,
];

pub(super) const RUNTIME_CLASS: &[Column] = &[NAME, column("Handler", |it| or(&it["handler"], "")), AGE];

pub(super) const CSI_NODE: &[Column] =
    &[NAME, column("Drivers", |it| size(&it["spec"]["drivers"]).into()).of("integer"), AGE];

pub(super) const ATTACHMENT: &[Column] = &[
    NAME,
    column("Attacher", |it| or(&it["spec"]["attacher"], "")),
    column("PV", |it| or(&it["spec"]["source"]["persistentVolumeName"], "")),
    column("Node", |it| or(&it["spec"]["nodeName"], "")),
    column("Attached", |it| (it["status"]["attached"] == true).into()).of("boolean"),
    AGE,
];

pub(super) const ADDRESS: &[Column] = &[
    NAME,
    column("ParentRef", |it| {
        let parent = &it["spec"]["parentRef"];
        let resource = path(parent, &["resource", "group"]).replace('/', ".");
        text_or([resource, path(parent, &["namespace", "name"])].join("/").trim_matches('/').into(), NONE)
    }),
];

pub(super) const SERVICE_CIDR: &[Column] =
    &[NAME, column("CIDRs", |it| join(it.items(&["spec", "cidrs"]).iter().map(plain), ",").into()), AGE];

/// Those of the fields that are set, with slashes between them.
fn path(reference: &Value, fields: &[&str]) -> String {
    join(fields.iter().map(|field| plain(&reference[field])).filter(|text| !text.is_empty()), "/")
}

fn queuing(level: &Value, field: &str) -> Value {
    count(level.at(&["spec", "limited", "limitResponse", "queuing", field]))
}

fn count(value: &Value) -> Value {
    if value.is_null() { NONE.into() } else { value.clone() }
}
