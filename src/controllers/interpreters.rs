//! Keeps the interpreter in step with the hub's scripts, webhooks and CRDs, and admits only scripts that can run.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use serde_json::Value;

use crate::api::error::ApiError;
use crate::api::extension::endpoint::Endpoint;
use crate::api::json::Json;
use crate::api::well_known::{CRDS, INTERPRETER_CUSTOMIZATIONS, INTERPRETER_WEBHOOKS};
use crate::extension::Client;
use crate::interpreter::{self, Interpreter, Transport};
use crate::registry::{Admission, Attempt};
use crate::store::{Cache, Observer};

/// An interpreter that knows all that is in the cache, for as long as the observer is kept.
pub fn follow(cache: &Cache) -> (Arc<Interpreter>, Observer) {
    let interpreter = Arc::new(Interpreter::new(Https { client: Client::default(), cache: cache.clone() }));
    let learning = interpreter.clone();
    let observer = cache.observe(move |change| {
        if [INTERPRETER_CUSTOMIZATIONS, INTERPRETER_WEBHOOKS, CRDS].contains(&change.key().collection) {
            learning.learn(change.key(), change.new.as_deref());
        }
    });
    (interpreter, observer)
}

struct Https {
    client: Client,
    cache: Cache,
}

impl Transport for Https {
    fn post<'a>(&'a self, to: &'a Endpoint, body: &'a Value, limit: Duration) -> BoxFuture<'a, Result<Value, String>> {
        Box::pin(self.client.post(&self.cache, to, body, limit))
    }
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
