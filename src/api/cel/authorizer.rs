//! Kubernetes' `authorizer`: a question about access that is put together step by step, and its answer.

use std::fmt;
use std::sync::Arc;

use cel::common::types::STRING_TYPE;
use cel::{Env, Value};
use serde_json::json;

use super::library::{Declared, Named, Outcome, function, named, text};
use crate::json::Json;
use crate::user::User;

/// Whether a user may do what the `spec` of a SubjectAccessReview says.
pub type Authorize = Arc<dyn Fn(&User, &serde_json::Value) -> bool + Send + Sync>;

#[derive(Clone)]
struct Question {
    authorize: Authorize,
    user: User,
    attributes: serde_json::Value,
    /// Those of the request that is being admitted.
    requested: serde_json::Value,
}

#[derive(Debug, PartialEq, Eq)]
struct Decision(bool);

named!(Question, "kubernetes.authorization.Authorizer");
named!(Decision, "kubernetes.authorization.Decision");

/// For an AdmissionReview's `request`.
pub fn authorizer(authorize: &Authorize, request: &serde_json::Value) -> Value {
    let user = serde_json::from_value(request["userInfo"].clone()).unwrap_or_default();
    let requested = json!({
        "group": request["requestResource"]["group"], "resource": request["requestResource"]["resource"],
        "subresource": request["subResource"], "namespace": request["namespace"], "name": request["name"],
    });
    Question { authorize: authorize.clone(), user, attributes: json!({}), requested }.wrap()
}

pub(super) fn declare(env: &mut Env) -> Declared {
    let (question, decision) = (Question::cel_type, Decision::cel_type);
    function!(env, question(), "path", [STRING_TYPE], |all| with(all, "path"));
    function!(env, question(), "group", [STRING_TYPE], |all| with(all, "group"));
    function!(env, question(), "resource", [STRING_TYPE], |all| with(all, "resource"));
    function!(env, question(), "subresource", [STRING_TYPE], |all| with(all, "subresource"));
    function!(env, question(), "namespace", [STRING_TYPE], |all| with(all, "namespace"));
    function!(env, question(), "name", [STRING_TYPE], |all| with(all, "name"));
    // RBAC looks at neither.
    function!(env, question(), "fieldSelector", [STRING_TYPE], |all| Ok(all[0].clone()));
    function!(env, question(), "labelSelector", [STRING_TYPE], |all| Ok(all[0].clone()));
    function!(env, question(), "requestResource", [], |all| {
        let question = Question::of(&all[0])?.clone();
        Ok(Question { attributes: question.requested.clone(), ..question }.wrap())
    });
    function!(env, question(), "serviceAccount", [STRING_TYPE, STRING_TYPE], |all| {
        let (namespace, name) = (text(&all[1]), text(&all[2]));
        let groups = vec!["system:serviceaccounts".into(), format!("system:serviceaccounts:{namespace}")];
        let user = User { username: format!("system:serviceaccount:{namespace}:{name}"), groups, ..User::default() };
        Ok(Question { user, ..Question::of(&all[0])?.clone() }.wrap())
    });
    function!(env, question(), "check", [STRING_TYPE], |all| {
        let Question { authorize, user, mut attributes, .. } = Question::of(&all[0])?.clone();
        attributes.set(&["verb"], text(&all[1]));
        let field = if attributes["path"].is_null() { "resourceAttributes" } else { "nonResourceAttributes" };
        Ok(Decision(authorize(&user, &json!({field: attributes}))).wrap())
    });
    function!(env, decision(), "allowed", [], |all| Ok(Decision::of(&all[0])?.0.into()));
    function!(env, decision(), "errored", [], |_| Ok(false.into()));
    function!(env, decision(), "error", [], |_| Ok("".into()));
    function!(env, decision(), "reason", [], |_| Ok("".into()));
    Ok(())
}

fn with(arguments: &[Value], attribute: &str) -> Outcome {
    let mut question = Question::of(&arguments[0])?.clone();
    question.attributes.set(&[attribute], text(&arguments[1]));
    Ok(question.wrap())
}

impl fmt::Debug for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("authorizer")
    }
}

impl PartialEq for Question {
    fn eq(&self, other: &Self) -> bool {
        (&self.user, &self.attributes) == (&other.user, &other.attributes)
    }
}

impl Eq for Question {}
