//! Asks the members that run a workload for its pods and its metrics, and makes one reading of each metric.
//!
//! The hub asks with full rights, so every path here is inside the autoscaler's own namespace.

use std::sync::Arc;
use std::time::Duration;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::autoscaling::{Combine, FederatedHpa, Metric, MetricType, Source};
use flotilla_api::karmada::binding::{ResourceBinding, TargetCluster};
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::placement::Strategy;
use flotilla_api::resource::Catalog;
use flotilla_api::selector;
use flotilla_api::user::User;
use flotilla_client::{Client, collection_path, escape, object_path, within};
use flotilla_members::Members;
use flotilla_pki::{ADMIN_USER, MASTERS};
use flotilla_plan::autoscale::{self, Phase, Reading, Spread};
use futures::future::join_all;
use serde_json::{Value, json};

use super::samples;
use super::target::{self, Target};
use crate::Context;

/// For each request. A member that takes longer is silent.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Survey {
    pub spread: Spread,
    /// One for each metric, or why there is none.
    pub readings: Vec<Result<Reading, String>>,
    /// What the readings lack.
    pub gaps: Vec<String>,
}

/// A member that has answered.
struct Heard<'a> {
    cluster: &'a str,
    pods: Vec<Value>,
    /// One for each metric.
    replies: Vec<Result<Value, ApiError>>,
}

pub async fn take(
    context: &Context,
    members: &Members,
    autoscaler: &FederatedHpa,
    (target, binding): (&Target, &ResourceBinding),
) -> Survey {
    let user = Arc::new(User { username: ADMIN_USER.into(), groups: vec![MASTERS.into()], ..User::default() });
    let (catalog, placed) = (context.registry.catalog(), &binding.spec.clusters);
    let asking = placed.iter().map(|TargetCluster { name, .. }| {
        // An object of the same name that the hub did not make has neither.
        let has_copy = target::report(context, binding, name).is_some_and(|it| it.applied || it.status.is_some());
        let (client, catalog) = (members.client_as(name, user.clone()), &catalog);
        async move {
            if !has_copy {
                return Err(ApiError::unavailable("it is not ready, or has no copy yet"));
            }
            ask(name, &client, catalog, target, &autoscaler.spec.metrics).await
        }
    });
    let (mut heard, mut gaps, mut unheard) = (Vec::new(), Vec::new(), 0);
    for (cluster, answer) in placed.iter().zip(join_all(asking).await) {
        match answer {
            Ok(answer) => heard.push(answer),
            Err(error) => {
                unheard = cluster.replicas.saturating_add(unheard);
                gaps.push(format!("cluster {}: {}", cluster.name, error.message));
            }
        }
    }
    // Its pods may still take a part of the load.
    let leaving = binding.spec.graceful_eviction_tasks.iter();
    gaps.extend(leaving.map(|task| format!("cluster {}: its replicas are moving", task.from_cluster)));

    let spread = match target::strategy(binding) {
        Strategy::Duplicated => Spread::Duplicated { copies: placed.len() as i32, heard: heard.len() as i32 },
        _ => Spread::Divided { unheard },
    };
    let indexes = 0..autoscaler.spec.metrics.len();
    let readings = indexes.map(|index| read(autoscaler, index, &heard, &mut gaps)).collect();
    Survey { spread, readings, gaps }
}

async fn ask<'a>(
    cluster: &'a str,
    client: &Client,
    catalog: &Catalog,
    Target { object, resource, .. }: &Target,
    metrics: &[Metric],
) -> Result<Heard<'a>, ApiError> {
    let namespace = &*object.key.namespace;
    // An override may have changed the selector, and a custom kind has one only in the member.
    let copy = object_path(&resource.api_version, &resource.plural, namespace, &object.key.name);
    let scale = get(client, &format!("{copy}/scale")).await?;
    let selector = scale.text(&["status", "selector"]);
    let pods = async {
        if selector.is_empty() {
            return Ok(Vec::new());
        }
        let all = collection_path("v1", "pods", namespace);
        let mut list = get(client, &format!("{all}?resourceVersion=0&labelSelector={}", escape(selector))).await?;
        Ok::<_, ApiError>(list.items_mut(&["items"]).iter_mut().map(Value::take).collect())
    };
    let replies = metrics.iter().map(|metric| measure(client, catalog, namespace, selector, metric));
    let (pods, replies) = tokio::join!(pods, join_all(replies));
    Ok(Heard { cluster, pods: pods?, replies })
}

async fn measure(
    client: &Client,
    catalog: &Catalog,
    namespace: &str,
    selector: &str,
    metric: &Metric,
) -> Result<Value, ApiError> {
    let source = metric.source().ok_or_else(|| ApiError::bad_request("it has no source of its type"))?;
    let is_of_whole = matches!(metric.kind, MetricType::Object | MetricType::External);
    if selector.is_empty() && (!is_of_whole || source.target.average_value.is_none()) {
        return Err(ApiError::bad_request("its scale has no selector: give the CRD a labelSelectorPath"));
    }
    let series = source.metric.selector.as_ref().map(|it| selector::to_text(&json!(it))).unwrap_or_default();
    let (name, series, pods) =
        (escape(&source.metric.name).to_string(), escape(&series).to_string(), escape(selector).to_string());
    let (group, versions, rest): (_, &[&str], _) = match metric.kind {
        MetricType::External => ("external.metrics.k8s.io", &["v1beta1"], format!("{name}?labelSelector={series}")),
        MetricType::Object => {
            let object = described(catalog, source)?;
            ("custom.metrics.k8s.io", &["v1beta2", "v1beta1"], format!("{object}/{name}?metricLabelSelector={series}"))
        }
        MetricType::Pods => {
            let rest = format!("pods/*/{name}?labelSelector={pods}&metricLabelSelector={series}");
            ("custom.metrics.k8s.io", &["v1beta2", "v1beta1"], rest)
        }
        _ => ("metrics.k8s.io", &["v1beta1"], format!("pods?labelSelector={pods}")),
    };
    for version in versions {
        match get(client, &format!("/apis/{group}/{version}/namespaces/{namespace}/{rest}")).await {
            Err(error) if error.code == 404 => {}
            reply => return reply,
        }
    }
    Err(ApiError::new(404, "NotFound", format!("it does not serve this metric in {group}")))
}

/// The part of a path that names an Object metric's object. A Namespace is always the autoscaler's own.
fn described(catalog: &Catalog, source: &Source) -> Result<String, ApiError> {
    let Identity { group, kind, name, .. } = Identity::of(&source.described_object);
    match catalog.all().iter().find(|resource| resource.is(group, kind)) {
        Some(_) if (group, kind) == ("", "Namespace") => Ok("metrics".into()),
        Some(it) if it.namespaced && group.is_empty() => Ok(format!("{}/{}", it.plural, escape(name))),
        Some(it) if it.namespaced => Ok(format!("{}.{group}/{}", it.plural, escape(name))),
        _ => Err(ApiError::bad_request(format!("{kind} is not a namespaced kind that the hub serves"))),
    }
}

async fn get(client: &Client, path: &str) -> Result<Value, ApiError> {
    within(PATIENCE, client.get(path)).await
}

fn read(autoscaler: &FederatedHpa, index: usize, heard: &[Heard], gaps: &mut Vec<String>) -> Result<Reading, String> {
    let metric = &autoscaler.spec.metrics[index];
    let source = metric.source().ok_or("it has no source of its type")?;
    let mut note = |member: &Heard| {
        let why = member.replies[index].as_ref().map_or_else(|error| &*error.message, |_| "it has no value");
        gaps.push(format!("cluster {}: {}: {why}", member.cluster, super::status::name(metric)));
    };
    if !matches!(metric.kind, MetricType::Object | MetricType::External) {
        let mut all = Vec::new();
        for member in heard {
            let list = member.replies[index].as_ref().unwrap_or(&Value::Null);
            let found =
                if metric.kind == MetricType::Pods { samples::custom(list) } else { samples::usage(list, source) };
            let pods = member.pods.iter().map(|pod| samples::pod(pod, source, found.get(pod.name()).copied()));
            let pods = Vec::from_iter(pods);
            let running = || pods.iter().filter(|pod| pod.phase == Phase::Running);
            if list.is_null() || running().count() > 0 && running().all(|pod| pod.sample.is_none()) {
                note(member);
            }
            all.extend(pods);
        }
        return Ok(Reading::Pods(all));
    }

    let how = autoscaler.combine(metric.kind, &source.metric.name);
    let value_of = |member: &Heard| samples::total(member.replies[index].as_ref().ok()?);
    let value = autoscale::combine(how, heard.iter().filter_map(value_of));
    for member in heard.iter().filter(|member| value_of(member).is_none()) {
        // A number that is the same everywhere needs an adapter in only one member.
        let is_unserved = member.replies[index].as_ref().is_err_and(|error| error.code == 404);
        if !(is_unserved && how == Combine::Max && value.is_some()) {
            note(member);
        }
    }
    let pods = heard.iter().flat_map(|member| &member.pods).map(|pod| samples::pod(pod, source, None));
    let ready = pods.filter(|pod| pod.phase == Phase::Running && matches!(pod.readiness, Some((true, _)))).count();
    Ok(Reading::Whole { value: value.ok_or("no member has a value")?, ready })
}
