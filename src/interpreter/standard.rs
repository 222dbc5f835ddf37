//! Reads the conditions and generations that controllers commonly write, much as kstatus does.

use flotilla_api::json::Json;
use serde_json::Value;

use crate::conditions::{find, holds};

/// What stands in for `Ready` where a kind does not have it.
const LIKE_READY: [&str; 3] = ["Available", "Accepted", "Programmed"];

/// Whether the standard conditions that a copy has are all well, and about its present spec. So is having none.
pub fn is_well(live: &Value) -> bool {
    let (status, generation) = (&live["status"], generation(live));
    let is_met = |condition: &Value| condition["status"] == "True" && !lags(condition, generation);
    verdicts(status).all(is_met) && !holds(status, "Stalled") && !holds(status, "Reconciling")
}

/// The same, for a kind whose controller always gives a verdict.
pub fn is_ready(live: &Value) -> bool {
    verdicts(&live["status"]).next().is_some() && is_well(live)
}

/// The conditions that say whether a copy works.
pub fn verdicts(status: &Value) -> impl Iterator<Item = &Value> {
    let kinds: &[&str] = if find(status, "Ready").is_some() { &["Ready"] } else { &LIKE_READY };
    kinds.iter().filter_map(|kind| find(status, kind))
}

/// Whether a status or a condition says that it is about an earlier generation. Argo Rollouts says so in a string.
pub fn lags(part: &Value, generation: i64) -> bool {
    let seen = &part["observedGeneration"];
    seen.as_i64().or_else(|| seen.as_str()?.parse().ok()).is_some_and(|seen| seen < generation)
}

/// Whether a copy of an unknown kind waits for its controller to see its spec.
pub fn is_behind(live: &Value) -> bool {
    // A controller skips what is paused, and one that never sets the field may still write its zero.
    let is_paused = ["suspend", "paused"].iter().any(|field| live.at(&["spec", field]) == true);
    !is_paused && live["status"]["observedGeneration"] != 0 && lags(&live["status"], generation(live))
}

pub fn generation(object: &Value) -> i64 {
    object["metadata"]["generation"].as_i64().unwrap_or(0)
}
