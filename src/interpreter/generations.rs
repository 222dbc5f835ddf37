//! Tells whether a member's status is about the template's present spec, by way of two generations: the template's
//! that the copy was made from, and the copy's own that its controller has seen.

use flotilla_api::json::Json;
use flotilla_api::karmada::binding::AggregatedStatusItem;
use flotilla_api::well_known::TEMPLATE_GENERATION;
use serde_json::Value;

use super::conditions;

/// Adds both to the status that is reported of a copy.
pub fn stamp(status: &mut Value, live: &Value) {
    let template_generation = live.annotation(TEMPLATE_GENERATION).and_then(|text| text.parse::<i64>().ok());
    status.set(&["generation"], live["metadata"]["generation"].clone());
    status.set(&["resourceTemplateGeneration"], template_generation);
}

pub fn unstamp(status: &mut Value) {
    status.unset(&["generation"]);
    status.unset(&["resourceTemplateGeneration"]);
}

pub fn all_observed(template: &Value, items: &[AggregatedStatusItem]) -> bool {
    items.iter().all(|item| item.status.as_ref().is_some_and(|status| is_current(template, status)))
}

pub fn is_current(template: &Value, status: &Value) -> bool {
    let number = |value: &Value| value.as_i64().unwrap_or(0);
    // A controller that has a `Ready` condition may say it there, or not at all.
    let in_ready =
        conditions::find(status, "Ready").map(|ready| ready["observedGeneration"].as_i64().unwrap_or(i64::MAX));
    number(&status["resourceTemplateGeneration"]) >= number(&template["metadata"]["generation"])
        && status["observedGeneration"].as_i64().or(in_ready).unwrap_or(0) >= number(&status["generation"])
}
