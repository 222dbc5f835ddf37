//! The Tenants and the namespaces' labels, kept up to date.

use std::sync::Arc;

use flotilla_api::key::Revision;
use flotilla_api::tenancy::Tenancy;
use flotilla_api::well_known::{NAMESPACES, TENANTS};
use parking_lot::RwLock;

use super::{Cache, Change, Observer};

/// Observers registered after it find each change already in it.
pub struct Tenants {
    current: Arc<RwLock<Tenancy>>,
    since: Revision,
    _observer: Observer,
}

impl Tenants {
    pub fn new(cache: &Cache) -> Self {
        let current = Arc::<RwLock<Tenancy>>::default();
        let (kept, since) = (current.clone(), cache.revision());
        let _observer = cache.observe_from(&[TENANTS, NAMESPACES], move |change| {
            let (key, new) = (change.key(), change.new.as_ref());
            if key.collection == TENANTS {
                kept.write().set_tenant(&key.name, new.and_then(|new| new.parse().ok()));
            } else if key.collection == NAMESPACES {
                let labels =
                    new.map(|new| new.meta.labels.iter().map(|(key, value)| (key.into(), value.into())).collect());
                kept.write().set_namespace(&key.name, labels);
            }
        });
        Self { current, since, _observer }
    }

    pub fn now(&self) -> Tenancy {
        self.current.read().clone()
    }

    /// The namespace whose clusters a change may alter, which is empty for all. What was there at the start is no news.
    pub fn concerned<'a>(&self, change: &'a Change) -> Option<&'a str> {
        let key = change.key();
        if change.revision <= self.since {
            None
        } else if key.collection == TENANTS {
            Some("")
        } else {
            let (old, new) = change.old.as_ref().zip(change.new.as_ref()).filter(|_| key.collection == NAMESPACES)?;
            let is_relabelled = old.meta.labels.iter().ne(new.meta.labels.iter());
            (is_relabelled && !self.current.read().is_empty()).then_some(&*key.name)
        }
    }
}
