//! Runs the admission webhooks that a write concerns: the mutating ones in turn, the validating ones at once.
//!
//! No webhook is asked about a webhook configuration, so a broken one can always be removed.

use std::sync::Arc;

use flotilla_api::error::{ApiError, FieldError};
use flotilla_api::extension::matching::Authorize;
use flotilla_api::extension::webhook::Webhook;
use flotilla_api::extension::{self, API_SERVICES, MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS, policy};
use flotilla_api::json::Json;
use flotilla_api::well_known::RETAIN_REPLICAS;
use flotilla_client::webhook::Client;
use flotilla_store::registry::{Admission, Attempt};
use flotilla_store::{Cache, Mirror};
use futures::future::{BoxFuture, join_all};
use serde_json::Value;

use super::passengers::{self, ACTS_ON_HUB, Passengers, Role};
use super::review::Call;

pub(super) struct Webhooks {
    client: Client,
    mutating: Mirror<Configuration>,
    validating: Mirror<Configuration>,
    passengers: Arc<Passengers>,
    authorize: Authorize,
}

struct Configuration {
    head: Value,
    hooks: Vec<Arc<Webhook>>,
}

impl Webhooks {
    pub fn new(cache: &Cache, passengers: Arc<Passengers>, authorize: Authorize) -> Self {
        let [mutating, validating] = [MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS].map(|collection| {
            Mirror::new(cache, &[collection], |object| {
                let value = object.value();
                let hooks = Webhook::all_of(&value).into_iter().map(Arc::new).collect();
                Some(Configuration { head: passengers::head(&value), hooks })
            })
        });
        Self { client: Client::default(), mutating, validating, passengers, authorize }
    }

    /// Those that act on the hub, in the order of their configurations' names.
    fn hooks(&self, mirror: &Mirror<Configuration>, attempt: Attempt) -> Vec<Arc<Webhook>> {
        let mut hooks = Vec::new();
        for configuration in
            mirror.all().values().filter(|_| !extension::is_webhook_configuration(&attempt.target.resource))
        {
            let role = self.passengers.role(&configuration.head);
            let acts = |hook: &&Arc<Webhook>| {
                role == Role::Whole || role == Role::OnlyUrls && hook.client_config.service.is_none()
            };
            hooks.extend(configuration.hooks.iter().filter(acts).cloned());
        }
        hooks
    }

    /// Says so when a write will do less than its author may think.
    fn warning(&self, attempt: Attempt, object: &Value) -> Option<String> {
        let (resource, name) = (&attempt.target.resource, object.name());
        let is_rescaled = || attempt.old.is_some_and(|old| old["spec"]["replicas"] != object["spec"]["replicas"]);
        if object.label(RETAIN_REPLICAS) == Some("true") && is_rescaled() {
            Some(format!("the copies of {name} keep their own counts, because of its label {RETAIN_REPLICAS}"))
        } else {
            extension::not_needed(&attempt.registry.catalog(), resource, object)
        }
    }

    async fn mutate_in_turn(&self, attempt: Attempt<'_>, mut object: Option<&mut Value>) -> Result<bool, ApiError> {
        let hooks = self.hooks(&self.mutating, attempt);
        // For each webhook that was asked, how many changes there had been when it was done.
        let (mut changes, mut seen) = (0, vec![None; hooks.len()]);
        for first_pass in [true, false] {
            for (hook, seen) in hooks.iter().zip(&mut seen) {
                let due = first_pass || hook.is_reinvoked() && seen.is_some_and(|seen| seen < changes);
                if due && let Some(call) = Call::new(hook, attempt, object.as_deref(), &self.authorize) {
                    changes += usize::from(Box::pin(call.mutate(&self.client, object.as_deref_mut())).await?);
                    *seen = Some(changes);
                }
            }
        }
        Ok(changes > 0)
    }

    async fn validate_at_once(&self, attempt: Attempt<'_>, object: Option<&Value>) -> Result<(), ApiError> {
        if let Some(object) = object {
            check_role(attempt, object)?;
            self.warning(attempt, object).into_iter().for_each(|warning| attempt.request.warn(warning));
        }
        let hooks = self.hooks(&self.validating, attempt);
        let calls = hooks.iter().filter_map(|hook| Call::new(hook, attempt, object, &self.authorize));
        let verdicts: Vec<_> = calls.map(|call| call.validate(&self.client, object)).collect();
        join_all(verdicts).await.into_iter().collect()
    }
}

fn check_role(attempt: Attempt, object: &Value) -> Result<(), ApiError> {
    let Some(word) = object.annotation(ACTS_ON_HUB) else { return Ok(()) };
    let (resource, field) = (&attempt.target.resource, format!("metadata.annotations[{ACTS_ON_HUB}]"));
    let fault = match extension::is_webhook_configuration(resource)
        || [API_SERVICES, policy::POLICIES, policy::BINDINGS].contains(&resource.collection)
    {
        true if ["true", "false"].contains(&word) => return Ok(()),
        true => FieldError::not_supported(&field, word, &["true", "false"]),
        false => {
            FieldError::forbidden(&field, "it is only for webhook configurations, admission policies and APIServices")
        }
    };
    Err(ApiError::invalid(&resource.group, &resource.kind, object.name(), &[fault]))
}

impl Admission for Webhooks {
    fn mutate<'a>(
        &'a self,
        attempt: Attempt<'a>,
        object: Option<&'a mut Value>,
    ) -> BoxFuture<'a, Result<bool, ApiError>> {
        Box::pin(self.mutate_in_turn(attempt, object))
    }

    fn validate<'a>(&'a self, attempt: Attempt<'a>, object: Option<&'a Value>) -> BoxFuture<'a, Result<(), ApiError>> {
        Box::pin(self.validate_at_once(attempt, object))
    }
}
