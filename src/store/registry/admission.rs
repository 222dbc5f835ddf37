//! The hook through which parts above the registry change or refuse a client's write.

use flotilla_api::error::ApiError;
use futures::future::BoxFuture;
use serde_json::Value;

use super::{Registry, Request, Target};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Create,
    Update,
    Delete,
    /// An exec, an attach or a port-forward. Its object is its options.
    Connect,
}

/// A write that is being decided. Objects are in the version that the client asked for.
#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    /// Handed over for each attempt, because a step that kept it would keep the store open for good.
    pub registry: &'a Registry,
    pub operation: Operation,
    pub target: &'a Target,
    pub request: &'a Request,
    pub old: Option<&'a Value>,
}

pub trait Admission: Send + Sync {
    /// May change the object before it is validated. It is `None` on a delete. Returns whether it did.
    fn mutate<'a>(
        &'a self,
        _attempt: Attempt<'a>,
        _object: Option<&'a mut Value>,
    ) -> BoxFuture<'a, Result<bool, ApiError>> {
        Box::pin(async { Ok(false) })
    }

    /// Has the last word on the final object. It is `None` on a delete.
    fn validate<'a>(&'a self, attempt: Attempt<'a>, object: Option<&'a Value>) -> BoxFuture<'a, Result<(), ApiError>>;
}

impl Attempt<'_> {
    pub(super) async fn mutate(self, mut object: Option<&mut Value>) -> Result<bool, ApiError> {
        let (steps, mut changed) = (self.registry.shared.admission.read().clone(), false);
        for step in steps {
            changed |= step.mutate(self, object.as_deref_mut()).await?;
        }
        Ok(changed)
    }

    pub(super) async fn validate(self, object: Option<&Value>) -> Result<(), ApiError> {
        let steps = self.registry.shared.admission.read().clone();
        for step in steps {
            step.validate(self, object).await?;
        }
        Ok(())
    }
}
