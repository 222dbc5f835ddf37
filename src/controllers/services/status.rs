//! Says what keeps a Service's endpoints from flowing: in a MultiClusterService's conditions, or a ServiceExport's events.

use std::collections::BTreeMap;

use flotilla_api::condition::{self, Condition};
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::{FULLY_APPLIED, SCHEDULED};
use flotilla_api::karmada::endpoints::{MAX_ENDPOINTS, Report};
use flotilla_api::karmada::work::{APPLIED, WorkStatus};
use flotilla_api::object::Object;
use flotilla_store::registry::Registry;
use serde::Deserialize;
use serde_json::json;

use super::exposure::{Exposure, Multi, port_names};
use crate::events::{self, Severity};

/// The statuses of the Works that ask, and the reports in them, by cluster.
pub type Answers<'a> = (&'a BTreeMap<String, WorkStatus>, &'a BTreeMap<String, Report>);

/// `deliveries` are the Works that carry slices, each with its cluster.
pub async fn report(
    registry: &Registry,
    exposure: &Exposure,
    answers: Answers<'_>,
    deliveries: Vec<(&str, &Object)>,
) -> Result<(), ApiError> {
    if let Some(export) = &exposure.export
        && let Some(problem) = exposure.exporters.iter().find_map(|cluster| collection_problem(cluster, answers))
    {
        events::record(registry, export, Severity::Warning, "CollectEndpointsFailed", &problem).await;
    }
    let Some(multi) = &exposure.multi else { return Ok(()) };
    let (spec, mut conditions) = (&multi.parsed.spec, multi.parsed.status.conditions.clone());
    let mut set = |kind: &str, success: &str, problem: Option<String>| {
        let reason = format!("{kind}{}", if problem.is_none() { "Succeed" } else { "Failed" });
        let message = problem.as_deref().unwrap_or(success);
        let new = Condition::new(kind, problem.is_none(), &reason, &message[..message.floor_char_boundary(2048)]);
        condition::set(&mut conditions, Condition { observed_generation: Some(multi.object.meta.generation), ..new });
    };
    let silent = |cluster: &String| match (exposure.live.contains(cluster), answers.1.contains_key(cluster)) {
        (false, _) => Some(format!("cluster {cluster} is not ready, so its endpoints are withdrawn")),
        (true, false) => Some(format!("cluster {cluster} has not reported its endpoints yet")),
        (true, true) => None,
    };
    let uncollected = |cluster: &String| collection_problem(cluster, answers).or_else(|| silent(cluster));
    let problem = spec_problem(multi).or_else(|| exposure.providers.iter().find_map(uncollected));
    set("EndpointSliceCollected", "The providers' endpoints are on the hub.", problem);
    if spec.is_cross_cluster() {
        set("ServiceApplied", "The Service is in its providers and consumers.", service_problem(multi));
        let problem = missing_service(multi).or_else(|| deliveries.into_iter().find_map(delivery_problem));
        set("EndpointSliceDispatched", "The collected endpoints are sent to the consumers.", problem);
    }
    registry.edit(&multi.object, |new| new.set(&["status", "conditions"], json!(conditions))).await.map(drop)
}

fn collection_problem(cluster: &str, (statuses, reports): Answers) -> Option<String> {
    let omitted = reports.get(cluster).map(Report::omitted).filter(|omitted| *omitted > 0);
    let omitted =
        omitted.map(|_| format!("cluster {cluster}: only {MAX_ENDPOINTS} endpoints of a Service are collected"));
    statuses.get(cluster).and_then(|status| refusal(cluster, status)).or(omitted)
}

fn delivery_problem((cluster, work): (&str, &Object)) -> Option<String> {
    #[derive(Deserialize)]
    struct Reported {
        status: WorkStatus,
    }
    refusal(cluster, &work.parse::<Reported>().ok()?.status)
}

pub fn refusal(cluster: &str, status: &WorkStatus) -> Option<String> {
    let applied = condition::find(&status.conditions, APPLIED).filter(|applied| !applied.holds())?;
    Some(format!("cluster {cluster}: {}", applied.message))
}

fn missing_service(multi: &Multi) -> Option<String> {
    multi.service.is_none().then(|| format!("the hub has no Service {} in this namespace", multi.object.key.name))
}

fn spec_problem(multi: &Multi) -> Option<String> {
    let Some(service) = &multi.service else { return missing_service(multi) };
    let unknown = multi.parsed.spec.ports.iter().find(|exposed| port_names(service, exposed).is_empty());
    let unknown = unknown.map(|port| format!("the Service has no port {} {}", port.port, port.name).trim_end().into());
    unknown.or_else(|| multi.strangers.first().map(|name| format!("no cluster named {name} has joined")))
}

fn service_problem(multi: &Multi) -> Option<String> {
    let Some(binding) = &multi.binding else {
        return missing_service(multi).or_else(|| Some("the Service has no binding yet".into()));
    };
    let conditions = &binding.status.conditions;
    let unscheduled = condition::find(conditions, SCHEDULED).filter(|scheduled| !scheduled.holds());
    let unapplied = binding.status.aggregated_status.iter().find(|item| !item.applied).map(|item| {
        let why = if item.applied_message.is_empty() { "not applied yet" } else { &item.applied_message };
        format!("cluster {}: {why}", item.cluster_name)
    });
    let pending = (!condition::holds(conditions, FULLY_APPLIED)).then(|| "the Service is on its way".into());
    unscheduled.map(|scheduled| scheduled.message.clone()).or(unapplied).or(pending)
}
