//! The parts of an object that the server decides, whatever the client sent.

use flotilla_api::error::{ApiError, FieldError};
use flotilla_api::generated_name::{ALPHABET, LONGEST_STEM, RANDOM_LETTERS};
use flotilla_api::json::Json;
use flotilla_api::resource::{Origin, Resource};
use flotilla_api::time;
use serde_json::Value;

use super::Target;

const SERVER_OWNED: [&str; 6] =
    ["uid", "creationTimestamp", "generation", "deletionTimestamp", "deletionGracePeriodSeconds", "resourceVersion"];

/// Makes the body agree with the URL, or says how they differ.
pub fn match_target(target: &Target, object: &mut Value) -> Result<(), ApiError> {
    let resource = &target.resource;
    if !object.is_object() {
        return Err(ApiError::bad_request(format!("the body must be a {} object", resource.kind)));
    }
    let expected: [(&[&str], &str); 4] = [
        (&["apiVersion"], &resource.api_version),
        (&["kind"], &resource.kind),
        (&["metadata", "name"], &target.name),
        (&["metadata", "namespace"], &target.namespace),
    ];
    for (path, wanted) in expected.into_iter().filter(|(_, wanted)| !wanted.is_empty()) {
        let given = object.text(path);
        if given != wanted && (!given.is_empty() || path.ends_with(&["name"])) {
            let field = path.join(".");
            return Err(ApiError::bad_request(format!(
                "the body's {field} ({given}) does not match the URL's ({wanted})"
            )));
        }
        object.set(path, wanted);
    }
    if !resource.namespaced {
        object.unset(&["metadata", "namespace"]);
    }
    Ok(())
}

/// Keeps of `new` only what a write to this subresource may change.
pub fn confine(target: &Target, old: Option<&Value>, mut new: Value) -> Value {
    let resource = &target.resource;
    let Some(old) = old else {
        // A kubelet registers its Node with a status.
        if resource.has_status && !resource.is("", "Node") {
            new.unset(&["status"]);
        }
        return new;
    };
    let writable: &[&[&str]] = match target.subresource.as_str() {
        "status" if resource.origin != Origin::Kubernetes => &[&["status"], &["metadata", "managedFields"]],
        // Kubernetes' own controllers annotate through the status subresource.
        "status" | "approval" => &[&["status"], &["metadata", "annotations"], &["metadata", "managedFields"]],
        "finalize" => &[&["spec", "finalizers"], &["metadata"]],
        _ => {
            if resource.has_status {
                new.set(&["status"], old["status"].clone());
            }
            if resource.is("", "Namespace") {
                new.set(&["spec", "finalizers"], old.at(&["spec", "finalizers"]).clone());
            }
            return new;
        }
    };
    let mut confined = old.clone();
    for path in writable {
        confined.set(path, new.unset(path));
    }
    confined
}

pub fn stamp_new(resource: &Resource, object: &mut Value) {
    for field in SERVER_OWNED {
        object.unset(&["metadata", field]);
    }
    object.set(&["metadata", "uid"], uuid::Uuid::new_v4().to_string());
    object.set(&["metadata", "creationTimestamp"], time::now());
    object.set(&["metadata", "generation"], resource.counts_generation.then_some(1));
}

pub fn generate_name(prefix: &str) -> String {
    let letters = std::iter::repeat_with(|| char::from(ALPHABET[rand::random_range(0..ALPHABET.len())]));
    prefix.chars().take(LONGEST_STEM).chain(letters.take(RANDOM_LETTERS)).collect()
}

/// Refuses the changes to metadata that no update may make.
pub fn check_update(resource: &Resource, old: &Value, new: &Value) -> Result<(), ApiError> {
    let mut errors = Vec::new();
    let deleting = !old.at(&["metadata", "deletionTimestamp"]).is_null();
    let marked = new.at(&["metadata", "deletionTimestamp"]);
    if !deleting && !marked.is_null() {
        errors.push(FieldError::invalid("metadata.deletionTimestamp", marked.clone(), "field is immutable"));
    }
    let held = old.items(&["metadata", "finalizers"]);
    if deleting && new.items(&["metadata", "finalizers"]).iter().any(|finalizer| !held.contains(finalizer)) {
        errors.push(FieldError::forbidden(
            "metadata.finalizers",
            "no new finalizers can be added if the object is being deleted",
        ));
    }
    if errors.is_empty() {
        Ok(())
    } else {
        Err(ApiError::invalid(&resource.group, &resource.kind, old.name(), &errors))
    }
}

pub fn carry_over(old: &Value, new: &mut Value) {
    for field in SERVER_OWNED {
        new.set(&["metadata", field], old.at(&["metadata", field]).clone());
    }
}

/// Raises the generation if anything changed that a controller would act on. The control plane's own marks are
/// no such change: counting them would send every new Deployment to its members twice.
pub fn count_generation(resource: &Resource, old: &Value, new: &mut Value, by_client: bool) {
    if !resource.counts_generation {
        return;
    }
    let counted = |(key, _): &(&String, &Value)| *key != "metadata" && !(resource.has_status && *key == "status");
    let (Some(before), Some(after)) = (old.as_object(), new.as_object()) else { return };
    // A Deployment's annotations are copied to its ReplicaSets, so Kubernetes counts them too.
    let notes = ["metadata", "annotations"];
    if before.iter().filter(counted).ne(after.iter().filter(counted))
        || by_client && resource.is("apps", "Deployment") && old.at(&notes) != new.at(&notes)
    {
        next_generation(new);
    }
}

pub fn next_generation(object: &mut Value) {
    let next = object.at(&["metadata", "generation"]).as_i64().map(|generation| generation.saturating_add(1));
    object.set(&["metadata", "generation"], next);
}
