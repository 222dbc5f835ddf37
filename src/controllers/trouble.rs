//! Shows a loop's lasting failure where users look: in an event, and on the binding until the loop succeeds again.

use std::sync::Arc;

use flotilla_api::condition::{self, Condition};
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::STALLED;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::selector::Labels;
use flotilla_api::well_known::{CLUSTERS, NAMESPACES};
use flotilla_plan::scope;
use flotilla_queue::{Key, Next, Queue};
use flotilla_store::registry::Registry;
use serde::Deserialize;
use serde_json::{Value, json};

use super::events::{self, Severity};
use super::links;

/// On a binding that has the condition: the name of the loop.
const STALLED_BY: &str = "flotilla.io/stalled-by";
const REASON: &str = "KeepsFailing";
const MAX_MESSAGE: usize = 1024;

pub trait Subject: Key + Sync {
    /// The object that a turn is about.
    fn subject(&self) -> ObjectKey;
}

impl Subject for ObjectKey {
    fn subject(&self) -> ObjectKey {
        // A namespace's place in a cluster has that cluster where a namespace would be.
        if self.collection == NAMESPACES { NAMESPACES.key("", &self.name) } else { self.clone() }
    }
}

/// A cluster's name.
impl Subject for Arc<str> {
    fn subject(&self) -> ObjectKey {
        CLUSTERS.key("", self)
    }
}

/// Runs a loop as [`Queue::run`] does.
pub async fn run<K: Subject, F, N>(registry: &Registry, queue: &Queue<K>, workers: usize, work: impl Fn(K) -> F)
where
    F: Future<Output = Result<N, ApiError>>,
    N: Into<Next>,
{
    let turn = |key: K| {
        let working = work(key.clone());
        async move {
            let (outcome, subject) = (working.await.map(N::into), key.subject());
            match &outcome {
                Ok(_) => {
                    let is_own = |binding: &Object| binding.meta.labels.value_of(STALLED_BY) == Some(queue.name());
                    if let Some(binding) = binding_of(registry, &subject, is_own) {
                        Box::pin(registry.edit(&binding, |binding| mark(binding, None))).await?;
                    }
                }
                Err(error) if is_lasting(error, || queue.keeps_failing(&key)) => {
                    Box::pin(show(registry, &subject, queue.name(), error)).await;
                }
                Err(_) => {}
            }
            outcome
        }
    };
    queue.run(workers, turn).await;
}

fn is_lasting(error: &ApiError, keeps_failing: impl FnOnce() -> bool) -> bool {
    match error.code {
        413 => true,
        // A lost race is no failure, and a store that is away or full cannot take the news.
        409 | 503 | 507 => false,
        _ => keeps_failing(),
    }
}

async fn show(registry: &Registry, subject: &ObjectKey, name: &str, error: &ApiError) {
    let message = format!("the {name} loop keeps failing: {error:.MAX_MESSAGE$}", error = error.message);
    let binding = binding_of(registry, subject, |_| true);
    if let Some(binding) = binding.as_ref().filter(|it| it.meta.labels.value_of(STALLED_BY).is_none_or(|by| by == name))
    {
        // If this fails too, the event tells, and the next turn tries again.
        registry.edit(binding, |binding| mark(binding, Some((name, &message)))).await.ok();
    }
    let template = binding.and_then(|binding| Identity::of(&links::reference(&binding)).key(&registry.catalog()));
    if let Some(about) = template.iter().chain([subject]).find_map(|key| registry.cache().get(key)) {
        events::record(registry, &about, Severity::Warning, REASON, &message).await;
    }
}

/// `subject` if it is a binding, or else its binding. That is looked for only among those that are `wanted`.
fn binding_of(registry: &Registry, subject: &ObjectKey, wanted: impl Fn(&Object) -> bool) -> Option<Arc<Object>> {
    let (cache, catalog) = (registry.cache(), registry.catalog());
    if links::is_binding(subject) {
        return cache.get(subject).filter(|binding| wanted(binding));
    }
    let template = Identity::new(catalog.stored(&subject.collection).filter(|_| scope::is_template(subject))?, subject);
    let mut found = template.binding_keys().into_iter().filter_map(|key| cache.get(&key));
    found.find(|binding| wanted(binding) && Identity::of(&links::reference(binding)) == template)
}

/// `trouble` is a loop's name and a message.
fn mark(binding: &mut Value, trouble: Option<(&str, &str)>) {
    let mut conditions = Vec::<Condition>::deserialize(binding.at(&["status", "conditions"])).unwrap_or_default();
    match trouble {
        Some((_, message)) => drop(condition::set(&mut conditions, Condition::new(STALLED, true, REASON, message))),
        None => conditions.retain(|condition| condition.kind != STALLED),
    }
    binding.set(&["status", "conditions"], json!(conditions));
    binding.set(&["metadata", "labels", STALLED_BY], trouble.map(|(name, _)| name));
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::SeqCst;
    use std::time::Duration;

    use flotilla_api::karmada::binding::{ResourceBinding, binding_key};
    use flotilla_api::well_known::{CONFIG_MAPS, EVENTS};

    use super::*;
    use crate::testing::Running;

    #[tokio::test(start_paused = true)]
    async fn a_failure_shows_on_the_binding_and_in_an_event_for_as_long_as_it_lasts() {
        static FAILS: AtomicBool = AtomicBool::new(true);
        let queue = Queue::new("test");
        let own = queue.clone();
        let hub = Running::start(async move |context| {
            let turn = async |_| if FAILS.load(SeqCst) { Err(ApiError::internal("broken")) } else { Ok(()) };
            run(&context.registry, &own, 1, turn).await;
        });
        let (hub, key) = (hub.await, binding_key("default", "conf-configmap"));
        let template = hub.insert(&CONFIG_MAPS.key("default", "conf"), json!({})).await.unwrap();
        let resource = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "conf"});
        hub.insert(&key, json!({"spec": {"resource": resource}})).await.unwrap();
        let stalled = async || {
            tokio::time::sleep(Duration::from_secs(60)).await;
            let binding: ResourceBinding = hub.cache().get(&key).unwrap().parse().unwrap();
            condition::find(&binding.status.conditions, STALLED).map(|it| it.message.clone())
        };
        queue.add(template.key.clone());
        assert!(
            stalled().await.is_some_and(|why| why.starts_with("the test loop keeps failing") && why.contains("broken"))
        );
        let events = Vec::from_iter(hub.cache().snapshot(&EVENTS).range(None, None).map(|event| event.value()));
        assert_eq!((events.len(), &events[0]["involvedObject"]["name"]), (1, &json!("conf")));
        FAILS.store(false, SeqCst);
        assert_eq!(stalled().await, None);
    }
}
