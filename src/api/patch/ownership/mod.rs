//! Field ownership and server-side apply.
//!
//! A write takes the paths that it changes from whoever had them. An update just does so. An apply must be forced to,
//! owns exactly the paths that it sends, and removes those that it stops sending unless someone else has them too.

mod compare;
mod managers;
mod merge;
mod parts;
mod set;

use serde_json::{Map, Value};

use self::compare::{Difference, claimed_by};
use self::managers::{Entry, Manager, Managers};
use self::set::FieldSet;
use crate::error::ApiError;
use crate::json::Json;
use crate::resource::{Origin, Resource};
use crate::schema::{self, Schema};
use crate::time;

const MANAGED_FIELDS: &[&str] = &["metadata", "managedFields"];
const LAST_APPLIED: &[&str] = &["metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration"];
const MAX_LISTED_CONFLICTS: usize = 100;

/// Who writes, and through what.
#[derive(Clone, Copy, Debug)]
pub struct Writer<'a> {
    pub manager: &'a str,
    /// Empty for the object itself.
    pub subresource: &'a str,
}

/// Server-side apply: `live` merged with `config`, with its `managedFields` brought up to date.
pub fn apply(
    resource: &Resource,
    live: Option<&Value>,
    config: &Value,
    writer: Writer,
    force: bool,
) -> Result<Value, ApiError> {
    let schema = resource.schema();
    let sent = config;
    let config = checked(resource, sent)?;
    let mut live = live.cloned().unwrap_or_else(|| blank(schema));
    let mut managers = Managers::decode(live.unset(MANAGED_FIELDS));
    if managers.0.is_empty() {
        let before = Writer { manager: "before-first-apply", subresource: "" };
        before.record(resource, &mut managers, &blank(schema), &live);
    }
    let manager = writer.as_manager(resource, true);
    let earlier = managers.remove(&manager);
    let mut claimed = claimed_by(schema, &config)?;

    let mut merged = live.clone();
    merge::overlay(schema, &mut merged, &config);
    if let Some(earlier) = &earlier {
        let owners: Vec<_> = managers.0.iter().map(|entry| entry.fields.view()).chain([claimed.view()]).collect();
        merge::prune(schema, &mut merged, earlier.fields.view(), &owners);
    }

    let mut conflicts = managers.revoke(&writer.difference(resource, &live, &merged));
    let is_kubectl = writer.manager == "kubectl";
    if is_kubectl && !conflicts.is_empty() {
        let inherited = applied_client_side(schema, &live).unwrap_or_default();
        conflicts.retain_mut(|(_, paths)| {
            paths.take_shared(inherited.view());
            !paths.is_empty()
        });
    }
    if !force && !conflicts.is_empty() {
        return Err(conflict(conflicts));
    }

    writer.confine(resource, &mut claimed);
    let time = earlier.and_then(|earlier| earlier.time).filter(|_| merged == live).unwrap_or_else(time::now);
    managers.grant(Entry { manager, time: Some(time), fields: claimed });
    if is_kubectl && !merged.text(LAST_APPLIED).is_empty() {
        // Kept current, so that the user can go back to client-side apply.
        let mut sent = sent.clone();
        sent.unset(LAST_APPLIED);
        merged.set(LAST_APPLIED, format!("{sent}\n"));
    }
    merged.set(MANAGED_FIELDS, managers.encode());
    Ok(merged)
}

/// Brings `new`'s `managedFields` up to date after a create, an update or a patch.
pub fn record_update(resource: &Resource, old: Option<&Value>, new: &mut Value, writer: Writer) {
    let stored = old.map_or(&Value::Null, |old| old.at(MANAGED_FIELDS));
    let sent = new.unset(MANAGED_FIELDS).unwrap_or_default();
    // A client may rewrite the list, or clear it with one empty entry. One that does not know of it leaves it out.
    let entries = match sent.items(&[]) {
        _ if sent == *stored => sent,
        [] => stored.clone(),
        _ if !writer.subresource.is_empty() => stored.clone(),
        [only] if only.as_object().is_some_and(Map::is_empty) => Value::Null,
        entries if Managers::are_well_formed(entries) => sent,
        _ => stored.clone(),
    };
    let mut managers = Managers::decode(Some(entries));
    match old {
        // Ownership that was cleared stays so until the next apply.
        Some(_) if managers.0.is_empty() => return,
        Some(old) => writer.record(resource, &mut managers, old, new),
        None => writer.record(resource, &mut managers, &blank(resource.schema()), new),
    }
    new.set(MANAGED_FIELDS, managers.encode());
}

/// Undoes a write's only effect if that is a newer time in `managedFields`, so that it needs no new revision. This
/// happens when defaults put back what a write took away, or drop what it sent.
pub fn keep_times_if_unchanged(old: &Value, new: &mut Value) {
    let (before, after) = (old.items(MANAGED_FIELDS), new.items(MANAGED_FIELDS));
    let same_but_for_time = |a: &Value, b: &Value| {
        ["manager", "operation", "subresource", "apiVersion", "fieldsV1"].iter().all(|field| a[field] == b[field])
    };
    let has_twin = |(at, entry): (usize, &Value)| {
        // An entry with a newer time moves towards the end, and those behind it move up by one.
        [at, at + 1].iter().any(|at| before.get(*at).is_some_and(|other| same_but_for_time(entry, other)))
    };
    let mut moved = after.iter().enumerate().filter(|entry| !has_twin(*entry)).map(|(_, entry)| entry);
    let only_times = moved.next().is_none_or(|entry| before.iter().any(|other| same_but_for_time(entry, other)));
    if before.len() == after.len() && only_times && moved.next().is_none() && before != after {
        let newer = new.unset(MANAGED_FIELDS);
        new.set(MANAGED_FIELDS, before);
        if new != old {
            new.set(MANAGED_FIELDS, newer);
        }
    }
}

impl Writer<'_> {
    fn as_manager(self, resource: &Resource, applies: bool) -> Manager {
        let name = if self.manager.is_empty() { "unknown" } else { self.manager };
        Manager {
            name: name.into(),
            api_version: resource.api_version.clone(),
            subresource: self.subresource.into(),
            applies,
        }
    }

    fn record(self, resource: &Resource, managers: &mut Managers, old: &Value, new: &Value) {
        let difference = self.difference(resource, old, new);
        managers.revoke(&difference);
        if !difference.changed.is_empty() {
            let manager = self.as_manager(resource, false);
            managers.grant(Entry { manager, time: Some(time::now()), fields: difference.changed });
            managers.cap();
        }
    }

    fn difference(self, resource: &Resource, old: &Value, new: &Value) -> Difference {
        let mut difference = Difference::between(resource.schema(), Some(old), Some(new));
        self.confine(resource, &mut difference.changed);
        self.confine(resource, &mut difference.removed);
        difference
    }

    /// Drops the paths that nobody owns, and those that this subresource cannot change.
    fn confine(self, resource: &Resource, set: &mut FieldSet) {
        let (mut metadata, status) = (set.detach("f:metadata"), set.detach("f:status"));
        let through_status = matches!(self.subresource, "status" | "approval");
        if through_status {
            let annotations = metadata.detach("f:annotations");
            (*set, metadata) = Default::default();
            if resource.origin == Origin::Kubernetes {
                metadata.attach(|| "f:annotations".into(), annotations);
            }
        }
        if through_status || !resource.has_status {
            set.attach(|| "f:status".into(), status);
        }
        for step in ["f:apiVersion", "f:kind"] {
            set.detach(step);
        }
        for step in [
            "f:name",
            "f:namespace",
            "f:uid",
            "f:resourceVersion",
            "f:generation",
            "f:creationTimestamp",
            "f:selfLink",
            "f:managedFields",
        ] {
            metadata.detach(step);
        }
        (set.whole, metadata.whole) = (false, false);
        set.attach(|| "f:metadata".into(), metadata);
    }
}

/// The configuration in stored form, so that `0.5` does not conflict with `500m`.
fn checked(resource: &Resource, config: &Value) -> Result<Value, ApiError> {
    if !config.at(MANAGED_FIELDS).is_null() {
        return Err(ApiError::bad_request("metadata.managedFields must be nil"));
    }
    let mut config = config.clone();
    let unknown = schema::normalize_partial(resource.schema(), &mut config)?;
    if unknown.is_empty() {
        return Ok(config);
    }
    let faults: Vec<_> = unknown.iter().map(|path| format!(".{path}: field not declared in schema")).collect();
    Err(ApiError::bad_request(format!("cannot apply this {}: {}", resource.kind, faults.join(", "))))
}

/// What a new object is compared with. The structs that Go always writes are there already, so nobody adds them.
fn blank(schema: &Schema) -> Value {
    let mut blank = Value::Object(Map::new());
    schema::normalize(schema, &mut blank).map_or_else(|_| Value::Object(Map::new()), |_| blank)
}

/// The paths that still hold what `kubectl apply` last sent client-side. Its server-side successor may take them.
fn applied_client_side(schema: &Schema, live: &Value) -> Option<FieldSet> {
    let mut last: Value = serde_json::from_str(live.text(LAST_APPLIED)).ok()?;
    schema::normalize_partial(schema, &mut last).ok()?;
    let mut paths = claimed_by(schema, &last).ok().filter(|_| last["apiVersion"] == live["apiVersion"])?;
    let since = Difference::between(schema, Some(&last), Some(live));
    paths.take_shared(since.changed.view());
    paths.take_shared(since.removed.view());
    Some(paths)
}

fn conflict(mut conflicts: Vec<(Manager, FieldSet)>) -> ApiError {
    conflicts.sort_by(|(a, _), (b, _)| a.cmp(b));
    let all: Vec<_> =
        conflicts.iter().flat_map(|(manager, set)| set.paths().into_iter().map(move |path| (manager, path))).collect();
    let listed = &all[..all.len().min(MAX_LISTED_CONFLICTS)];
    let message = if let [(manager, path)] = listed {
        format!("Apply failed with 1 conflict: conflict with {manager}: {path}")
    } else {
        let lines = listed.chunk_by(|(a, _), (b, _)| a == b).flat_map(|group| {
            std::iter::once(format!("conflicts with {}:", group[0].0))
                .chain(group.iter().map(|(_, path)| format!("- {path}")))
        });
        format!("Apply failed with {} conflicts: {}", all.len(), lines.collect::<Vec<_>>().join("\n"))
    };
    listed.iter().fold(ApiError::new(409, "Conflict", message), |error, (manager, path)| {
        error.because("FieldManagerConflict", &format!("conflict with {manager}"), path)
    })
}

#[cfg(test)]
mod tests;
