//! Create, update, patch and delete: turns a request's body and parameters into a call of the registry.

use flotilla_api::error::{ApiError, FieldError};
use flotilla_api::json::Json;
use flotilla_api::patch::PatchType;
use flotilla_store::registry::{self, Change, DeleteOptions, Deleted, FieldValidation, Registry, Target};
use http::StatusCode;
use http::header::USER_AGENT;
use serde_json::Value;

use super::read;
use super::view::View;
use crate::pipeline::Request;
use crate::response::{self, Response};

const MAX_MANAGER_BYTES: usize = 128;
const APPLY: &str = "application/apply-patch+yaml";
const PATCH_TYPES: [(&str, PatchType); 3] = [
    ("application/json-patch+json", PatchType::Json),
    ("application/merge-patch+json", PatchType::Merge),
    ("application/strategic-merge-patch+json", PatchType::Strategic),
];

pub(super) async fn write(registry: &Registry, request: &Request, target: &Target) -> Result<Response, ApiError> {
    let mut context = write_context(request)?;
    let outcome = match &*request.action.verb {
        "delete" => delete(registry, request, target, &mut context).await,
        "deletecollection" => delete_collection(registry, request, target, &mut context).await,
        _ => store(registry, request, target, &mut context).await,
    };
    let warnings = std::mem::take(&mut *context.warnings.lock());
    // A warning can be what explains a refusal: a misspelt field, for one that is then missing.
    let mut response = match outcome {
        Err(error) if !warnings.is_empty() => response::failure(&error),
        outcome => outcome?,
    };
    response::warn(&mut response, &warnings);
    Ok(response)
}

async fn store(
    registry: &Registry,
    request: &Request,
    target: &Target,
    context: &mut registry::Request,
) -> Result<Response, ApiError> {
    let view = View::of_object(request, target)?;
    let (media_type, force) = (request.media_type(), request.query.flag("force"));
    let patch_type = PATCH_TYPES.into_iter().find_map(|(name, kind)| (name == media_type).then_some(kind));
    let is_patch = request.action.verb == "patch";
    if is_patch != (patch_type.is_some() || media_type == APPLY) {
        let message = format!("a request to {} cannot have a body of type {media_type}", request.action.verb);
        return Err(ApiError::new(415, "UnsupportedMediaType", message));
    }
    if media_type == APPLY && request.query.get("fieldManager").is_none() {
        return Err(invalid(request, FieldError::required("fieldManager", "is required for apply patch")));
    }
    if patch_type.is_some() && force.is_some() {
        return Err(invalid(request, FieldError::forbidden("force", "may not be specified for non-apply patch")));
    }

    let body = request.decode().await?;
    context.duplicate_fields = body.duplicate_fields;
    let change = match (&*request.action.verb, patch_type) {
        ("create", _) => Change::Create(body.value),
        ("update", _) => Change::Update(body.value),
        (_, Some(kind)) => Change::Patch(kind, body.value),
        (_, None) => Change::Apply { config: body.value, force: force.unwrap_or_default() },
    };
    let before = registry.cache().revision();
    let unsettles = registry::unsettles(registry.cache(), &target.resource.collection, &target.namespace);
    let written = registry.write(target, change, context).await?;
    if unsettles && !context.dry_run && written.object.revision > before {
        registry.await_settled(written.object.revision).await;
    }
    Ok(view.object(if written.created { StatusCode::CREATED } else { StatusCode::OK }, &written.object))
}

async fn delete(
    registry: &Registry,
    request: &Request,
    target: &Target,
    context: &mut registry::Request,
) -> Result<Response, ApiError> {
    let view = View::of_object(request, target)?;
    let (options, body) = delete_options(request, context).await?;
    let deleted = registry.delete(target, &options, context).await?;
    // Kubernetes says 202 only to clients that still use this old option.
    let is_pending = matches!(deleted, Deleted::Marked(_)) && body["orphanDependents"] == false;
    let code = if is_pending { StatusCode::ACCEPTED } else { StatusCode::OK };
    Ok(response::document(code, view.encoding, &deleted.reply(&target.resource)))
}

async fn delete_collection(
    registry: &Registry,
    request: &Request,
    target: &Target,
    context: &mut registry::Request,
) -> Result<Response, ApiError> {
    let view = View::of_list(request, target)?;
    // Ignoring one of these would delete more than the client meant to.
    let narrowing = ["limit", "continue", "resourceVersionMatch"];
    if let Some(name) = narrowing.into_iter().find(|name| request.query.get(name).is_some_and(|value| value != "0")) {
        return Err(ApiError::bad_request(format!(
            "{name} is not supported when deleting a collection: use a selector"
        )));
    }
    let (options, _) = delete_options(request, context).await?;
    Ok(view.list(registry.delete_collection(target, read::filter(&request.query)?, &options, context).await?))
}

/// The DeleteOptions to pass on to another server, which reads no query once it has a body.
pub async fn whole_delete_options(request: &Request) -> Result<Value, ApiError> {
    let mut context = write_context(request)?;
    let (_, mut body) = delete_options(request, &mut context).await?;
    body.set(&["apiVersion"], "v1");
    body.set(&["kind"], "DeleteOptions");
    body.set(&["dryRun"], context.dry_run.then(|| vec!["All"]));
    if body["gracePeriodSeconds"].is_null() {
        body.set(&["gracePeriodSeconds"], request.query.parsed::<i64>("gracePeriodSeconds")?);
    }
    Ok(body)
}

/// The options from the body and, where it is silent, from the query; and the same as JSON.
async fn delete_options(
    request: &Request,
    context: &mut registry::Request,
) -> Result<(DeleteOptions, Value), ApiError> {
    let query = &request.query;
    let mut body = if request.body.is_empty() { Value::Null } else { request.decode().await?.value };
    // A dry run or a precondition that is misspelt in its type must not turn into a plain delete.
    let is_text = |path| body.at(path).is_null() || body.at(path).is_string();
    let is_map = |value: &Value| value.is_null() || value.is_object();
    let well_typed = is_map(&body)
        && is_map(&body["preconditions"])
        && is_text(&["preconditions", "uid"])
        && is_text(&["preconditions", "resourceVersion"])
        && (body["dryRun"].is_null() || body["dryRun"].is_array());
    if !well_typed {
        return Err(ApiError::bad_request("the body is not a valid DeleteOptions object"));
    }
    context.dry_run |= dry_run(request, body.items(&["dryRun"]).iter().map(|value| value.as_str().unwrap_or("?")))?;
    if body["propagationPolicy"].is_null() && body["orphanDependents"].is_null() {
        body.set(&["propagationPolicy"], query.get("propagationPolicy"));
        body.set(&["orphanDependents"], query.flag("orphanDependents"));
    }
    for field in ["uid", "resourceVersion"].into_iter().filter(|_| request.action.verb == "delete") {
        if body.at(&["preconditions", field]).is_null() {
            body.set(&["preconditions", field], query.get(field));
        }
    }
    Ok((DeleteOptions::from_value(&body)?, body))
}

pub fn write_context(request: &Request) -> Result<registry::Request, ApiError> {
    let field_validation = match request.query.get("fieldValidation") {
        None | Some("Warn") => FieldValidation::Warn,
        Some("Ignore") => FieldValidation::Ignore,
        Some("Strict") => FieldValidation::Strict,
        Some(other) => {
            let error = FieldError::not_supported("fieldValidation", other, &["", "Ignore", "Strict", "Warn"]);
            return Err(invalid(request, error));
        }
    };
    let manager = match request.query.get("fieldManager") {
        Some(name) if name.len() > MAX_MANAGER_BYTES || name.contains(char::is_control) => {
            let why = format!("must be at most {MAX_MANAGER_BYTES} bytes of printable text");
            return Err(invalid(request, FieldError::new("fieldManager", "FieldValueInvalid", "Invalid value", why)));
        }
        Some(name) => name.into(),
        None => match request.header(USER_AGENT).split('/').next().unwrap_or_default() {
            "" => "unknown".into(),
            program => program.chars().take(MAX_MANAGER_BYTES).collect(),
        },
    };
    let dry_run = dry_run(request, request.query.all("dryRun"))?;
    let (user, annotations) = (request.user.clone(), request.annotations.clone());
    Ok(registry::Request { user, manager, dry_run, field_validation, annotations, ..Default::default() })
}

fn dry_run<'a>(request: &Request, mut values: impl Iterator<Item = &'a str>) -> Result<bool, ApiError> {
    values.try_fold(false, |_, value| match value {
        "All" => Ok(true),
        other => Err(invalid(request, FieldError::not_supported("dryRun", other, &["All"]))),
    })
}

fn invalid(request: &Request, error: FieldError) -> ApiError {
    let kind = match &*request.action.verb {
        "create" => "CreateOptions",
        "update" => "UpdateOptions",
        "patch" => "PatchOptions",
        _ => "DeleteOptions",
    };
    ApiError::invalid("meta.k8s.io", kind, "", &[error])
}
