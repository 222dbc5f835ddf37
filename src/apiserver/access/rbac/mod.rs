//! Role-based access control. The index changes before a write to a role or a binding is acknowledged, so the next
//! request to the same replica is judged by it.

mod agents;
pub mod default_roles;
pub mod escalation;
mod index;
mod rule;

use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::key::Collection;
use flotilla_api::user::User;
use flotilla_api::well_known::{CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, CLUSTERS, ROLE_BINDINGS, ROLES};
use flotilla_pki::MASTERS;
use flotilla_store::{Cache, Observer};
use index::Index;
use parking_lot::RwLock;
use rule::Rule;

pub(super) use self::agents::registration;
use crate::action::{Action, Target};

pub const GROUP: &str = "rbac.authorization.k8s.io";

pub struct Rbac {
    index: Arc<RwLock<Index>>,
    _observer: Observer,
}

impl Rbac {
    pub fn new(cache: &Cache) -> Self {
        let index = Arc::new(RwLock::new(Index::default()));
        let written = index.clone();
        let observer = cache.observe_from(
            &[ROLES, CLUSTER_ROLES, ROLE_BINDINGS, CLUSTER_ROLE_BINDINGS, CLUSTERS],
            move |change| {
                let (collection, old, new) = (&change.key().collection, change.old.as_deref(), change.new.as_deref());
                if [ROLES, CLUSTER_ROLES].contains(collection) {
                    written.write().change_role(old, new);
                } else if [ROLE_BINDINGS, CLUSTER_ROLE_BINDINGS].contains(collection) {
                    written.write().change_binding(old, new);
                } else if *collection == CLUSTERS && !change.is_only_status() {
                    written.write().agents.change(&change.key().name, new);
                }
            },
        );
        Self { index, _observer: observer }
    }

    /// A 403 unless the action is allowed.
    pub fn require(&self, user: &User, action: &Action) -> Result<(), ApiError> {
        if self.allows(user, action) {
            return Ok(());
        }
        let why = format!("User {:?} cannot {action}", user.username);
        let Target::Resource(target) = &action.target else {
            return Err(ApiError::forbidden(format!("forbidden: {why}")));
        };
        let collection = Collection::new(format!("{}.{}", target.resource, target.group).trim_end_matches('.'));
        let key = collection.key(&target.namespace, &target.name);
        Err(match target.name.as_str() {
            "" => ApiError::forbidden(format!("{collection} is forbidden: {why}")).about(&key),
            _ => ApiError::refused(&key, why),
        })
    }

    pub fn allows(&self, user: &User, action: &Action) -> bool {
        is_master(user) || self.index.read().rules(user, action.namespace()).any(|rule| rule.allows(action))
    }

    /// Whether `user` is the agent of a pull-mode cluster, under its present registration.
    pub fn is_agent(&self, user: &User) -> bool {
        self.index.read().agents.includes(user)
    }

    /// The rules that hold for `user` in `namespace`, or with `""` in the whole cluster.
    pub fn rules(&self, user: &User, namespace: &str) -> Vec<Rule> {
        self.index.read().rules(user, namespace).cloned().collect()
    }
}

/// Members of this group may do anything, whatever happens to the roles. That is the way back in after a mistake.
pub fn is_master(user: &User) -> bool {
    user.groups.iter().any(|group| group == MASTERS)
}
