//! Runs the admission webhooks that a write concerns: the mutating ones in turn, the validating ones at once.
//!
//! No webhook is asked about a webhook configuration, so a broken one can always be removed.

use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::extension::webhook::Webhook;
use flotilla_api::extension::{self, MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS};
use flotilla_client::webhook::Client;
use flotilla_store::registry::{Admission, Attempt};
use flotilla_store::{Cache, Mirror};
use futures::future::{BoxFuture, join_all};
use serde_json::Value;

use super::review::Call;

pub(super) struct Webhooks {
    client: Client,
    mutating: Mirror<Vec<Webhook>>,
    validating: Mirror<Vec<Webhook>>,
}

impl Webhooks {
    pub fn new(cache: &Cache) -> Self {
        let mirror = |collection| Mirror::new(cache, &[collection], |object| Some(Webhook::all_of(&object.value())));
        Self { client: Client::default(), mutating: mirror(MUTATING_WEBHOOKS), validating: mirror(VALIDATING_WEBHOOKS) }
    }

    async fn mutate_in_turn(&self, attempt: Attempt<'_>, mut object: Option<&mut Value>) -> Result<bool, ApiError> {
        let configurations = configurations(&self.mutating, attempt);
        let hooks: Vec<_> = configurations.iter().flat_map(|hooks| hooks.iter()).collect();
        // For each webhook that was asked, how many changes there had been when it was done.
        let (mut changes, mut seen) = (0, vec![None; hooks.len()]);
        for first_pass in [true, false] {
            for (hook, seen) in hooks.iter().zip(&mut seen) {
                let due = first_pass || hook.is_reinvoked() && seen.is_some_and(|seen| seen < changes);
                if due && let Some(call) = Call::new(hook, attempt, object.as_deref()) {
                    changes += usize::from(Box::pin(call.mutate(&self.client, object.as_deref_mut())).await?);
                    *seen = Some(changes);
                }
            }
        }
        Ok(changes > 0)
    }

    async fn validate_at_once(&self, attempt: Attempt<'_>, object: Option<&Value>) -> Result<(), ApiError> {
        let resource = &attempt.target.resource;
        if let Some(warning) =
            object.and_then(|object| extension::not_needed(&attempt.registry.catalog(), resource, object))
        {
            attempt.request.warn(warning);
        }
        let configurations = configurations(&self.validating, attempt);
        let calls =
            configurations.iter().flat_map(|hooks| hooks.iter()).filter_map(|hook| Call::new(hook, attempt, object));
        let verdicts: Vec<_> = calls.map(|call| call.validate(&self.client, object)).collect();
        join_all(verdicts).await.into_iter().collect()
    }
}

/// In the order of their names.
fn configurations(mirror: &Mirror<Vec<Webhook>>, attempt: Attempt) -> Vec<Arc<Vec<Webhook>>> {
    match extension::is_webhook_configuration(&attempt.target.resource) {
        true => Vec::new(),
        false => mirror.all().values().cloned().collect(),
    }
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
