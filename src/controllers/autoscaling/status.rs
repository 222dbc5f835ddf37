//! A FederatedHPA's status, under Kubernetes' names for its conditions. Metrics that only waver are not written.

use std::sync::Arc;

use flotilla_api::condition::{self, Condition};
use flotilla_api::error::ApiError;
use flotilla_api::karmada::autoscaling::{Amount, FederatedHpaStatus, Metric};
use flotilla_api::object::Object;
use flotilla_api::quantity::Quantity;
use flotilla_plan::autoscale::{Decision, Hold, Limit};
use flotilla_store::registry::Registry;

use crate::events::{self, Severity};

pub const ABLE: &str = "AbleToScale";
pub const ACTIVE: &str = "ScalingActive";
pub const DISABLED: &str = "ScalingDisabled";
const LIMITED: &str = "ScalingLimited";
const COMPLETE: &str = "MetricsComplete";

/// By how much of itself a value must move to be written.
const NOTABLE: f64 = 0.05;
const GAPS_SHOWN: usize = 3;
const MAX_GAP: usize = 300;

/// A metric, for a message.
pub fn name(metric: &Metric) -> String {
    let name = metric.source().map_or("", |it| if it.name.is_empty() { &it.metric.name } else { &it.name });
    format!("{:?} metric {name}", metric.kind)
}

pub fn of_decision(decision: Decision) -> [Condition; 2] {
    let (reason, message) = match decision.hold {
        None => ("ReadyForNewScale", "nothing delays a change"),
        Some(Hold::ScaleUpStabilized) => ("ScaleUpStabilized", "fewer replicas were enough within the window"),
        Some(Hold::ScaleDownStabilized) => ("ScaleDownStabilized", "more may have been needed within the window"),
        Some(Hold::MetricsIncomplete) => ("MetricsIncomplete", "it does not scale down until all metrics are known"),
    };
    let able = Condition::new(ABLE, true, reason, message);
    let (reason, message) = match decision.limit {
        None => ("DesiredWithinRange", "the count is within its bounds"),
        Some(Limit::TooFewReplicas) => ("TooFewReplicas", "minReplicas keeps the count up"),
        Some(Limit::TooManyReplicas) => ("TooManyReplicas", "maxReplicas keeps the count down"),
        Some(Limit::ScaleUpLimit) => ("ScaleUpLimit", "the policies for scaling up allow no more yet"),
        Some(Limit::ScaleDownLimit) => ("ScaleDownLimit", "the policies for scaling down allow no fewer yet"),
    };
    [able, Condition::new(LIMITED, decision.limit.is_some(), reason, message)]
}

pub fn of_gaps(gaps: &[String]) -> Condition {
    if gaps.is_empty() {
        return Condition::new(COMPLETE, true, "AllMembersHeard", "every member has answered");
    }
    let mut shown = Vec::from_iter(gaps.iter().take(GAPS_SHOWN).map(|gap| format!("{gap:.MAX_GAP$}")));
    shown.extend((gaps.len() > GAPS_SHOWN).then(|| format!("and {} more", gaps.len() - GAPS_SHOWN)));
    Condition::new(COMPLETE, false, "MetricsIncomplete", shown.join("; "))
}

/// `new` has only the conditions that hold now, without their times.
pub async fn write(
    registry: &Registry,
    object: &Arc<Object>,
    old: &FederatedHpaStatus,
    mut new: FederatedHpaStatus,
) -> Result<(), ApiError> {
    let mut conditions = old.conditions.clone();
    conditions.retain(|old| condition::find(&new.conditions, &old.kind).is_some());
    let mut troubles = Vec::new();
    for one in new.conditions {
        let is_news = condition::find(&old.conditions, &one.kind).is_none_or(|old| old.reason != one.reason);
        if is_news && !one.holds() && one.kind != LIMITED && one.reason != DISABLED {
            troubles.push(one.clone());
        }
        condition::set(&mut conditions, one);
    }
    new.conditions = conditions;
    let is_steady = old.current_metrics.len() == new.current_metrics.len()
        && old.current_metrics.iter().zip(&new.current_metrics).all(|(old, new)| is_near(old, new));
    if is_steady && *old == (FederatedHpaStatus { current_metrics: old.current_metrics.clone(), ..new.clone() }) {
        return Ok(());
    }
    registry.set_status(object, serde_json::json!(new)).await?;
    for trouble in troubles {
        events::record(registry, object, Severity::Warning, &trouble.reason, &trouble.message).await;
    }
    Ok(())
}

fn is_near(old: &Metric, new: &Metric) -> bool {
    let size =
        |it: &Amount| it.average_utilization.map(f64::from).or(it.average_value.or(it.value).map(Quantity::as_float));
    match [old, new].map(|metric| size(&metric.source()?.current)) {
        [Some(old), Some(new)] => (new - old).abs() <= old.abs() * NOTABLE,
        [old, new] => old == new,
    }
}
