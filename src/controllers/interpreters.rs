//! Keeps the interpreter in step with the hub's scripts, webhooks and CRDs, and admits only scripts that can run.

use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::well_known::{CRDS, INTERPRETER_CUSTOMIZATIONS, INTERPRETER_WEBHOOKS};
use flotilla_interpreter::{self as interpreter, Interpreter};
use flotilla_store::registry::{Admission, Attempt};
use flotilla_store::{Cache, Observer};
use futures::future::BoxFuture;
use serde_json::Value;

/// For what runs on every replica, and so cannot ask the leader's interpreter.
pub fn built_in_vitals() -> flotilla_plan::world::ReadVitals {
    let interpreter = std::sync::LazyLock::new(Interpreter::default);
    Arc::new(move |manifest, status| interpreter.vitals(manifest, status))
}

/// An interpreter that knows all that is in the cache, for as long as the observer is kept.
pub fn follow(cache: &Cache) -> (Arc<Interpreter>, Observer) {
    let services = cache.clone();
    let interpreter = Arc::new(Interpreter::new(move |endpoint| services.address_of(endpoint)));
    let learning = interpreter.clone();
    let observer = cache.observe_from(&[INTERPRETER_CUSTOMIZATIONS, INTERPRETER_WEBHOOKS, CRDS], move |change| {
        if [INTERPRETER_CUSTOMIZATIONS, INTERPRETER_WEBHOOKS, CRDS].contains(&change.key().collection) {
            learning.learn(change.key(), change.new.as_deref());
        }
    });
    (interpreter, observer)
}

/// Refuses a script that does not compile, or whose kind and operation already have one.
pub struct ScriptChecks;

impl Admission for ScriptChecks {
    fn validate<'a>(&'a self, attempt: Attempt<'a>, object: Option<&'a Value>) -> BoxFuture<'a, Result<(), ApiError>> {
        Box::pin(async move {
            let resource = &attempt.target.resource;
            let Some(object) = object.filter(|_| resource.collection == INTERPRETER_CUSTOMIZATIONS) else {
                return Ok(());
            };
            let stored = attempt.registry.cache().snapshot(&resource.collection);
            let others: Vec<_> = stored.range(None, None).map(|other| other.value()).collect();
            match interpreter::check_customization(object, &others).as_slice() {
                [] => Ok(()),
                // As Karmada's webhook answers.
                faults => Err(ApiError {
                    code: 403,
                    reason: "Forbidden".into(),
                    ..ApiError::invalid(&resource.group, &resource.kind, object.name(), faults)
                }),
            }
        })
    }
}
