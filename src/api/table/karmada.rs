//! Columns of Karmada's kinds. All but Cluster are custom resources there, so an absent value is a null cell.

use serde_json::Value;

use super::cell::{AGE, Column, NAME, NONE, column, condition, join, or, plain, text_or, wide};
use crate::json::Json;

const CUSTOM_AGE: Column = Column { name: "AGE", ..AGE }.of("date");

pub(super) const CLUSTER: &[Column] = &[
    NAME,
    column("Version", |it| or(&it["status"]["kubernetesVersion"], "")),
    column("Mode", |it| or(&it["spec"]["syncMode"], "")),
    column("Ready", |it| or(&condition(it, "Ready")["status"], "Unknown")),
    AGE,
    wide("Zones", |it| text_or(join(it.items(&["spec", "zones"]).iter().map(plain), ","), NONE)),
    wide("Region", |it| or(&it["spec"]["region"], NONE)),
    wide("Provider", |it| or(&it["spec"]["provider"], NONE)),
    wide("API-Endpoint", |it| or(&it["spec"]["apiEndpoint"], "")),
    wide("Proxy-URL", |it| or(&it["spec"]["proxyURL"], NONE)),
];

pub(super) const POLICY: &[Column] = &[
    NAME,
    column("CONFLICT-RESOLUTION", |it| it["spec"]["conflictResolution"].clone()),
    column("PRIORITY", |it| it["spec"].get("priority").map_or(Value::Null, |priority| plain(priority).into())),
    CUSTOM_AGE,
];

pub(super) const BINDING: &[Column] = &[
    NAME,
    column("SCHEDULED", |it| condition(it, "Scheduled")["status"].clone()),
    column("FULLYAPPLIED", |it| condition(it, "FullyApplied")["status"].clone()),
    CUSTOM_AGE,
    column("HEALTHY", |it| {
        let healthy = copies(it).iter().filter(|copy| copy["applied"] == true && copy["health"] == "Healthy");
        format!("{}/{}", healthy.count(), copies(it).len().max(it.items(&["spec", "clusters"]).len())).into()
    }),
    column("CLUSTERS", clusters),
    wide("READY-PODS", |it| {
        let heard = copies(it).iter().filter(|copy| copy["health"] != "Unknown");
        let ready = heard
            .filter_map(|copy| copy["status"]["readyReplicas"].as_i64().or(copy["status"]["numberReady"].as_i64()));
        ready.reduce(i64::saturating_add).map_or(NONE.into(), |sum| sum.to_string().into())
    }),
];

pub(super) const WORK: &[Column] = &[
    NAME,
    column("WORKLOAD-KIND", |it| it["spec"]["workload"]["manifests"][0]["kind"].clone()),
    column("APPLIED", |it| condition(it, "Applied")["status"].clone()),
    CUSTOM_AGE,
];

const REFERENCE_KIND: Column = column("REFERENCE-KIND", |it| it["spec"]["scaleTargetRef"]["kind"].clone());
const REFERENCE_NAME: Column = column("REFERENCE-NAME", |it| it["spec"]["scaleTargetRef"]["name"].clone());

pub(super) const AUTOSCALER: &[Column] = &[
    NAME,
    REFERENCE_KIND,
    REFERENCE_NAME,
    column("MINPODS", |it| it["spec"]["minReplicas"].clone()).of("integer"),
    column("MAXPODS", |it| it["spec"]["maxReplicas"].clone()).of("integer"),
    column("REPLICAS", |it| it["status"]["currentReplicas"].clone()).of("integer"),
    CUSTOM_AGE,
    wide("TARGETS", super::workloads::targets),
];

pub(super) const CRON_AUTOSCALER: &[Column] = &[NAME, REFERENCE_KIND, REFERENCE_NAME, CUSTOM_AGE];

pub(super) const CUSTOMIZATION: &[Column] = &[
    NAME,
    column("TARGET-API-VERSION", |it| it["spec"]["target"]["apiVersion"].clone()),
    column("TARGET-KIND", |it| it["spec"]["target"]["kind"].clone()),
    CUSTOM_AGE,
];

fn copies(binding: &Value) -> &[Value] {
    binding.items(&["status", "aggregatedStatus"])
}

fn clusters(binding: &Value) -> Value {
    const SHOWN: usize = 3;
    let placed = binding.items(&["spec", "clusters"]).iter().map(|target| target.text(&["name"]));
    let names =
        std::collections::BTreeSet::from_iter(placed.chain(copies(binding).iter().map(|it| it.text(&["clusterName"]))));
    let more = (names.len() > SHOWN).then(|| format!("+{} more", names.len() - SHOWN));
    text_or(join(names.iter().take(SHOWN).map(|name| name.to_string()).chain(more), ","), NONE)
}
