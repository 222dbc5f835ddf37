//! Columns of the kinds that run pods from a template, and of those that scale and protect them.

use serde_json::Value;

use super::cell::{
    AGE, Column, NAME, NONE, UNKNOWN, UNSET, age, column, condition, each, elapsed, is_deleting, join, number, or,
    plain, selector, size, text_or, wide,
};
use crate::json::Json;
use crate::resource::group_and_version;

const CONTAINERS: Column = wide("Containers", |it| containers(&it["spec"], "name"));
const IMAGES: Column = wide("Images", |it| containers(&it["spec"], "image"));
const SELECTOR: Column = wide("Selector", |it| selector(&it["spec"]["selector"]));
const READY: Column =
    column("Ready", |it| format!("{}/{}", status(it, "readyReplicas"), number(&it["spec"]["replicas"])).into());

pub(super) const DEPLOYMENT: &[Column] = &[
    NAME,
    READY,
    column("Up-to-date", |it| status(it, "updatedReplicas")),
    column("Available", |it| status(it, "availableReplicas")),
    AGE,
    CONTAINERS,
    IMAGES,
    SELECTOR,
];

pub(super) const STATEFUL_SET: &[Column] = &[NAME, READY, AGE, CONTAINERS, IMAGES];

pub(super) const REPLICA_SET: &[Column] = &[
    NAME,
    column("Desired", |it| number(&it["spec"]["replicas"]).into()).of("integer"),
    column("Current", |it| status(it, "replicas")).of("integer"),
    column("Ready", |it| status(it, "readyReplicas")).of("integer"),
    AGE,
    CONTAINERS,
    IMAGES,
    SELECTOR,
];

pub(super) const DAEMON_SET: &[Column] = &[
    NAME,
    column("Desired", |it| status(it, "desiredNumberScheduled")).of("integer"),
    column("Current", |it| status(it, "currentNumberScheduled")).of("integer"),
    column("Ready", |it| status(it, "numberReady")).of("integer"),
    column("Up-to-date", |it| status(it, "updatedNumberScheduled")).of("integer"),
    column("Available", |it| status(it, "numberAvailable")).of("integer"),
    column("Node Selector", |it| selector(&it["spec"]["template"]["spec"]["nodeSelector"])),
    AGE,
    CONTAINERS,
    IMAGES,
    SELECTOR,
];

pub(super) const JOB: &[Column] = &[
    NAME,
    column("Status", |it| job_state(it).into()),
    column("Completions", job_completions),
    column("Duration", |it| {
        elapsed(&it["status"]["startTime"], &it["status"]["completionTime"]).unwrap_or_default().into()
    }),
    AGE,
    CONTAINERS,
    IMAGES,
    SELECTOR,
];

pub(super) const CRON_JOB: &[Column] = &[
    NAME,
    column("Schedule", |it| or(&it["spec"]["schedule"], "")),
    column("Timezone", |it| or(&it["spec"]["timeZone"], NONE)),
    column("Suspend", |it| if it["spec"]["suspend"] == true { "True" } else { "False" }.into()).of("boolean"),
    column("Active", |it| size(&it["status"]["active"]).into()).of("integer"),
    column("Last Schedule", |it| it["status"].get("lastScheduleTime").map_or(NONE.into(), |time| age(time).into())),
    AGE,
    wide("Containers", |it| containers(&it["spec"]["jobTemplate"]["spec"], "name")),
    wide("Images", |it| containers(&it["spec"]["jobTemplate"]["spec"], "image")),
    wide("Selector", |it| selector(&it["spec"]["jobTemplate"]["spec"]["selector"])),
];

pub(super) const POD_TEMPLATE: &[Column] = &[
    NAME,
    column("Containers", |it| containers(it, "name")),
    column("Images", |it| containers(it, "image")),
    column("Pod Labels", |it| selector(&it["template"]["metadata"]["labels"])),
];

pub(super) const CONTROLLER_REVISION: &[Column] =
    &[NAME, column("Controller", controller), column("Revision", |it| number(&it["revision"]).into()), AGE];

pub(super) const AUTOSCALER: &[Column] = &[
    NAME,
    column("Reference", |it| join(["kind", "name"].map(|key| plain(&it["spec"]["scaleTargetRef"][key])), "/").into()),
    column("Targets", targets),
    column("MinPods", |it| or(&it["spec"]["minReplicas"], UNSET)),
    column("MaxPods", |it| number(&it["spec"]["maxReplicas"]).into()),
    column("Replicas", |it| status(it, "currentReplicas")),
    AGE,
];

pub(super) const DISRUPTION_BUDGET: &[Column] = &[
    NAME,
    column("Min Available", |it| or(&it["spec"]["minAvailable"], "N/A")),
    column("Max Unavailable", |it| or(&it["spec"]["maxUnavailable"], "N/A")),
    column("Allowed Disruptions", |it| status(it, "disruptionsAllowed")).of("integer"),
    AGE,
];

fn status(object: &Value, counter: &str) -> Value {
    number(&object["status"][counter]).into()
}

fn containers(owner: &Value, field: &str) -> Value {
    each(&owner["template"]["spec"]["containers"], field).into()
}

fn job_state(job: &Value) -> &'static str {
    let first = |kinds: &[&'static str]| kinds.iter().copied().find(|kind| condition(job, kind)["status"] == "True");
    first(&["Complete", "Failed"])
        .or(is_deleting(job).then_some("Terminating"))
        .or_else(|| first(&["Suspended", "FailureTarget", "SuccessCriteriaMet"]))
        .unwrap_or("Running")
}

fn job_completions(job: &Value) -> Value {
    let succeeded = status(job, "succeeded");
    match (job["spec"]["completions"].as_i64(), number(&job["spec"]["parallelism"])) {
        (Some(wanted), _) => format!("{succeeded}/{wanted}"),
        (None, parallel @ 2..) => format!("{succeeded}/1 of {parallel}"),
        (None, _) => format!("{succeeded}/1"),
    }
    .into()
}

fn controller(object: &Value) -> Value {
    let owner = object.items(&["metadata", "ownerReferences"]).iter().find(|owner| owner["controller"] == true);
    owner.map_or(NONE.into(), |owner| {
        let kind = format!("{}.{}", owner.text(&["kind"]), group_and_version(owner.text(&["apiVersion"])).0);
        format!("{}/{}", kind.trim_end_matches('.').to_lowercase(), owner.text(&["name"])).into()
    })
}

pub(super) fn targets(autoscaler: &Value) -> Value {
    let metrics = autoscaler.items(&["spec", "metrics"]);
    let shown = metrics
        .iter()
        .enumerate()
        .take(2)
        .map(|(at, metric)| target(metric, &autoscaler["status"]["currentMetrics"][at]));
    let more = if metrics.len() > 2 { format!(" + {} more...", metrics.len() - 2) } else { String::new() };
    text_or(join(shown, ", ") + &more, NONE)
}

fn target(metric: &Value, measured: &Value) -> String {
    let sources = ["resource", "containerResource", "pods", "object", "external"];
    let Some(source) = sources.into_iter().find(|source| metric[source].is_object()) else {
        return "<unknown type>".into();
    };
    let target = &metric[source]["target"];
    let amount =
        ["averageValue", "averageUtilization"].into_iter().find(|amount| !target[amount].is_null()).unwrap_or("value");
    let unit = if amount == "averageUtilization" { "%" } else { "" };
    let current = measured[source]["current"].get(amount).map_or(UNKNOWN.into(), |current| plain(current) + unit);
    let ratio = format!("{current}/{}{unit}", plain(&target[amount]));
    match (source, amount) {
        ("resource" | "containerResource", _) => format!("{}: {ratio}", metric.text(&[source, "name"])),
        ("object" | "external", "averageValue") => ratio + " (avg)",
        _ => ratio,
    }
}
