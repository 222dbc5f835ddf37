//! Tells whether a copy may have moved away from its manifest, and reports the drift that is not to be mended.
//!
//! A false alarm costs one apply that changes nothing, so the checks lean that way.

use flotilla_api::compare::covers;
use flotilla_api::condition::{self, Condition};
use flotilla_api::json::Json;
use flotilla_api::karmada::policy::DriftPolicy;
use flotilla_api::karmada::work::{DRIFTED, Work};
use flotilla_api::{digest, schema};
use serde_json::Value;

/// Like [`covers`], for a whole object. An override or a script may write what a server stores differently, such as a
/// zero that it leaves out or a quantity that it respells.
pub fn covers_as_stored(live: &Value, desired: &Value) -> bool {
    let once_normalized = |schema| {
        let mut stored = desired.clone();
        schema::normalize(schema, &mut stored).is_ok_and(|unknown| unknown.is_empty()) && covers(live, &stored)
    };
    covers(live, desired)
        || schema::of(desired.text(&["apiVersion"]), desired.text(&["kind"])).is_some_and(once_normalized)
}

/// Changes whenever anything but the metadata and the status does.
pub fn body_digest(live: &Value) -> String {
    let fields = live.as_object().into_iter().flatten();
    digest::of(&fields.filter(|(key, _)| !matches!(key.as_str(), "metadata" | "status")).collect::<Vec<_>>())
}

/// Sets a Work's `Drifted` condition. A turn that neither found drift nor applied the manifests has nothing to say.
pub fn report(conditions: &mut Vec<Condition>, work: &Work, drift: Option<&str>, is_applied: bool) {
    if work.spec.drift_policy == DriftPolicy::Mend {
        conditions.retain(|condition| condition.kind != DRIFTED);
    } else if work.spec.suspend_dispatching != Some(true) && (is_applied || drift.is_some()) {
        let reason = if drift.is_some() { "CopyDiffers" } else { "CopyMatches" };
        let new = Condition::new(DRIFTED, drift.is_some(), reason, drift.unwrap_or_default());
        condition::set(conditions, Condition { observed_generation: Some(work.metadata.generation), ..new });
    }
}

/// Whether a missing copy is drift that is only to be reported: the Work, as it is now, has had one.
pub fn leaves_missing(work: &Work) -> bool {
    let reported = condition::find(&work.status.conditions, DRIFTED).and_then(|drifted| drifted.observed_generation);
    work.spec.drift_policy == DriftPolicy::Report && reported == Some(work.metadata.generation)
}
