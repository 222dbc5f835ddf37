//! Keeps the catalog in step with the stored CustomResourceDefinitions, on every replica.
//!
//! It is the cache's first observer, so whoever sees a definition established also finds its kind served.

use std::collections::BTreeMap;
use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::extension::crd::Definition;
use flotilla_api::resource::{Catalog, Resource};
use flotilla_api::well_known::CRDS;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::Registry;
use crate::{Cache, Observer};

pub(super) fn follow(cache: &Cache) -> (watch::Receiver<Arc<Catalog>>, Observer) {
    let built_in = Arc::new(Catalog::built_in());
    let (publish, current) = watch::channel(built_in.clone());
    let defined = Mutex::new(BTreeMap::<Arc<str>, (u64, Vec<Arc<Resource>>)>::new());
    let observer = cache.observe_from(&[CRDS], move |change| {
        let key = change.key();
        if key.collection != CRDS {
            return;
        }
        let mut defined = defined.lock();
        let definition = change.new.as_ref().and_then(|crd| Definition::parse(crd, &built_in)).map(Arc::new);
        if definition.as_ref().map(|new| new.fingerprint) == defined.get(&key.name).map(|(fingerprint, _)| *fingerprint)
        {
            return;
        }
        match definition {
            Some(definition) => defined.insert(key.name.clone(), (definition.fingerprint, definition.resources())),
            None => defined.remove(&key.name),
        };
        let rows = built_in.all().iter().chain(defined.values().flat_map(|(_, rows)| rows));
        publish.send_replace(Arc::new(Catalog::new(rows.cloned().collect())));
    });
    (current, observer)
}

impl Registry {
    pub fn catalog(&self) -> Arc<Catalog> {
        self.shared.catalog.borrow().clone()
    }

    /// Waits until a custom resource's definition has changed or gone. For a built-in kind, that is never.
    pub(super) async fn superseded(&self, resource: &Resource) {
        let Some(custom) = &resource.custom else { return std::future::pending().await };
        let differs = |catalog: &Arc<Catalog>| {
            let current = catalog.stored(&resource.collection).and_then(|stored| stored.custom.as_ref());
            current.is_none_or(|current| !Arc::ptr_eq(&current.definition, &custom.definition))
        };
        drop(self.shared.catalog.clone().wait_for(differs).await);
    }

    /// An object that came in while its definition's objects were being swept would be stored for good, out of sight.
    pub(super) fn check_definition(&self, resource: &Resource) -> Result<(), ApiError> {
        let is_going =
            || self.cache().get(&CRDS.key("", resource.collection.as_str())).is_none_or(|crd| crd.is_deleting());
        if resource.custom.is_some() && is_going() {
            let message = "create not allowed while custom resource definition is terminating";
            return Err(ApiError::new(405, "MethodNotAllowed", message));
        }
        Ok(())
    }
}
