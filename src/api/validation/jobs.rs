//! Jobs and CronJobs.

use serde_json::Value;

use super::field::Field;
use super::{metadata, pod};
use crate::json::Json;

/// A Job's name adds 11 characters to its CronJob's, and must fit in a label.
const MAX_CRON_JOB_NAME: usize = 52;

pub(super) fn job(job: Field, old: Option<&Value>) {
    let spec = job.get("spec");
    job_spec(spec);
    let (selector, labels) = (spec.get("selector"), spec.get("template").get("metadata").get("labels"));
    if !selector.is_set() {
        selector.missing("");
    }
    if selector.passes(metadata::selector) && !metadata::selects(selector, labels) {
        labels.invalid("`selector` does not match template `labels`");
    }
    match old {
        None if !spec.get("manualSelector").is_true() => generated_selector(job, selector, labels),
        None => {}
        Some(old) => job_update(spec, old),
    }
}

/// Catches a manifest that was exported from another cluster, with that cluster's UID still in it.
fn generated_selector(job: Field, selector: Field, labels: Field) {
    let (uid, name) = (job.get("metadata").get("uid"), job.get("metadata").get("name"));
    let generated = [
        ("batch.kubernetes.io/controller-uid", uid),
        ("controller-uid", uid),
        ("batch.kubernetes.io/job-name", name),
        ("job-name", name),
    ];
    for (key, wanted) in generated {
        if labels.key(key).value != wanted.value {
            labels.key(key).invalid("is set by the server: leave it out");
        }
    }
    let is_generated = |(key, value): (&str, Field)| {
        generated.iter().any(|(known, wanted)| *known == key && wanted.value == value.value)
    };
    if !selector.get("matchLabels").entries().all(is_generated) {
        selector.invalid("`selector` not auto-generated: leave it out, or set `manualSelector`");
    }
}

fn job_update(spec: Field, old: &Value) {
    let before = &old["spec"];
    let fixed =
        ["selector", "completionMode", "podFailurePolicy", "backoffLimitPerIndex", "managedBy", "successPolicy"];
    super::unchanged(spec, Some(before), &fixed);
    let completions = spec.get("completions");
    if !spec.get("completionMode").is("Indexed") || completions.value != spec.get("parallelism").value {
        completions.immutable(&before["completions"]);
    }
    let template = spec.get("template");
    if *template.value == before["template"] {
        return;
    }
    // Until it first runs, a suspended Job can still be told where to.
    let can_be_steered = before["suspend"] == true && old["status"]["startTime"].is_null();
    let unsteered = |template: &Value| {
        let mut spec = template["spec"].clone();
        for path in [&["nodeSelector"][..], &["tolerations"], &["schedulingGates"], &["affinity", "nodeAffinity"]] {
            spec.unset(path);
        }
        spec.unset_if_empty(&["affinity"]);
        spec
    };
    if !can_be_steered || unsteered(template.value) != unsteered(&before["template"]) {
        template.invalid("field is immutable");
    }
}

fn job_spec(spec: Field) {
    for name in [
        "parallelism",
        "completions",
        "activeDeadlineSeconds",
        "backoffLimit",
        "ttlSecondsAfterFinished",
        "backoffLimitPerIndex",
    ] {
        spec.get(name).at_least(0);
    }
    spec.get("completionMode").one_of(&["NonIndexed", "Indexed"]);
    if !spec.get("completionMode").is("Indexed") {
        spec.get("backoffLimitPerIndex").forbid_if_set("requires indexed completion mode");
    } else if !spec.get("completions").is_set() {
        spec.get("completions").missing("when completion mode is Indexed");
    }
    spec.get("podReplacementPolicy").one_of(&["Failed", "TerminatingOrFailed"]);
    pod::template(spec.get("template"), &[]);
    let restart = spec.get("template").get("spec").get("restartPolicy");
    match restart.text() {
        // The default, so probably left out.
        "Always" => restart.missing(r#"valid values: "OnFailure", "Never""#),
        "OnFailure" if spec.get("podFailurePolicy").is_set() => {
            restart.invalid(r#"must be "Never" with a podFailurePolicy"#)
        }
        _ => {}
    }
}

pub(super) fn cron_job(cron_job: Field) {
    let (name, spec) = (cron_job.get("metadata").get("name"), cron_job.get("spec"));
    if name.text().len() > MAX_CRON_JOB_NAME {
        name.invalid(format_args!("must be no more than {MAX_CRON_JOB_NAME} characters"));
    }
    let schedule = spec.get("schedule");
    if schedule.require() && !is_schedule(schedule.text()) {
        schedule.invalid("must be five fields (minute, hour, day of month, month, day of week) or a name such as @hourly; a zone goes in `timeZone`");
    }
    if let Some(zone) = spec.get("timeZone").present().filter(|zone| crate::time::zone(zone.text()).is_none()) {
        zone.invalid("must be an IANA time zone, such as Europe/Paris");
    }
    spec.get("concurrencyPolicy").one_of(&["Allow", "Forbid", "Replace"]);
    for name in ["startingDeadlineSeconds", "successfulJobsHistoryLimit", "failedJobsHistoryLimit"] {
        spec.get(name).at_least(0);
    }
    let job = spec.get("jobTemplate").get("spec");
    job_spec(job);
    job.get("selector").forbid_if_set("`selector` will be auto-generated");
}

fn is_schedule(schedule: &str) -> bool {
    const MONTHS: &[&str] = &["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
    const DAYS: &[&str] = &["sun", "mon", "tue", "wed", "thu", "fri", "sat"];
    const FIELDS: [(usize, usize, &[&str]); 5] =
        [(0, 59, &[]), (0, 23, &[]), (1, 31, &[]), (1, 12, MONTHS), (0, 6, DAYS)];
    if let Some(name) = schedule.strip_prefix('@') {
        let period = name.strip_prefix("every ").is_some_and(|period| period.parse::<jiff::SignedDuration>().is_ok());
        return period || ["yearly", "annually", "monthly", "weekly", "daily", "midnight", "hourly"].contains(&name);
    }
    let fields: Vec<_> = schedule.split_whitespace().collect();
    fields.len() == FIELDS.len()
        && fields.iter().zip(FIELDS).all(|(field, (least, most, names))| {
            let named = |word: &str| names.iter().position(|name| name.eq_ignore_ascii_case(word)).map(|at| least + at);
            let value =
                |word: &str| word.parse().ok().or_else(|| named(word)).filter(|value| (least..=most).contains(value));
            field.split(',').filter(|range| !range.is_empty()).all(|range| {
                let (span, step) = range.split_once('/').unwrap_or((range, "1"));
                let (from, to) = span.split_once('-').unwrap_or((span, span));
                step.parse::<usize>().is_ok_and(|step| step > 0)
                    && (matches!(from, "*" | "?") || value(from).zip(value(to)).is_some_and(|(from, to)| from <= to))
            })
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn schedules_follow_cron() {
        for good in ["*/5 * * * *", "0 9-17/2 1,15 JAN-mar mon", "0 0 ? * 0", "@hourly", "@every 1h30m"] {
            assert!(is_schedule(good), "{good}");
        }
        for bad in [
            "* * * *",
            "0 0 * * * *",
            "60 * * * *",
            "* * * * 7",
            "5-1 * * * *",
            "*/0 * * * *",
            "@often",
            "TZ=UTC * * * * *",
        ] {
            assert!(!is_schedule(bad), "{bad}");
        }
    }
}
