//! One admission webhook, asked about one write.
//!
//! The failure policy covers a webhook that gives no proper answer. A refusal, or a patch that does not fit, always
//! stops the write.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_api::error::ApiError;
use flotilla_api::extension::matching::Authorize;
use flotilla_api::extension::webhook::Webhook;
use flotilla_api::json::Json;
use flotilla_api::patch::{self, PatchType};
use flotilla_api::{codec, defaults, schema};
use flotilla_client::webhook::Client;
use flotilla_store::registry::{Attempt, Change, scale};
use serde_json::{Value, json};

use super::seen::Seen;

pub(super) struct Call<'a> {
    hook: &'a Arc<Webhook>,
    seen: Seen<'a>,
    authorize: &'a Authorize,
}

impl<'a> Call<'a> {
    /// `None` if the webhook's rules and selectors leave this write out.
    pub fn new(
        hook: &'a Arc<Webhook>,
        attempt: Attempt<'a>,
        object: Option<&Value>,
        authorize: &'a Authorize,
    ) -> Option<Self> {
        let seen = Seen::by(&hook.matching, attempt, object).filter(|_| hook.matching.has_rules())?;
        Some(Self { hook, seen, authorize })
    }

    /// Returns whether it changed the object.
    pub async fn mutate(self, client: &Client, object: Option<&mut Value>) -> Result<bool, ApiError> {
        let review = self.review(object.as_deref()).await?;
        let response = self.ask(client, &review, true).await?;
        let broken = |why: String| {
            ApiError::internal(format!("the patch of admission webhook {:?} failed: {why}", self.hook.name))
        };
        let text = BASE64_STANDARD.decode(response.text(&["patch"])).map_err(|error| broken(error.to_string()))?;
        let operations = if text.is_empty() {
            Value::Null
        } else {
            codec::decode("", &text).map_err(|error| broken(error.message))?.value
        };
        if operations.is_null() || operations == json!([]) {
            return Ok(false);
        }
        let object = object.ok_or_else(|| broken("a deletion has no object to change".into()))?;
        let changed = self
            .patched(object, &review["request"]["object"], &operations)
            .await
            .map_err(|error| broken(error.message))?;
        Ok(std::mem::replace(object, changed) != *object)
    }

    pub async fn validate(self, client: &Client, object: Option<&Value>) -> Result<(), ApiError> {
        self.ask(client, &self.review(object).await?, false).await.map(drop)
    }

    /// `object`, after a patch of the form in which the webhook was shown it.
    async fn patched(&self, object: &Value, shown: &Value, operations: &Value) -> Result<Value, ApiError> {
        let own = &self.seen.attempt.target.resource;
        let mut new = patch::patch(&self.seen.resource, PatchType::Json, shown.clone(), operations)?;
        if self.seen.is_scale() {
            return scale::change(own, object, &Change::Update(new));
        }
        schema::normalize(self.seen.resource.schema(), &mut new)?;
        new.set(&["apiVersion"], &*self.seen.resource.api_version);
        defaults::apply(&self.seen.resource, &mut new);
        self.seen.attempt.registry.convert(new, &self.seen.resource, own).await
    }

    async fn review(&self, object: Option<&Value>) -> Result<Value, ApiError> {
        let mut review = json!({"apiVersion": self.hook.review_api_version(), "kind": "AdmissionReview"});
        review["request"] = self.seen.request(object).await?;
        Ok(review)
    }

    /// The response of a webhook that allows the write, or null if it has no say.
    async fn ask(&self, client: &Client, review: &Value, may_patch: bool) -> Result<Value, ApiError> {
        let (hook, name) = (self.hook, &self.hook.name);
        let applies = match hook.has_conditions() {
            false => Ok(true),
            true => {
                let (hook, request, authorize) = (hook.clone(), review["request"].clone(), self.authorize.clone());
                self.seen.attempt.target.compute(true, move || Ok(hook.conditions_hold(&request, &authorize))).await?
            }
        };
        let outcome = match applies {
            Ok(false) => return Ok(Value::Null),
            Err(why) if !hook.fails_open() => {
                return Err(ApiError::refused(
                    &self.seen.attempt.target.key(),
                    format!("admission webhook {name:?}: {why}"),
                ));
            }
            Err(why) => Err(why),
            Ok(true) => {
                let (cache, limit) = (self.seen.attempt.registry.cache(), Duration::from_secs(hook.timeout_seconds));
                let reply =
                    client.post(cache.address_of(&hook.client_config), &hook.client_config, review, limit).await;
                reply.and_then(|reply| response_of(review, reply, may_patch))
            }
        };
        let response = match outcome {
            Ok(response) => response,
            Err(why) if hook.fails_open() => {
                tracing::warn!(webhook = name, why, "a webhook failed, and its policy is to go on without it");
                return Ok(Value::Null);
            }
            Err(why) => return Err(ApiError::internal(format!("failed calling webhook {name:?}: {why}"))),
        };
        for warning in response.items(&["warnings"]).iter().filter_map(Value::as_str) {
            self.seen.attempt.request.warn(warning.to_owned());
        }
        if response["allowed"] == true { Ok(response) } else { Err(refusal(name, &response["status"])) }
    }
}

fn response_of(review: &Value, mut reply: Value, may_patch: bool) -> Result<Value, String> {
    let response = reply.unset(&["response"]).filter(Value::is_object).ok_or("its reply has no response")?;
    // The beta version asked for nothing more.
    if review["apiVersion"] == "admission.k8s.io/v1" {
        if reply["apiVersion"] != review["apiVersion"] || reply["kind"] != review["kind"] {
            return Err("its reply is not an AdmissionReview of admission.k8s.io/v1".into());
        }
        if response["uid"] != review["request"]["uid"] {
            return Err("its response.uid is not the request's".into());
        }
        match response.text(&["patch"]) {
            "" => {}
            _ if !may_patch => return Err("a validating webhook may not return a patch".into()),
            _ if response["patchType"] != "JSONPatch" => return Err("its patchType is not JSONPatch".into()),
            _ => {}
        }
    }
    Ok(response)
}

fn refusal(webhook: &str, status: &Value) -> ApiError {
    let code =
        status["code"].as_u64().and_then(|code| u16::try_from(code).ok()).filter(|code| (400..600).contains(code));
    let message = match [status.text(&["message"]), status.text(&["reason"])].into_iter().find(|text| !text.is_empty())
    {
        Some(why) => format!("admission webhook {webhook:?} denied the request: {why}"),
        None => format!("admission webhook {webhook:?} denied the request without explanation"),
    };
    ApiError { message, ..ApiError::from_status(code.unwrap_or(400), status) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_answer_to_this_very_review_counts() {
        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {"uid": "1"}});
        for (response, may_patch, counts) in [
            (json!({"uid": "1", "allowed": true}), false, true),
            (json!({"uid": "2", "allowed": true}), false, false),
            (json!(true), false, false),
            (json!({"uid": "1", "patch": "W10=", "patchType": "JSONPatch"}), true, true),
            (json!({"uid": "1", "patch": "W10=", "patchType": "JSONPatch"}), false, false),
            (json!({"uid": "1", "patch": "W10="}), true, false),
        ] {
            let reply = json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response});
            assert_eq!(response_of(&review, reply, may_patch).is_ok(), counts, "{response}");
        }
    }

    #[test]
    fn a_refusal_never_looks_like_success() {
        assert_eq!([200, 403, 99_999].map(|code| refusal("a", &json!({"code": code})).code), [400, 403, 400]);
    }
}
