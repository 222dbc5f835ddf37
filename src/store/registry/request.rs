//! What a client's request names, and how it wants to be treated.

use std::sync::Arc;
use std::time::Duration;

use flotilla_api::error::ApiError;
use flotilla_api::key::ObjectKey;
use flotilla_api::resource::Resource;
use flotilla_api::user::User;
use flotilla_queue::Aside;
use parking_lot::Mutex;

static CHECKS: Aside = Aside::new("checking the object", 4, Some(Duration::from_secs(10)));

/// What a URL names.
#[derive(Clone, Debug)]
pub struct Target {
    pub resource: Arc<Resource>,
    /// Empty for a cluster-scoped kind, or for all namespaces.
    pub namespace: String,
    /// Empty for the collection.
    pub name: String,
    /// Empty for the object itself; else `status`, `scale`, `finalize` or `approval`.
    pub subresource: String,
}

impl Target {
    pub fn key(&self) -> ObjectKey {
        self.resource.collection.key(&self.namespace, &self.name)
    }

    /// Runs a step of a write. A costly one runs on other threads than those that serve.
    pub async fn compute<T: Send + 'static>(
        &self,
        is_costly: bool,
        step: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        if is_costly { Box::pin(CHECKS.run(&self.namespace, step)).await? } else { step() }
    }
}

/// The circumstances of one write.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub user: Arc<User>,
    /// The field manager.
    pub manager: String,
    pub dry_run: bool,
    pub field_validation: FieldValidation,
    /// The paths of the keys that the body repeats.
    pub duplicate_fields: Vec<String>,
    /// For the reply's `Warning` headers. Clones share them.
    pub warnings: Arc<Mutex<Vec<String>>>,
    /// For the audit log. Clones share them too.
    pub annotations: Arc<Mutex<Vec<(String, String)>>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum FieldValidation {
    Ignore,
    #[default]
    Warn,
    Strict,
}

/// More faults than this in one body are not listed, so that the reply stays small.
const MAX_REPORTED: usize = 100;

impl Request {
    pub fn warn(&self, text: String) {
        let mut warnings = self.warnings.lock();
        if warnings.len() < MAX_REPORTED && !warnings.contains(&text) {
            warnings.push(text);
        }
    }

    /// Refuses, reports or ignores the body's unknown and repeated fields, as the client asked.
    pub(super) fn judge_fields(&self, resource: &Resource, unknown: &[String]) -> Result<(), ApiError> {
        let repeated = self.duplicate_fields.iter().map(|path| format!("duplicate field {path:?}"));
        let faults: Vec<_> =
            repeated.chain(unknown.iter().map(|path| format!("unknown field {path:?}"))).take(MAX_REPORTED).collect();
        match self.field_validation {
            FieldValidation::Strict if !faults.is_empty() => {
                let Resource { kind, version, .. } = resource;
                let faults = faults.join(", ");
                return Err(ApiError::bad_request(format!(
                    "{kind} in version {version:?} cannot be handled as a {kind}: strict decoding error: {faults}"
                )));
            }
            FieldValidation::Warn => faults.into_iter().for_each(|fault| self.warn(fault)),
            FieldValidation::Strict | FieldValidation::Ignore => {}
        }
        Ok(())
    }
}
