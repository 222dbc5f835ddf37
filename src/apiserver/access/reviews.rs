//! The kinds that ask a question about access, behind `kubectl auth`. They are answered and never stored.

use std::sync::Arc;

use flotilla_api::error::{ApiError, FieldError};
use flotilla_api::extension::matching::Authorize;
use flotilla_api::json::Json;
use flotilla_api::schema;
use flotilla_api::user::User;
use flotilla_pki::ISSUER;
use flotilla_store::registry::{Registry, Target};
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Access, Rbac};
use crate::accept::Accepted;
use crate::action::{self, Action, ResourceTarget};
use crate::pipeline::Request;
use crate::response::{self, Response};

impl Access {
    pub async fn review(&self, registry: &Registry, request: &Request, target: &Target) -> Result<Response, ApiError> {
        let resource = &target.resource;
        let body = question(request, &resource.api_version, &resource.kind).await?;
        let invalid = |error| ApiError::invalid(&resource.group, &resource.kind, "", &[error]);
        let spec = &body["spec"];
        let status = match resource.kind.as_str() {
            "SelfSubjectReview" => json!({"userInfo": request.user}),
            "SelfSubjectRulesReview" => self.rules_of(&request.user, spec.text(&["namespace"]))?,
            "TokenReview" => self.review_token(registry, spec).await?,
            "SelfSubjectAccessReview" => {
                json!({"allowed": self.rbac.allows(&request.user, &action(spec, "").map_err(invalid)?)})
            }
            _ => {
                let (user, action) =
                    (subject(spec).map_err(invalid)?, action(spec, &target.namespace).map_err(invalid)?);
                json!({"allowed": self.rbac.allows(&user, &action)})
            }
        };
        answer(request, body, status)
    }

    fn rules_of(&self, user: &User, namespace: &str) -> Result<Value, ApiError> {
        if namespace.is_empty() {
            return Err(ApiError::bad_request("no namespace on request"));
        }
        // A RoleBinding grants no paths, whatever its role says.
        let paths = self.rbac.rules(user, "").into_iter().filter(|rule| !rule.urls.is_empty());
        let resources = self.rbac.rules(user, namespace).into_iter().filter(|rule| !rule.resources.is_empty());
        Ok(
            json!({"resourceRules": Vec::from_iter(resources), "nonResourceRules": Vec::from_iter(paths), "incomplete": false}),
        )
    }

    async fn review_token(&self, registry: &Registry, spec: &Value) -> Result<Value, ApiError> {
        let token = spec.text(&["token"]);
        if token.is_empty() {
            return Err(ApiError::bad_request("token is required for TokenReview in authentication"));
        }
        let asked = Vec::from_iter(spec.items(&["audiences"]).iter().filter_map(Value::as_str));
        Ok(match self.check_token(registry, token, if asked.is_empty() { &[ISSUER] } else { &asked }).await {
            Ok(bearer) => json!({"authenticated": true, "user": bearer.user, "audiences": bearer.audiences}),
            Err(why) => json!({"user": {}, "error": why}),
        })
    }
}

/// What CEL's `authorizer` asks.
pub fn authorizer(rbac: Arc<Rbac>) -> Authorize {
    Arc::new(move |user, spec| action(spec, "").is_ok_and(|action| rbac.allows(user, &action)))
}

/// The body of a request, which must be of this kind.
pub(super) async fn question(request: &Request, api_version: &str, kind: &str) -> Result<Value, ApiError> {
    let mut body = request.decode().await?.value;
    for (field, wanted) in [("apiVersion", api_version), ("kind", kind)] {
        if !body.is_object() || ![wanted, ""].contains(&body.text(&[field])) {
            return Err(ApiError::bad_request(format!("the body must be a {kind} object of {api_version}")));
        }
        body.set(&[field], wanted);
    }
    schema::normalize(schema::of(api_version, kind).ok_or_else(response::no_such_path)?, &mut body)?;
    Ok(body)
}

pub(super) fn answer(request: &Request, mut question: Value, status: Value) -> Result<Response, ApiError> {
    question.set(&["status"], status);
    Ok(response::document(StatusCode::CREATED, Accepted::negotiate(&request.head.headers, &[])?.encoding, &question))
}

fn subject(spec: &Value) -> Result<User, FieldError> {
    let user = User { username: spec.text(&["user"]).into(), ..User::deserialize(spec).unwrap_or_default() };
    if user.username.is_empty() && user.groups.is_empty() {
        return Err(FieldError::invalid("spec.user", "", "at least one of user or group must be specified"));
    }
    Ok(user)
}

/// What a review asks about. A local review asks only about its own namespace, `within`.
fn action(spec: &Value, within: &str) -> Result<Action, FieldError> {
    let (asked, target) = match (&spec["resourceAttributes"], &spec["nonResourceAttributes"]) {
        (asked @ Value::Object(_), Value::Null) => {
            let text = |field| asked.text(&[field]);
            let resource = format!("{}/{}", text("resource"), text("subresource"));
            let target = ResourceTarget::new(text("group"), resource.trim_end_matches('/'));
            (asked, action::Target::Resource(target.within(text("namespace")).named(text("name"))))
        }
        (Value::Null, asked @ Value::Object(_)) => (asked, action::Target::Path(asked.text(&["path"]).into())),
        (given, _) => {
            let why = "exactly one of nonResourceAttributes or resourceAttributes must be specified";
            return Err(FieldError::invalid("spec.resourceAttributes", given.clone(), why));
        }
    };
    let action = Action { verb: asked.text(&["verb"]).to_owned().into(), target };
    if !within.is_empty() && action.namespace() != within {
        return Err(FieldError::invalid(
            "spec.resourceAttributes.namespace",
            action.namespace(),
            "must match metadata.namespace",
        ));
    }
    Ok(action)
}
