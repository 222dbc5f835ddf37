//! What the binder does about one template. `plan` and `explain` ask the same function.

use flotilla_api::json::Json;
use flotilla_api::karmada::binding::TEMPLATE_DIGEST;
use flotilla_api::karmada::policy::{ActivationPreference, PropagationPolicy};
use flotilla_api::key::Revision;
use serde_json::Value;

use super::claim::{self, Candidate};
use super::{DEFERRED, content_digest};

pub struct Choice<'a> {
    /// The one that claims the template.
    pub policy: Option<&'a PropagationPolicy>,
    /// Whether that is lazy, and waits for the template to change.
    pub is_deferred: bool,
    pub step: Step<'a>,
    /// Of the template's content.
    pub digest: String,
    /// What the template's [`DEFERRED`] annotation is to say.
    pub deferred_at: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub enum Step<'a> {
    /// It needs no binding, or has one that was written by hand.
    Leave,
    /// See [`waiting`](super::waiting).
    Wait,
    /// See [`binding`](super::binding). With no policy, it serves its dependents or becomes an orphan.
    Bind(Option<&'a PropagationPolicy>),
}

/// `held` is the template's binding, or null. `is_needed` says whether a workload depends on the template.
pub fn choose<'a>(
    candidates: &[Candidate<'a>],
    (template, revision): (&Value, Revision),
    held: &Value,
    is_needed: bool,
) -> Choice<'a> {
    let (policy, digest) = (claim::winner(candidates, &[template, held]).map(|it| it.policy), content_digest(template));
    let is_deferred = policy.is_some_and(|policy| {
        let seen_at = template.annotation(DEFERRED).or(held.annotation(TEMPLATE_DIGEST));
        let came_last = policy.metadata.resource_version.parse().is_ok_and(|written: Revision| written > revision);
        let was_bound = claim::holder(template) == Some((&policy.metadata.namespace, &policy.metadata.name));
        policy.spec.activation_preference == ActivationPreference::Lazy
            && seen_at.map_or(came_last && !was_bound, |seen| seen == digest)
    });
    let (is_claimed, active) = (claim::holder(held).is_some(), policy.filter(|_| !is_deferred));
    let step = if active.is_none() && !is_needed && held.annotation(TEMPLATE_DIGEST).is_none() {
        Step::Leave
    } else if is_deferred && is_claimed {
        Step::Wait
    } else {
        Step::Bind(active)
    };
    let deferred_at = (is_deferred && !is_claimed).then(|| digest.clone());
    Choice { policy, is_deferred, step, digest, deferred_at }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::bind::claim::Closeness;

    #[test]
    fn a_template_is_bound_left_alone_or_waits() {
        let policy = |activation: &str, written: &str| -> PropagationPolicy {
            let metadata = json!({"namespace": "shop", "name": "p", "resourceVersion": written});
            let spec = json!({"resourceSelectors": [], "placement": {}, "activationPreference": activation});
            serde_json::from_value(json!({"apiVersion": "", "kind": "", "metadata": metadata, "spec": spec})).unwrap()
        };
        let (eager, lazy, earlier_lazy) = (policy("", "9"), policy("Lazy", "9"), policy("Lazy", "1"));
        let template = json!({"metadata": {"namespace": "shop", "name": "conf"}});
        let bound_at = |digest: &str| {
            let mut binding = json!({"metadata": {"annotations": {TEMPLATE_DIGEST: digest}}});
            claim::mark(&mut binding, Some(&eager));
            binding
        };
        let (current, outdated, by_hand) = (bound_at(&content_digest(&template)), bound_at("old"), json!({"spec": {}}));
        for (policy, held, is_needed, expected) in [
            (None, &Value::Null, false, "leave"),
            (None, &by_hand, false, "leave"),
            (None, &Value::Null, true, "bind without terms"),
            (None, &current, false, "bind without terms"),
            (Some(&eager), &by_hand, false, "bind"),
            (Some(&earlier_lazy), &Value::Null, false, "bind"),
            (Some(&lazy), &Value::Null, false, "leave, and note the digest"),
            (Some(&lazy), &Value::Null, true, "bind without terms, and note the digest"),
            (Some(&lazy), &current, false, "wait"),
            (Some(&lazy), &outdated, false, "bind"),
        ] {
            let candidates = Vec::from_iter(policy.map(|policy| Candidate { policy, closeness: Closeness::Kind }));
            let choice = choose(&candidates, (&template, Revision(5)), held, is_needed);
            let step = match choice.step {
                Step::Leave => "leave",
                Step::Wait => "wait",
                Step::Bind(None) => "bind without terms",
                Step::Bind(Some(_)) => "bind",
            };
            let note = if choice.deferred_at.is_some() { ", and note the digest" } else { "" };
            assert_eq!(format!("{step}{note}"), expected, "{held}, needed: {is_needed}");
        }
    }
}
