//! One write, as a webhook or an admission policy that it concerns sees it.

use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::extension::matching::{Asked, Matching};
use flotilla_api::json::Json;
use flotilla_api::resource::Resource;
use flotilla_api::well_known::NAMESPACES;
use flotilla_store::registry::{Attempt, Operation, scale};
use serde_json::{Value, json};

pub(super) struct Seen<'a> {
    pub attempt: Attempt<'a>,
    /// The version that the rules name, which need not be the client's.
    pub resource: Arc<Resource>,
}

impl<'a> Seen<'a> {
    /// `None` if the rules and selectors leave this write out. No rules at all leave out nothing.
    pub fn by(matching: &Matching, attempt: Attempt<'a>, object: Option<&Value>) -> Option<Self> {
        let (target, catalog) = (attempt.target, attempt.registry.catalog());
        let asked =
            Asked { operation: names(attempt.operation).0, subresource: &target.subresource, name: &target.name };
        let equivalents = catalog.versions(&target.resource.collection).iter().filter(|row| row.is_served());
        let versions = std::iter::once(&target.resource).chain(equivalents.filter(|_| matching.takes_equivalents()));
        let resource = versions.clone().find(|version| !matching.has_rules() || matching.includes(asked, version))?;
        if versions.clone().any(|version| matching.excludes(asked, version)) {
            return None;
        }

        let mut labels =
            object.into_iter().chain(attempt.old).map(|object| object.at(&["metadata", "labels"])).peekable();
        let in_namespace = if target.resource.collection == NAMESPACES {
            labels.peek().is_some_and(|own| matching.namespace_selector.matches(*own))
        } else {
            let namespace = attempt.registry.cache().get(&NAMESPACES.key("", &target.namespace));
            namespace.is_none_or(|namespace| matching.namespace_selector.matches(&namespace.meta.labels))
        };
        let selected = in_namespace && labels.any(|labels| matching.object_selector.matches(labels));
        selected.then(|| Self { attempt, resource: resource.clone() })
    }

    /// An AdmissionReview's `request`.
    pub async fn request(&self, object: Option<&Value>) -> Result<Value, ApiError> {
        let Attempt { target, request, operation, old, .. } = self.attempt;
        let kind = |row: &Resource| match self.is_scale() {
            true => json!({"group": "autoscaling", "version": "v1", "kind": "Scale"}),
            false if operation == Operation::Connect => {
                json!({"group": "", "version": "v1", "kind": object.map(|options| &options["kind"])})
            }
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
        Ok(asked)
    }

    async fn show(&self, object: Option<&Value>) -> Result<Value, ApiError> {
        let own = &self.attempt.target.resource;
        match object {
            None => Ok(Value::Null),
            Some(object) if self.is_scale() => scale::view(own, object),
            Some(object) => self.attempt.registry.convert(object.clone(), own, &self.resource).await,
        }
    }

    pub fn is_scale(&self) -> bool {
        self.attempt.target.subresource == "scale"
    }
}

/// The operation as a review names it, and the kind of its options.
fn names(operation: Operation) -> (&'static str, &'static str) {
    match operation {
        Operation::Create => ("CREATE", "CreateOptions"),
        Operation::Update => ("UPDATE", "UpdateOptions"),
        Operation::Delete => ("DELETE", "DeleteOptions"),
        Operation::Connect => ("CONNECT", ""),
    }
}
