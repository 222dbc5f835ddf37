//! Whether a credential and its rights still hold, for a new request and for a reply that stays open.
//!
//! That a credential expires ends nothing that is open: a shell must outlive a token of five minutes.

use std::sync::Arc;
use std::time::Duration;

use flotilla_api::enrolment::USER_PREFIX;
use flotilla_api::object::Object;
use flotilla_api::revocation::{self, Revoked};
use flotilla_api::user::User;
use flotilla_api::well_known::{
    CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, CLUSTERS, ROLE_BINDINGS, ROLES, SECRETS, SERVICE_ACCOUNTS,
};
use flotilla_pki::{ADMIN_USER, Claims, Pki};
use flotilla_store::{Cache, Change, Observer};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::service_account::{self, NODES, PODS};
use super::{Access, bootstrap_token, rbac};
use crate::action::Action;

/// However many roles change, an open reply is judged at most once in this time.
const PAUSE: Duration = Duration::from_millis(500);
const RESTORED: &str = "the hub was restored from a backup since this credential was issued: \
    get a new one, or have an administrator run `flotilla approve --credentials`";

/// Who must be able to do what.
pub type Rights = Arc<Mutex<Vec<(Arc<User>, Action)>>>;

pub enum Credential {
    /// `issued` is in Unix seconds.
    Certificate {
        user: String,
        fingerprint: String,
        issued: i64,
    },
    ServiceAccount {
        claims: Arc<Claims>,
        token: String,
        /// The ID of the key that signed it.
        key: Arc<str>,
    },
    Bootstrap {
        token: String,
    },
    /// Its provider's, or the hub's own certificate, which is the way back in after a mistake.
    Irrevocable,
}

pub(super) struct Standing {
    cache: Cache,
    pki: watch::Receiver<Arc<Pki>>,
    /// Also marked as changed by whatever may take a right or a token away.
    revoked: watch::Receiver<Arc<Revoked>>,
    _observer: Observer,
}

impl Standing {
    pub fn new(cache: &Cache, pki: watch::Receiver<Arc<Pki>>) -> Self {
        let (sender, revoked) = watch::channel(Arc::default());
        let list = revocation::key();
        let _observer = cache.observe_from(&[revocation::key().collection], move |change| {
            if *change.key() == list {
                sender
                    .send_replace(change.new.as_ref().map(|new| Revoked::of(&new.value())).unwrap_or_default().into());
            } else if may_withdraw(change) {
                sender.send_modify(|_| ());
            }
        });
        Self { cache: cache.clone(), pki, revoked, _observer }
    }

    pub fn check(&self, credential: &Credential) -> Result<(), &'static str> {
        let revoked = self.revoked.borrow().clone();
        let issued = match credential {
            Credential::Irrevocable => return Ok(()),
            Credential::Certificate { user, fingerprint, issued } => {
                if revoked.has_certificate(fingerprint, user, *issued) {
                    return Err("the client certificate has been revoked");
                }
                // It takes both to compare the members with a backup.
                if user == ADMIN_USER || user.starts_with(USER_PREFIX) {
                    return Ok(());
                }
                *issued
            }
            Credential::ServiceAccount { key, .. }
                if self.pki.borrow().token_key.trusted_ids().all(|id| id != &**key) =>
            {
                return Err("the key that signed the bearer token has been replaced");
            }
            Credential::ServiceAccount { claims, token, .. }
                if service_account::is_live(&self.cache, claims, token) =>
            {
                claims.iat
            }
            Credential::ServiceAccount { .. } => return Err(service_account::DELETED),
            Credential::Bootstrap { token } => {
                bootstrap_token::parse(token).and_then(|it| it.issued(&self.cache)).ok_or(bootstrap_token::UNKNOWN)?
            }
        };
        if revoked.predates_restore(issued) { Err(RESTORED) } else { Ok(()) }
    }
}

impl Access {
    /// Ends once the credential or one of the rights has been taken away.
    pub fn withdrawal(&self, credential: Arc<Credential>, rights: Rights) -> impl Future<Output = ()> + use<> {
        let (standing, rbac) = (self.standing.clone(), self.rbac.clone());
        async move {
            let (mut doubts, mut keys) = (standing.revoked.clone(), standing.pki.clone());
            doubts.mark_changed();
            while tokio::select! { changed = doubts.changed() => changed.is_ok(), Ok(()) = keys.changed() => true } {
                // Also so that a role which is deleted and made again at once ends nothing.
                tokio::time::sleep(PAUSE).await;
                doubts.mark_unchanged();
                let is_allowed = rights.lock().iter().all(|(user, action)| rbac.allows(user, action));
                if !is_allowed || standing.check(&credential).is_err() {
                    return;
                }
            }
        }
    }

    /// The same without waiting, for one who polls.
    pub fn vouching_for(&self, credential: Arc<Credential>) -> impl Fn() -> bool + use<> {
        let standing = self.standing.clone();
        move || standing.check(&credential).is_ok()
    }
}

fn may_withdraw(change: &Change) -> bool {
    let (collection, is_going) = (&change.key().collection, change.new.as_deref().is_none_or(Object::is_deleting));
    let grant = |cluster: &Option<Arc<Object>>| cluster.as_deref().and_then(rbac::registration);
    change.old.is_some()
        && match [PODS, NODES, SERVICE_ACCOUNTS].contains(collection) {
            true => is_going,
            false if *collection == CLUSTERS => !change.is_only_status() && grant(&change.old) != grant(&change.new),
            false => [ROLES, CLUSTER_ROLES, ROLE_BINDINGS, CLUSTER_ROLE_BINDINGS, SECRETS].contains(collection),
        }
}
