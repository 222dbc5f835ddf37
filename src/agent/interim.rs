//! Which reports can wait a moment. A copy that is starting changes its status several times in a row, and each report is
//! a write of its Work, its binding and its template.

use std::time::Duration;

use flotilla_api::condition::{self, Condition};
use flotilla_api::karmada::work::{APPLIED, Health, Work, WorkStatus};
use flotilla_interpreter::Interpreter;

/// From a write to the member, or from a report.
pub const LULL: Duration = Duration::from_millis(300);

/// Whether `new` says only that a manifest has been applied and is not healthy yet, and takes back no word of health.
pub fn is_interim(interpreter: &Interpreter, work: &Work, new: &WorkStatus) -> bool {
    let ([manifest], [copy]) = (&work.spec.workload.manifests[..], &new.manifest_statuses[..]) else { return false };
    let is_other = |condition: &&Condition| condition.kind != APPLIED;
    let was_healthy = work.status.manifest_statuses.iter().any(|old| old.health == Some(Health::Healthy));
    copy.health == Some(Health::Unhealthy)
        && !(was_healthy && work.is_applied())
        && condition::find(&new.conditions, APPLIED).is_some_and(Condition::holds)
        && condition::find(&work.status.conditions, APPLIED).is_none_or(Condition::holds)
        && new.conditions.iter().filter(is_other).eq(work.status.conditions.iter().filter(is_other))
        && !interpreter.may_have_finished(manifest, copy.status.as_ref())
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_the_first_steps_of_a_copy_can_wait() {
        let status = |applied: &str, generation: i64, health: &str| {
            let conditions = [json!({"type": APPLIED, "status": applied, "observedGeneration": generation})];
            json!({"conditions": conditions, "manifestStatuses": [{"health": health}]})
        };
        let starting = status("True", 2, "Unhealthy");
        let mut warned = starting.clone();
        warned["conditions"].as_array_mut().unwrap().push(json!({"type": "Warned", "status": "True"}));
        for (old, new, can_wait) in [
            (json!({}), starting.clone(), true),
            (starting.clone(), starting.clone(), true),
            (status("True", 1, "Healthy"), starting.clone(), true),
            (status("True", 2, "Healthy"), starting.clone(), false),
            (status("False", 2, "Unhealthy"), starting.clone(), false),
            (starting.clone(), status("True", 2, "Healthy"), false),
            (json!({}), status("False", 2, "Unhealthy"), false),
            (json!({}), warned, false),
        ] {
            let spec = json!({"workload": {"manifests": [{"apiVersion": "apps/v1", "kind": "Deployment"}]}});
            let work = from_value(json!({"metadata": {"generation": 2}, "spec": spec, "status": old})).unwrap();
            let is_interim = is_interim(&Interpreter::default(), &work, &from_value(new.clone()).unwrap());
            assert_eq!(is_interim, can_wait, "from {old} to {new}");
        }
    }
}
