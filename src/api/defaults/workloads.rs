//! Defaults of the kinds that run pods from a template, and of their autoscaler.

use serde_json::{Map, Value, json};

use super::fill::Place;
use super::{pod, storage};
use crate::json::Json;

const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";

pub(super) fn deployment(spec: &mut Place) {
    replica_set(spec);
    spec.fill("revisionHistoryLimit", 10);
    spec.fill("progressDeadlineSeconds", 600);
    spec.within("strategy", |strategy| rolling_update(strategy, "25%", "25%"));
}

pub(super) fn replica_set(spec: &mut Place) {
    spec.fill("replicas", 1);
    pod::template_of(spec);
}

pub(super) fn replication_controller(controller: &mut Place) {
    inherit_template_labels(controller);
    controller.within("spec", |spec| {
        if let Some(labels) = spec["template"]["metadata"].get("labels").cloned() {
            spec.fill("selector", labels);
        }
        replica_set(spec);
    });
}

pub(super) fn daemon_set(set: &mut Place) {
    set.within("metadata", |metadata| metadata.within("annotations", |notes| notes.fill(TEMPLATE_GENERATION, "0")));
    set.within("spec", |spec| {
        spec.fill("revisionHistoryLimit", 10);
        spec.within("updateStrategy", |strategy| rolling_update(strategy, 1, 0));
        pod::template_of(spec);
    });
}

/// Counts the changes of the pod template in an annotation that only the server writes.
pub(super) fn prepare_daemon_set(set: &mut Place, old: Option<&Value>) {
    let count = |set: &Value| set.text(&["metadata", "annotations", TEMPLATE_GENERATION]).parse::<i64>().unwrap_or(0);
    let generation = match old {
        Some(old) => count(old).saturating_add((old["spec"]["template"] != set["spec"]["template"]).into()),
        None => count(set).max(1),
    };
    set.set(&["metadata", "annotations", TEMPLATE_GENERATION], generation.to_string());
}

fn rolling_update(strategy: &mut Place, unavailable: impl Into<Value>, surge: impl Into<Value>) {
    strategy.fill("type", "RollingUpdate");
    if strategy["type"] == "RollingUpdate" {
        strategy.within("rollingUpdate", |rolling| {
            rolling.fill("maxUnavailable", unavailable);
            rolling.fill("maxSurge", surge);
        });
    }
}

pub(super) fn stateful_set(spec: &mut Place) {
    replica_set(spec);
    spec.fill("podManagementPolicy", "OrderedReady");
    spec.fill("revisionHistoryLimit", 10);
    spec.within("updateStrategy", |strategy| {
        strategy.note("type", &"RollingUpdate".into());
        if strategy["type"].is_null() {
            strategy.set(&["type"], "RollingUpdate");
            strategy.fill("rollingUpdate", Map::new());
        }
        if strategy["type"] == "RollingUpdate" && strategy["rollingUpdate"].is_object() {
            strategy.within("rollingUpdate", |rolling| rolling.fill("partition", 0));
        }
    });
    spec.within("persistentVolumeClaimRetentionPolicy", |policy| {
        policy.fill("whenDeleted", "Retain");
        policy.fill("whenScaled", "Retain");
    });
    spec.each("volumeClaimTemplates", |claim| {
        claim.set(&["apiVersion"], "v1");
        claim.set(&["kind"], "PersistentVolumeClaim");
        storage::claim(claim);
    });
}

pub(super) fn job(job: &mut Place) {
    job.within("spec", job_spec);
    // Until it has a selector, its template's labels are not final.
    if job["spec"]["selector"].is_object() {
        inherit_template_labels(job);
    }
}

fn job_spec(spec: &mut Place) {
    if spec["parallelism"].is_null() {
        spec.fill("completions", 1);
        spec.set(&["parallelism"], 1);
    }
    spec.fill("backoffLimit", if spec["backoffLimitPerIndex"].is_null() { 6 } else { i32::MAX });
    spec.fill(
        "podReplacementPolicy",
        if spec["podFailurePolicy"].is_null() { "TerminatingOrFailed" } else { "Failed" },
    );
    spec.fill("completionMode", "NonIndexed");
    spec.fill("manualSelector", false);
    spec.fill("suspend", false);
    job_template(spec);
}

/// Ties a new Job to its pods by its UID, unless its author chose the selector.
pub(super) fn prepare_job(job: &mut Place, old: Option<&Value>) {
    if old.is_none() && job["spec"]["manualSelector"] != true {
        let (name, uid) = (job["metadata"]["name"].clone(), job["metadata"]["uid"].clone());
        job.within("spec", |spec| {
            spec.within("template", |template| {
                for (key, value) in [
                    ("batch.kubernetes.io/controller-uid", &uid),
                    ("batch.kubernetes.io/job-name", &name),
                    ("controller-uid", &uid),
                    ("job-name", &name),
                ] {
                    if template["metadata"]["labels"][key].is_null() {
                        template.set(&["metadata", "labels", key], value.clone());
                    }
                }
            });
            spec.within("selector", |selector| {
                selector.within("matchLabels", |labels| labels.fill("batch.kubernetes.io/controller-uid", uid));
            });
        });
    }
    inherit_template_labels(job);
}

fn inherit_template_labels(object: &mut Place) {
    if let Some(labels) = object["spec"]["template"]["metadata"].get("labels").cloned() {
        object.within("metadata", |metadata| metadata.fill("labels", labels));
    }
}

pub(super) fn cron_job(spec: &mut Place) {
    spec.fill("concurrencyPolicy", "Allow");
    spec.fill("suspend", false);
    spec.fill("successfulJobsHistoryLimit", 3);
    spec.fill("failedJobsHistoryLimit", 1);
    spec.if_present("jobTemplate", |template| template.if_present("spec", job_template));
}

fn job_template(spec: &mut Place) {
    spec.if_present("podFailurePolicy", |policy| {
        policy.each("rules", |rule| rule.each("onPodConditions", |pattern| pattern.fill("status", "True")));
    });
    pod::template_of(spec);
}

/// An autoscaler in `autoscaling/v1`.
pub(super) fn cpu_autoscaler(autoscaler: &mut Place) {
    let has_other_metrics = autoscaler.annotation("autoscaling.alpha.kubernetes.io/metrics").is_some();
    autoscaler.within("spec", |spec| {
        spec.fill("minReplicas", 1);
        spec.fill("targetCPUUtilizationPercentage", (!has_other_metrics).then_some(80));
    });
}

pub(super) fn autoscaler(spec: &mut Place) {
    spec.fill("minReplicas", 1);
    let target = json!({"type": "Utilization", "averageUtilization": 80});
    spec.fill("metrics", json!([{"type": "Resource", "resource": {"name": "cpu", "target": target}}]));
    spec.if_present("behavior", |behavior| {
        let policy = |kind: &str, value: i32| json!({"type": kind, "value": value, "periodSeconds": 15});
        behavior.within("scaleUp", |rules| {
            rules.fill("stabilizationWindowSeconds", 0);
            rules.fill("selectPolicy", "Max");
            rules.fill("policies", [policy("Pods", 4), policy("Percent", 100)]);
        });
        behavior.within("scaleDown", |rules| {
            rules.fill("selectPolicy", "Max");
            rules.fill("policies", [policy("Percent", 100)]);
        });
    });
}
