//! The events of an object's successful steps, with Karmada's reasons, read from what the hub holds now. A template also
//! has its members' warnings.

mod machinery;
mod propagation;

use std::sync::Arc;

use flotilla_api::condition::Condition;
use flotilla_api::digest;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::object::Object;
use flotilla_api::selector::FieldSelector;
use flotilla_api::user::User;
use flotilla_api::well_known::{CLUSTERS, EVENTS};
use flotilla_store::registry::unclaimed::UNCLAIMED;
use serde_json::json;

use crate::ApiServer;
use crate::action::{Action, ResourceTarget};

const MOST_NAMED: usize = 10;

struct Step {
    reason: &'static str,
    message: String,
    /// None is the time at which the object was made.
    time: Option<String>,
    is_warning: bool,
}

impl Step {
    fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), time: None, is_warning: false }
    }

    fn warning(reason: &'static str, message: impl Into<String>) -> Self {
        Self { is_warning: true, ..Self::new(reason, message) }
    }

    fn since(self, condition: &Condition) -> Self {
        Self { time: condition.last_transition_time.clone(), ..self }
    }
}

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
        let found = cache.get(&key).or_else(|| super::works::as_karmada_names_it(cache, &key));
        let Some(template) = found.filter(|_| asked.is_empty() || asked == home) else { continue };
        let (uid, identity) = (&template.meta.uid, Identity::new(resource, &key));
        if fields.required("involvedObject.uid").is_some_and(|wanted| wanted != &**uid) {
            continue;
        }
        let reading =
            ResourceTarget::new(&resource.group, &resource.plural).within(namespace).named(&template.key.name);
        if !server.access.rbac.allows(user, &Action::on("get", reading)) {
            continue;
        }
        let mut told = machinery::steps(cache, &template);
        if let Some(binding) = super::binding_of(cache, identity, uid) {
            let (members, missing) = server.pods.warnings_of(&binding).await;
            events.extend(members);
            warnings.extend(missing.iter().map(|missing| format!("partial answer, without the events of {missing}")));
            told.extend(propagation::of_template(cache, &binding));
        } else if !cache.snapshot(&CLUSTERS).is_empty()
            && server.registry.is_unclaimed(&server.scope, resource, &template)
        {
            told.push(Step::warning("NoPolicy", UNCLAIMED));
        }
        let born = template.value()["metadata"]["creationTimestamp"].as_str().map(String::from);
        for Step { reason, message, time, is_warning } in told {
            let time = time.or_else(|| born.clone());
            let key = EVENTS.key(home, &format!("{}.{}", digest::name(name, uid), reason.to_lowercase()));
            let event = json!({
                "apiVersion": "v1", "kind": "Event",
                "metadata": {"name": key.name, "namespace": home, "uid": digest::of(&key.name), "creationTimestamp": time},
                "involvedObject": {
                    "apiVersion": resource.api_version, "kind": resource.kind, "namespace": namespace, "name": name, "uid": uid,
                },
                "type": if is_warning { "Warning" } else { "Normal" }, "reason": reason, "message": message, "count": 1,
                "firstTimestamp": time, "lastTimestamp": time,
                "source": {"component": "flotilla"}, "reportingComponent": "flotilla",
            });
            events.extend(super::made_up(key, template.revision, &event));
        }
    }
    (events, warnings)
}

fn listed(names: impl IntoIterator<Item = impl Into<String>>) -> String {
    let names = Vec::from_iter(names.into_iter().map(Into::into));
    match names.len() {
        0 => "none".into(),
        1..=MOST_NAMED => names.join(", "),
        all => format!("{} and {} more", names[..MOST_NAMED].join(", "), all - MOST_NAMED),
    }
}
