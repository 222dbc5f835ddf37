//! The events of a template's successful steps, with Karmada's reasons, read from its binding, and its members' warnings.

use std::sync::Arc;

use flotilla_api::karmada::binding::{FULLY_APPLIED, ResourceBinding, SCHEDULED};
use flotilla_api::karmada::identity::Identity;
use flotilla_api::object::Object;
use flotilla_api::selector::FieldSelector;
use flotilla_api::user::User;
use flotilla_api::well_known::{CLUSTER_POLICY_NAME, CLUSTERS, EVENTS, POLICY_NAME};
use flotilla_api::{condition, digest};
use flotilla_store::registry::unclaimed::UNCLAIMED;
use serde_json::json;

use crate::ApiServer;
use crate::action::{Action, ResourceTarget};

const NO_POLICY: &str = "NoPolicy";
const CLUSTERS_NAMED: usize = 10;

/// Those of the one object that `fields` names, if it names one, and warnings. `asked` is the namespace of the request.
pub(super) async fn events(
    server: &ApiServer,
    user: &User,
    asked: &str,
    fields: &FieldSelector,
) -> (Vec<Arc<Object>>, Vec<String>) {
    let (mut events, mut warnings) = (Vec::new(), Vec::new());
    let Some(name) = fields.required("involvedObject.name") else { return (events, warnings) };
    // Argo CD names no kind, nor does kubectl when it describes a pod.
    let kind = fields.required("involvedObject.kind");
    if kind.is_none_or(|kind| kind == "Pod") && !asked.is_empty() {
        events = server.pods.events_of_pod(asked, name).await;
    }
    let (catalog, cache) = (server.registry.catalog(), server.registry.cache());
    let mut resources =
        Vec::from_iter(catalog.all().iter().filter(|resource| kind.is_none_or(|kind| resource.kind == kind)));
    resources.retain(|it| catalog.stored(&it.collection).is_some_and(|stored| stored.version == it.version));
    for resource in resources {
        let (namespace, home) = if resource.namespaced { (asked, asked) } else { ("", "default") };
        let key = resource.collection.key(namespace, name);
        let Some(template) = cache.get(&key).filter(|_| asked.is_empty() || asked == home) else { continue };
        let (uid, identity) = (&template.meta.uid, Identity::new(resource, &key));
        if fields.required("involvedObject.uid").is_some_and(|wanted| wanted != &**uid) {
            continue;
        }
        let reading = ResourceTarget::new(&resource.group, &resource.plural).within(namespace).named(name);
        if !server.access.rbac.allows(user, &Action::on("get", reading)) {
            continue;
        }
        let mut told = Vec::new();
        if let Some(binding) = super::binding_of(cache, identity, uid) {
            let (members, missing) = server.pods.warnings_of(&binding).await;
            events.extend(members);
            warnings.extend(missing.iter().map(|missing| format!("partial answer, without the events of {missing}")));
            told = steps(&binding);
        } else if !cache.snapshot(&CLUSTERS).is_empty()
            && server.registry.is_unclaimed(&server.scope, resource, &template)
        {
            let born = template.value()["metadata"]["creationTimestamp"].as_str().map(String::from);
            told.push((NO_POLICY, born, UNCLAIMED.into()));
        }
        for (reason, time, message) in told {
            let key = EVENTS.key(home, &format!("{}.{}", digest::name(name, uid), reason.to_lowercase()));
            let event = json!({
                "apiVersion": "v1", "kind": "Event",
                "metadata": {"name": key.name, "namespace": home, "uid": digest::of(&key.name), "creationTimestamp": time},
                "involvedObject": {
                    "apiVersion": resource.api_version, "kind": resource.kind, "namespace": namespace, "name": name, "uid": uid,
                },
                "type": if reason == NO_POLICY { "Warning" } else { "Normal" }, "reason": reason, "message": message, "count": 1,
                "firstTimestamp": time, "lastTimestamp": time,
                "source": {"component": "flotilla"}, "reportingComponent": "flotilla",
            });
            events.extend(super::made_up(key, template.revision, &event));
        }
    }
    (events, warnings)
}

/// The reason, time and message of each.
fn steps(binding: &ResourceBinding) -> Vec<(&'static str, Option<String>, String)> {
    let ResourceBinding { metadata, spec, status, .. } = binding;
    let mut steps = Vec::new();
    for (mark, kind) in [(POLICY_NAME, "PropagationPolicy"), (CLUSTER_POLICY_NAME, "ClusterPropagationPolicy")] {
        let message = metadata.annotations.get(mark).map(|name| format!("the {kind} {name} claims it"));
        steps.extend(message.map(|message| ("ApplyPolicySucceed", metadata.creation_timestamp.clone(), message)));
    }
    let holding = |kind| condition::find(&status.conditions, kind).filter(|found| found.holds());
    if let Some(scheduled) = holding(SCHEDULED) {
        let places = spec.clusters.iter().map(|target| match target.replicas {
            0 => target.name.clone(),
            replicas => format!("{} ({replicas})", target.name),
        });
        let time = status.last_scheduled_time.clone().or_else(|| scheduled.last_transition_time.clone());
        steps.push(("ScheduleBindingSucceed", time, format!("placed in {}", listed(places.collect()))));
    }
    if let Some(applied) = holding(FULLY_APPLIED) {
        let places = listed(status.aggregated_status.iter().map(|item| item.cluster_name.clone()).collect());
        steps.push(("SyncWorkSucceed", applied.last_transition_time.clone(), format!("applied in {places}")));
    }
    steps
}

fn listed(clusters: Vec<String>) -> String {
    match clusters.len() {
        0 => "no cluster".into(),
        1..=CLUSTERS_NAMED => clusters.join(", "),
        all => format!("{} and {} more", clusters[..CLUSTERS_NAMED].join(", "), all - CLUSTERS_NAMED),
    }
}
