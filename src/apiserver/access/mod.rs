//! Who is asking, and what they may do. Nothing is allowed unless a role grants it.

mod agents;
mod authentication;
mod bootstrap_token;
mod delivery;
mod impersonation;
mod oidc;
mod rbac;
mod reviews;
mod scaling;
mod service_account;
mod signing_requests;
mod standing;
mod token_request;

use std::sync::{Arc, LazyLock};

pub(super) use authentication::ClientCertificate;
use flotilla_api::error::ApiError;
use flotilla_api::user::User;
use flotilla_pki::Pki;
use flotilla_store::registry::{Admission, Attempt, Operation, Registry};
use futures::future::{self, BoxFuture};
pub(super) use impersonation::impersonate;
pub use oidc::SignOn;
pub(super) use rbac::Rbac;
pub(super) use reviews::authorizer;
use serde_json::Value;
pub(super) use standing::{Credential, Rights};

use super::StartError;
use super::action::{Action, ResourceTarget};

const ANONYMOUS: &str = "system:anonymous";
const AUTHENTICATED: &str = "system:authenticated";
const UNAUTHENTICATED: &str = "system:unauthenticated";

pub(super) struct Access {
    pub rbac: Arc<Rbac>,
    tokens: service_account::Tokens,
    pub providers: oidc::Providers,
    standing: Arc<standing::Standing>,
}

impl Access {
    /// Stores the default roles, and adds to admission the checks that need to see an object.
    pub async fn install(
        registry: &Registry,
        pki: tokio::sync::watch::Receiver<Arc<Pki>>,
        sign_on: SignOn,
    ) -> Result<Self, StartError> {
        let providers = oidc::Providers::new(sign_on).map_err(StartError::File)?;
        let rbac = Arc::new(Rbac::new(registry.cache()));
        rbac::default_roles::ensure(registry).await?;
        registry.admit_with(Arc::new(ContentChecks(rbac.clone())));
        let standing = standing::Standing::new(registry.cache(), pki.clone()).into();
        Ok(Self { rbac, tokens: service_account::Tokens::new(pki), providers, standing })
    }
}

pub(super) fn anonymous() -> Arc<User> {
    static USER: LazyLock<Arc<User>> = LazyLock::new(|| {
        Arc::new(User { username: ANONYMOUS.into(), groups: vec![UNAUTHENTICATED.into()], ..User::default() })
    });
    USER.clone()
}

/// Refuses writes that their verb allows, but whose content would give the writer more than they have.
struct ContentChecks(Arc<Rbac>);

impl Admission for ContentChecks {
    fn mutate<'a>(
        &'a self,
        attempt: Attempt<'a>,
        object: Option<&'a mut Value>,
    ) -> BoxFuture<'a, Result<bool, ApiError>> {
        let confined = object.as_deref().map_or(Ok(()), |object| agents::check(&self.0, attempt, object));
        let complete = |it: &mut Value| {
            signing_requests::complete(attempt, it)
                || delivery::confine(&self.0, attempt, it)
                || scaling::confine(&self.0, attempt, it)
        };
        let changed = || Ok(object.is_some_and(complete));
        Box::pin(future::ready(self.may_create(attempt).and(confined).and_then(|()| changed())))
    }

    fn validate<'a>(&'a self, attempt: Attempt<'a>, object: Option<&'a Value>) -> BoxFuture<'a, Result<(), ApiError>> {
        let outcome = object.map_or(Ok(()), |object| match attempt.target.resource.group.as_str() {
            rbac::GROUP => rbac::escalation::check(&self.0, attempt, object),
            signing_requests::GROUP => signing_requests::check(&self.0, attempt, object),
            flotilla_api::karmada::autoscaling::GROUP => scaling::check(&self.0, attempt, object),
            group if group.ends_with(".karmada.io") => delivery::check(&self.0, attempt, object),
            _ => Ok(()),
        });
        Box::pin(future::ready(outcome))
    }
}

impl ContentChecks {
    /// An apply or an update can create an object, and was authorized only as a patch or an update.
    fn may_create(&self, attempt: Attempt) -> Result<(), ApiError> {
        let (user, target) = (&attempt.request.user, attempt.target);
        if attempt.operation != Operation::Create || rbac::is_master(user) {
            return Ok(());
        }
        let resource = ResourceTarget::new(&target.resource.group, &target.resource.plural);
        self.0.require(user, &Action::on("create", resource.within(&target.namespace).named(&target.name)))
    }
}
