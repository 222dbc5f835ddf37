//! A client's create, update, patch or apply. Each becomes a whole new object, and all go on through the same steps.

use std::sync::Arc;

use flotilla_api::defaults::written;
use flotilla_api::error::{ApiError, FieldError};
use flotilla_api::json::{self, Json};
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::patch::{self, PatchType, Writer};
use flotilla_api::resource::{Origin, Resource};
use flotilla_api::well_known::{CRDS, NAMESPACES};
use flotilla_api::{defaults, schema, validation};
use flotilla_queue::LARGE;
use serde_json::Value;

use super::{Attempt, Operation, Registry, Request, Target, metadata, modified, scale};

/// What the client sent.
#[derive(Clone, Debug)]
pub enum Change {
    Create(Value),
    Update(Value),
    Patch(PatchType, Value),
    Apply { config: Value, force: bool },
}

impl Change {
    fn body(&self) -> &Value {
        let (Self::Create(body) | Self::Update(body) | Self::Patch(_, body) | Self::Apply { config: body, .. }) = self;
        body
    }
}

pub struct Written {
    /// In the version, and as the subresource, that was asked for. A dry-run create has revision 0.
    pub object: Arc<Object>,
    pub created: bool,
}

/// A whole object that a client has proposed.
struct Proposal {
    object: Value,
    written_defaults: Option<String>,
}

/// Every lost race means that another writer succeeded, so only a storm on one object gets this far.
const MAX_ATTEMPTS: usize = 256;
const WRITTEN_DEFAULTS: [&str; 3] = ["metadata", "annotations", written::WRITTEN];

impl Registry {
    pub async fn write(&self, target: &Target, change: Change, request: &Request) -> Result<Written, ApiError> {
        if let Change::Create(object) = change {
            return self.create(target, object, request).await;
        }
        self.sync().await?;
        let (key, is_large, change) = (target.key(), json::size(change.body()) > LARGE, Arc::new(change));
        for _ in 0..MAX_ATTEMPTS {
            let old = self.cache().get(&key);
            let may_create = match *change {
                Change::Apply { .. } => true,
                Change::Update(_) => target.resource.create_on_update,
                _ => false,
            };
            if old.is_none() && !(may_create && target.subresource.is_empty()) {
                return Err(ApiError::not_found(&key));
            }
            let live = match &old {
                Some(old) => Some(Arc::new(self.value_in(&target.resource, old).await?)),
                None => None,
            };
            let is_costly = is_large || is_users(target) || old.as_ref().is_some_and(|old| old.size() > LARGE);
            let given = (target.clone(), change.clone(), live.clone(), request.clone());
            let new =
                target.compute(is_costly, move || propose(&given.0, &given.1, given.2.as_deref(), &given.3)).await?;
            if let Some(object) = self.finish(target, old.as_ref().zip(live.as_ref()), new, request).await? {
                return Ok(Written { object, created: old.is_none() });
            }
        }
        Err(modified(&key))
    }

    async fn create(&self, target: &Target, mut object: Value, request: &Request) -> Result<Written, ApiError> {
        let prefix = object.text(&["metadata", "generateName"]).to_owned();
        let generated = object.name().is_empty() && !prefix.is_empty();
        let mut tries_left = if generated { 8 } else { 1 };
        loop {
            if generated {
                object.set(&["metadata", "name"], metadata::generate_name(&prefix));
            }
            let target = Target { name: object.name().into(), ..target.clone() };
            tries_left -= 1;
            let body = if tries_left == 0 { object.take() } else { object.clone() };
            let (is_costly, given) =
                (is_users(&target) || json::size(&body) > LARGE, (target.clone(), request.clone()));
            let new = target.compute(is_costly, move || settle(&given.0, None, body, &given.1, Source::Whole)).await?;
            if !new.object.text(&["metadata", "resourceVersion"]).is_empty() {
                return Err(ApiError::bad_request("resourceVersion should not be set on objects to be created"));
            }
            match self.finish(&target, None, new, request).await? {
                Some(object) => return Ok(Written { object, created: true }),
                None if tries_left == 0 => return Err(ApiError::already_exists(&target.key())),
                None => {}
            }
        }
    }

    /// Admits, completes, validates and commits. Returns `None` if another writer came first.
    async fn finish(
        &self,
        target: &Target,
        old: Option<(&Arc<Object>, &Arc<Value>)>,
        Proposal { object: mut new, written_defaults }: Proposal,
        request: &Request,
    ) -> Result<Option<Arc<Object>>, ApiError> {
        let (resource, key) = (&target.resource, target.key());
        let (stored, shared_old) = old.unzip();
        let old = shared_old.map(|old| &**old);
        let operation = if old.is_some() { Operation::Update } else { Operation::Create };
        let attempt = Attempt { registry: self, operation, target, request, old };
        if old.is_none() {
            self.check_definition(resource)?;
            self.check_namespace(&key).await?;
        }
        if attempt.mutate(Some(&mut new)).await? {
            metadata::match_target(target, &mut new)?;
            new = metadata::confine(target, old, new);
            schema::normalize(resource.schema(), &mut new)?;
            defaults::apply(resource, &mut new);
        }
        match old {
            Some(old) => {
                metadata::check_update(resource, old, &new)?;
                metadata::carry_over(old, &mut new);
            }
            None => metadata::stamp_new(resource, &mut new),
        }
        let ousted = self.take_over_import(target, stored, &mut new, request);
        defaults::prepare(resource, &mut new, old);
        let _reserved = self.shared.services.allocate(&key, &mut new, old)?;
        if let Some(old) = old {
            metadata::count_generation(resource, old, &mut new, true);
            patch::keep_times_if_unchanged(old, &mut new);
        }
        // A write that changes nothing else stays one that changes nothing. But a first count ends an autoscaler's.
        let listed = [new.annotation(written::WRITTEN), written_defaults.as_deref()];
        if listed[0] != listed[1] && (old != Some(&new) || listed.map(written::lists_count) == [false, true]) {
            set_written_defaults(&mut new, written_defaults.as_deref());
        }
        let is_costly = is_users(target) || json::size(&new) > LARGE;
        let given = (resource.clone(), target.subresource.clone(), shared_old.cloned());
        let validated = move || validation::validate(&given.0, &given.1, &new, given.2.as_deref()).map(|()| new);
        let new = target.compute(is_costly, validated).await?;
        attempt.validate(Some(&new)).await?;

        if request.dry_run && old.is_none() && ousted.is_none() {
            self.sync().await?;
            if self.cache().get(&key).is_some() {
                return Ok(None);
            }
        }
        let new = self.to_stored(resource, new).await?;
        match self.commit(&key, stored.or(ousted.as_ref()), new, request.dry_run).await? {
            Some(object) => self.present_one(target, object).await.map(Some),
            None => Ok(None),
        }
    }

    /// Nothing is created in a namespace that is missing or on its way out.
    pub(super) async fn check_namespace(&self, key: &ObjectKey) -> Result<(), ApiError> {
        if key.namespace.is_empty() {
            return Ok(());
        }
        let namespace = NAMESPACES.key("", &key.namespace);
        if self.cache().get(&namespace).is_none() {
            self.sync().await?;
        }
        if self.cache().get(&namespace).ok_or_else(|| ApiError::not_found(&namespace))?.is_deleting() {
            let name = &key.namespace;
            let why = format!("unable to create new content in namespace {name} because it is being terminated");
            let cause = format!("namespace {name} is being terminated");
            return Err(ApiError::refused(key, why).because("NamespaceTerminating", &cause, "metadata.namespace"));
        }
        Ok(())
    }
}

/// Whether a user has written the rules of its kind, or is writing them.
fn is_users(target: &Target) -> bool {
    target.resource.origin == Origin::Custom || target.resource.collection == CRDS
}

/// The object that `change` makes of `live`.
fn propose(target: &Target, change: &Change, live: Option<&Value>, request: &Request) -> Result<Proposal, ApiError> {
    let resource = &target.resource;
    let scaled = live.filter(|_| target.subresource == "scale");
    let new = match (change, scaled) {
        (Change::Apply { config, force }, _) => {
            if config.text(&["apiVersion"]).is_empty() || config.text(&["kind"]).is_empty() {
                return Err(ApiError::bad_request("an applied object needs its apiVersion and kind"));
            }
            let mut config = if scaled.is_some() { scale::as_config(resource, config)? } else { config.clone() };
            if config.name().is_empty() {
                config.set(&["metadata", "name"], &*target.name);
            }
            metadata::match_target(target, &mut config)?;
            patch::apply(resource, live, &config, writer(target, request), *force)?
        }
        (_, Some(live)) => scale::change(resource, live, change)?,
        (Change::Patch(kind, patch), _) => patch::patch(resource, *kind, live.cloned().unwrap_or_default(), patch)?,
        (Change::Create(object) | Change::Update(object), _) => object.clone(),
    };
    match (live, new.text(&["metadata", "uid"])) {
        (Some(live), _) => check_preconditions(target, live, &new, matches!(change, Change::Update(_)))?,
        (None, "") => {}
        (None, uid) => {
            let why =
                format!("uid mismatch: the provided object specified UID {uid}, and no existing object was found");
            return Err(ApiError::conflict(&target.key(), why));
        }
    }
    settle(target, live, new, request, Source::of(target, change))
}

fn check_preconditions(target: &Target, live: &Value, new: &Value, is_update: bool) -> Result<(), ApiError> {
    let resource = &target.resource;
    let differing = |field| {
        Some(new.text(&["metadata", field]))
            .filter(|given| !given.is_empty() && *given != live.text(&["metadata", field]))
    };
    let invalid = |error| Err(ApiError::invalid(&resource.group, &resource.kind, &target.name, &[error]));
    match differing("uid") {
        Some(uid) if is_update => {
            let why = format!(
                "Precondition failed: UID in precondition: {uid}, UID in object meta: {}",
                live.text(&["metadata", "uid"])
            );
            return Err(ApiError::conflict(&target.key(), why));
        }
        Some(uid) => return invalid(FieldError::invalid("metadata.uid", uid, "field is immutable")),
        None => {}
    }
    if differing("resourceVersion").is_some() {
        return Err(modified(&target.key()));
    }
    if is_update && needs_version(resource) && new.text(&["metadata", "resourceVersion"]).is_empty() {
        return invalid(FieldError::invalid("metadata.resourceVersion", 0, "must be specified for an update"));
    }
    Ok(())
}

/// Whether an update must say which version it replaces. A Lease would be no lock otherwise.
fn needs_version(resource: &Resource) -> bool {
    const KINDS: [&str; 13] = [
        "APIService",
        "CSIDriver",
        "CSINode",
        "CSIStorageCapacity",
        "CustomResourceDefinition",
        "Lease",
        "MutatingWebhookConfiguration",
        "PodDisruptionBudget",
        "RuntimeClass",
        "ValidatingAdmissionPolicy",
        "ValidatingAdmissionPolicyBinding",
        "ValidatingWebhookConfiguration",
        "VolumeAttachment",
    ];
    match resource.origin {
        Origin::Kubernetes => KINDS.contains(&resource.kind.as_str()),
        Origin::Karmada | Origin::Custom => resource.schema().is_custom(),
    }
}

/// Where a proposed object comes from.
#[derive(Clone, Copy)]
enum Source<'a> {
    Whole,
    Scale(&'a Value),
    Patch(&'a Value),
    Apply(&'a Value),
}

impl<'a> Source<'a> {
    fn of(target: &Target, change: &'a Change) -> Self {
        match change {
            Change::Update(scale) if target.subresource == "scale" => Self::Scale(scale),
            Change::Create(_) | Change::Update(_) => Self::Whole,
            Change::Patch(_, patch) => Self::Patch(patch),
            Change::Apply { config, .. } => Self::Apply(config),
        }
    }
}

/// Normalises and defaults what the client proposed, and notes who set which field unless an apply has done so.
fn settle(
    target: &Target,
    live: Option<&Value>,
    mut new: Value,
    request: &Request,
    source: Source,
) -> Result<Proposal, ApiError> {
    let resource = &target.resource;
    metadata::match_target(target, &mut new)?;
    let given = written::given(resource, live.filter(|_| target.subresource == "status").unwrap_or(&new));
    let decoded =
        schema::normalize(resource.schema(), &mut new).and_then(|unknown| request.judge_fields(resource, &unknown));
    decoded.map_err(|error| match source {
        // The request itself was well formed, so this is no 400.
        Source::Patch(_) => {
            let fault = FieldError::new("patch", "FieldValueInvalid", "Invalid value", error);
            ApiError::invalid(&resource.group, &resource.kind, &target.name, &[fault])
        }
        Source::Whole | Source::Scale(_) | Source::Apply(_) => error,
    })?;
    let mut new = metadata::confine(target, live, new);
    if resource.has_status && new["status"].is_null() {
        // Go writes an empty status where the field is not a pointer.
        schema::normalize(resource.schema(), &mut new)?;
    }
    let part = match source {
        Source::Scale(part) | Source::Patch(part) | Source::Apply(part) if target.subresource != "status" => Some(part),
        _ => None,
    };
    let written_defaults = written::apply(resource, live, &written::Sent { part, given }, &mut new);
    if !matches!(source, Source::Apply(_)) {
        // The annotation is the server's, so no manager may come to own it, or the map that only it is in.
        let mut before = live.filter(|live| live.annotation(written::WRITTEN).is_some()).cloned();
        before.iter_mut().chain([&mut new]).for_each(|object| set_written_defaults(object, None));
        patch::record_update(resource, before.as_ref().or(live), &mut new, writer(target, request));
    }
    set_written_defaults(&mut new, live.and_then(|live| live.annotation(written::WRITTEN)));
    Ok(Proposal { object: new, written_defaults })
}

fn set_written_defaults(object: &mut Value, paths: Option<&str>) {
    if object.annotation(written::WRITTEN) != paths {
        object.set(&WRITTEN_DEFAULTS, paths);
        object.unset_if_empty(&WRITTEN_DEFAULTS[..2]);
    }
}

fn writer<'a>(target: &'a Target, request: &'a Request) -> Writer<'a> {
    Writer { manager: &request.manager, subresource: &target.subresource }
}
