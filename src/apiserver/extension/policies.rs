//! Runs the ValidatingAdmissionPolicies that a write concerns, with Kubernetes' verdicts and words.
//!
//! None is asked about a policy or a binding, so a broken one can always be removed.

use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::extension::matching::Authorize;
use flotilla_api::extension::policy::{Action, BINDINGS, Binding, Failure, Findings, POLICIES, ParamKind, Policy};
use flotilla_api::json::Json;
use flotilla_api::object::Object;
use flotilla_api::well_known::NAMESPACES;
use flotilla_store::registry::{Admission, Attempt};
use flotilla_store::{Cache, Mirror};
use futures::future::BoxFuture;
use serde::Deserialize;
use serde_json::{Value, json};

use super::passengers::ACTS_ON_HUB;
use super::seen::Seen;

const FAILURES: &str = "validation.policy.admission.k8s.io/validation_failure";

pub(super) struct Policies {
    policies: Mirror<Policy>,
    bindings: Mirror<Binding>,
    authorize: Authorize,
}

impl Policies {
    pub fn new(cache: &Cache, authorize: Authorize) -> Self {
        fn spec<T: for<'a> Deserialize<'a>>(object: &Object) -> Option<T> {
            let object = Some(object.value()).filter(|object| object.annotation(ACTS_ON_HUB) != Some("false"))?;
            T::deserialize(&object["spec"]).ok()
        }
        Self {
            policies: Mirror::new(cache, &[POLICIES], spec),
            bindings: Mirror::new(cache, &[BINDINGS], spec),
            authorize,
        }
    }

    async fn judge(&self, attempt: Attempt<'_>, object: Option<&Value>) -> Result<(), ApiError> {
        let (mut denial, mut audited) = (None, Vec::new());
        for (key, binding) in &self.bindings.all() {
            let (name, actions) = (&binding.policy_name, &binding.validation_actions);
            let Some(policy) = self.policies.get(&POLICIES.key("", name)) else { continue };
            let Some(seen) = Seen::by(&policy.match_constraints, attempt, object) else { continue };
            if Seen::by(&binding.match_resources, attempt, object).is_none() {
                continue;
            }
            let who = format!("ValidatingAdmissionPolicy '{name}' with binding '{}'", key.name);
            let mut deny = |message: &str, reason: Option<&str>| {
                denial.get_or_insert_with(|| refusal(attempt, &format!("{who} denied request: {message}"), reason));
            };
            for Findings { failures, fault, annotations } in self.evaluate(policy, binding, seen, object).await? {
                for Failure { index, message, reason } in failures {
                    for action in actions {
                        match action {
                            Action::Deny => deny(&message, reason.as_deref()),
                            Action::Warn => attempt.request.warn(format!("Validation failed for {who}: {message}")),
                            Action::Audit => audited.push(json!({
                                "message": message, "policy": name, "binding": key.name,
                                "expressionIndex": index, "validationActions": actions,
                            })),
                        }
                    }
                }
                fault.iter().for_each(|fault| deny(fault, None));
                let named = annotations.into_iter().map(|(key, value)| (format!("{name}/{key}"), value));
                attempt.request.annotations.lock().extend(named);
            }
        }
        if !audited.is_empty() {
            attempt.request.annotations.lock().push((FAILURES.into(), json!(audited).to_string()));
        }
        denial.map_or(Ok(()), Err)
    }

    /// Once for each of the binding's parameters.
    async fn evaluate(
        &self,
        policy: Arc<Policy>,
        binding: &Binding,
        seen: Seen<'_>,
        object: Option<&Value>,
    ) -> Result<Vec<Findings>, ApiError> {
        let Attempt { registry, target, .. } = seen.attempt;
        let parameters = match parameters(seen.attempt, policy.param_kind.as_ref(), binding).await {
            Ok(parameters) => parameters,
            Err(_) if policy.fails_open() => return Ok(Vec::new()),
            Err(why) => {
                return Ok(vec![Findings {
                    fault: Some(format!("failed to configure binding: {why}")),
                    ..Findings::default()
                }]);
            }
        };
        let namespace = registry.cache().get(&NAMESPACES.key("", &target.namespace));
        let namespace = namespace.map(|namespace| namespace.value_without_managers()).unwrap_or_default();
        let (request, authorize) = (seen.request(object).await?, self.authorize.clone());
        let judge =
            move || Ok(parameters.iter().map(|it| policy.judge(&request, it, &namespace, &authorize)).collect());
        target.compute(true, judge).await
    }
}

async fn parameters(attempt: Attempt<'_>, kind: Option<&ParamKind>, binding: &Binding) -> Result<Vec<Value>, String> {
    let Attempt { registry, target, .. } = attempt;
    let Some(ParamKind { api_version, kind }) = kind else { return Ok(vec![Value::Null]) };
    let catalog = registry.catalog();
    let absent = || format!("failed to find resource referenced by paramKind: '{api_version}, Kind={kind}'");
    let resource = catalog.by_kind(api_version, kind).ok_or_else(absent)?;
    let Some(wanted) = &binding.param_ref else { return Ok(vec![Value::Null]) };
    let namespace = match (resource.namespaced, &*wanted.namespace) {
        (true, "") if target.namespace.is_empty() => {
            return Err("cannot use namespaced paramRef in policy binding that matches cluster-scoped resources".into());
        }
        (true, "") => &target.namespace,
        (false, "") | (true, _) => &wanted.namespace,
        (false, _) => return Err("paramRef.namespace must not be provided for a cluster-scoped `paramKind`".into()),
    };
    let all = registry.cache().snapshot(&resource.collection);
    let found = match &wanted.selector {
        Some(selector) => all.range(Some(namespace), None).filter(|it| selector.matches(&it.meta.labels)).collect(),
        None => Vec::from_iter(all.get(&resource.collection.key(namespace, &wanted.name))),
    };
    if found.is_empty() && wanted.parameter_not_found_action == "Deny" {
        return Err("no params found for policy binding with `Deny` parameterNotFoundAction".into());
    }
    let (stored, mut parameters) = (catalog.stored(&resource.collection).ok_or_else(absent)?, Vec::new());
    for object in found {
        parameters.push(registry.convert(object.value(), stored, resource).await.map_err(|error| error.message)?);
    }
    Ok(parameters)
}

fn refusal(attempt: Attempt, message: &str, reason: Option<&str>) -> ApiError {
    let reason = reason.unwrap_or("Invalid");
    let code = match reason {
        "Unauthorized" => 401,
        "Forbidden" => 403,
        "RequestEntityTooLarge" => 413,
        _ => 422,
    };
    let mut error = ApiError { code, reason: reason.into(), ..ApiError::refused(&attempt.target.key(), message) };
    error.details.set(&["causes"], json!([{"message": message}]));
    error
}

impl Admission for Policies {
    fn validate<'a>(&'a self, attempt: Attempt<'a>, object: Option<&'a Value>) -> BoxFuture<'a, Result<(), ApiError>> {
        if self.bindings.all().is_empty() || [POLICIES, BINDINGS].contains(&attempt.target.resource.collection) {
            return Box::pin(futures::future::ok(()));
        }
        Box::pin(self.judge(attempt, object))
    }
}
