//! One admission webhook, asked about one write.
//!
//! The failure policy covers a webhook that gives no proper answer. A refusal, or a patch that does not fit, always
//! stops the write.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_api::error::ApiError;
use flotilla_api::extension::webhook::Webhook;
use flotilla_api::json::Json;
use flotilla_api::patch::{self, PatchType};
use flotilla_api::resource::Resource;
use flotilla_api::well_known::NAMESPACES;
use flotilla_api::{codec, defaults, schema};
use flotilla_client::webhook::Client;
use flotilla_store::registry::{Attempt, Change, Operation, scale};
use serde_json::{Value, json};

pub(super) struct Call<'a> {
    hook: &'a Arc<Webhook>,
    attempt: Attempt<'a>,
    /// The version that the webhook asked for, which need not be the client's.
    resource: Arc<Resource>,
}

impl<'a> Call<'a> {
    /// `None` if the webhook's rules and selectors leave this write out.
    pub fn new(hook: &'a Arc<Webhook>, attempt: Attempt<'a>, object: Option<&Value>) -> Option<Self> {
        let (target, catalog) = (attempt.target, attempt.registry.catalog());
        let equivalents = catalog.versions(&target.resource.collection).iter().filter(|row| row.is_served());
        let mut versions = std::iter::once(&target.resource).chain(equivalents.filter(|_| hook.takes_equivalents()));
        let resource =
            versions.find(|version| hook.is_for(names(attempt.operation).0, version, &target.subresource))?;

        let mut labels =
            object.into_iter().chain(attempt.old).map(|object| object.at(&["metadata", "labels"])).peekable();
        let in_namespace = if target.resource.collection == NAMESPACES {
            labels.peek().is_some_and(|own| hook.namespace_selector.matches(*own))
        } else {
            let namespace = attempt.registry.cache().get(&NAMESPACES.key("", &target.namespace));
            namespace.is_none_or(|namespace| hook.namespace_selector.matches(&namespace.meta.labels))
        };
        let selected = in_namespace && labels.any(|labels| hook.object_selector.matches(labels));
        selected.then(|| Self { hook, attempt, resource: resource.clone() })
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
        let own = &self.attempt.target.resource;
        let mut new = patch::patch(&self.resource, PatchType::Json, shown.clone(), operations)?;
        if self.is_scale() {
            return scale::change(own, object, &Change::Update(new));
        }
        schema::normalize(self.resource.schema(), &mut new)?;
        new.set(&["apiVersion"], &*self.resource.api_version);
        defaults::apply(&self.resource, &mut new);
        self.attempt.registry.convert(new, &self.resource, own).await
    }

    async fn review(&self, object: Option<&Value>) -> Result<Value, ApiError> {
        let Attempt { target, request, operation, old, .. } = self.attempt;
        let kind = |row: &Resource| match self.is_scale() {
            true => json!({"group": "autoscaling", "version": "v1", "kind": "Scale"}),
            false => json!({"group": row.group, "version": row.version, "kind": row.kind}),
        };
        let resource = |row: &Resource| json!({"group": row.group, "version": row.version, "resource": row.plural});
        let (verb, options) = names(operation);
        let mut asked = json!({
            "uid": uuid::Uuid::new_v4().to_string(), "operation": verb, "userInfo": *request.user, "dryRun": request.dry_run,
            "kind": kind(&self.resource), "resource": resource(&self.resource),
            "requestKind": kind(&target.resource), "requestResource": resource(&target.resource),
            "options": {"apiVersion": "meta.k8s.io/v1", "kind": options},
        });
        let namespace = if target.resource.collection == NAMESPACES { &target.name } else { &target.namespace };
        let subresource = &target.subresource;
        for (key, text) in [
            ("name", &target.name),
            ("namespace", namespace),
            ("subResource", subresource),
            ("requestSubResource", subresource),
        ] {
            asked.set(&[key], Some(&**text).filter(|text| !text.is_empty()));
        }
        asked.set(&["options", "dryRun"], request.dry_run.then(|| json!(["All"])));
        asked.set(&["options", "fieldManager"], (operation != Operation::Delete).then_some(&*request.manager));
        asked["object"] = self.show(object).await?;
        asked["oldObject"] = self.show(old).await?;

        let mut review = json!({"apiVersion": self.hook.review_api_version(), "kind": "AdmissionReview"});
        review["request"] = asked;
        Ok(review)
    }

    async fn show(&self, object: Option<&Value>) -> Result<Value, ApiError> {
        let own = &self.attempt.target.resource;
        match object {
            None => Ok(Value::Null),
            Some(object) if self.is_scale() => scale::view(own, object),
            Some(object) => self.attempt.registry.convert(object.clone(), own, &self.resource).await,
        }
    }

    /// The response of a webhook that allows the write, or null if it has no say.
    async fn ask(&self, client: &Client, review: &Value, may_patch: bool) -> Result<Value, ApiError> {
        let (hook, name) = (self.hook, &self.hook.name);
        let applies = match hook.has_conditions() {
            false => Ok(true),
            true => {
                let (hook, request) = (hook.clone(), review["request"].clone());
                self.attempt.target.compute(true, move || Ok(hook.conditions_hold(&request))).await?
            }
        };
        let outcome = match applies {
            Ok(false) => return Ok(Value::Null),
            Err(why) if !hook.fails_open() => {
                return Err(ApiError::refused(
                    &self.attempt.target.key(),
                    format!("admission webhook {name:?}: {why}"),
                ));
            }
            Err(why) => Err(why),
            Ok(true) => {
                let (cache, limit) = (self.attempt.registry.cache(), Duration::from_secs(hook.timeout_seconds));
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
            self.attempt.request.warn(warning.to_owned());
        }
        if response["allowed"] == true { Ok(response) } else { Err(refusal(name, &response["status"])) }
    }

    fn is_scale(&self) -> bool {
        self.attempt.target.subresource == "scale"
    }
}

/// The operation as a review names it, and the kind of its options.
fn names(operation: Operation) -> (&'static str, &'static str) {
    match operation {
        Operation::Create => ("CREATE", "CreateOptions"),
        Operation::Update => ("UPDATE", "UpdateOptions"),
        Operation::Delete => ("DELETE", "DeleteOptions"),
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
