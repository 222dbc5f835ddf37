//! Wakes only the watches that a change concerns, however many others there are.
//!
//! The watches of one scope that have read everything share a bell. It rings once, at the next change in that scope.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use flotilla_api::key::{ObjectKey, Revision};
use parking_lot::Mutex;
use tokio::sync::SetOnce;

/// The part of a collection that is watched. `None` stands for any.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Scope {
    pub namespace: Option<Arc<str>>,
    pub name: Option<Arc<str>>,
}

pub type Bell = SetOnce<Ring>;

pub struct Ring {
    /// Nothing changed in the scope from when the bell was taken up to this revision.
    pub quiet_until: Revision,
    pub listeners: usize,
}

#[derive(Default)]
pub struct Bells(Mutex<HashMap<Scope, Weak<Bell>>>);

impl Scope {
    pub fn holds(&self, key: &ObjectKey) -> bool {
        self.namespace.as_ref().is_none_or(|namespace| *namespace == key.namespace)
            && self.name.as_ref().is_none_or(|name| *name == key.name)
    }
}

impl Bells {
    pub fn take(&self, scope: &Scope) -> Arc<Bell> {
        let mut bells = self.0.lock();
        if let Some(bell) = bells.get(scope).and_then(Weak::upgrade) {
            return bell;
        }
        if bells.len() == bells.capacity() {
            // Forgets the scopes whose watches have left, and makes room so that this is seldom.
            bells.retain(|_, bell| bell.strong_count() > 0);
            let kept = bells.len();
            bells.reserve(kept);
        }
        let bell = Arc::new(Bell::new());
        bells.insert(scope.clone(), Arc::downgrade(&bell));
        bell
    }

    pub fn ring(&mut self, key: &ObjectKey, revision: Revision) {
        let bells = self.0.get_mut();
        if bells.is_empty() {
            return;
        }
        for namespace in [None, Some(&key.namespace)] {
            for name in [None, Some(&key.name)] {
                let bell = bells.remove(&Scope { namespace: namespace.cloned(), name: name.cloned() });
                bell.into_iter().for_each(|bell| ring(&bell, Revision(revision.0.saturating_sub(1))));
            }
        }
    }

    /// For when it is not known what has changed.
    pub fn ring_all(&mut self) {
        self.0.get_mut().drain().for_each(|(_, bell)| ring(&bell, Revision(0)));
    }
}

fn ring(bell: &Weak<Bell>, quiet_until: Revision) {
    let listeners = bell.strong_count();
    if let Some(bell) = bell.upgrade() {
        bell.set(Ring { quiet_until, listeners }).ok();
    }
}
