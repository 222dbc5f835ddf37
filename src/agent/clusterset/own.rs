//! Follows the exports that were made in the member, with one watch.
//!
//! A copy that a hub has sent is not the member's own, even once it is released, nor is an export whose status another
//! controller writes. While the member is away, what was last seen stands.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;

use flotilla_api::condition::{self, Condition};
use flotilla_api::json::{self, Json};
use flotilla_api::mcs::{self, Export};
use flotilla_api::well_known::MANAGED_LABEL;
use flotilla_client::Event;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

use crate::discovery::Api;
use crate::mark::{self, FIELD_MANAGER};
use crate::{Agent, Hub};

/// By namespace and name.
type ByName = BTreeMap<(String, String), Arc<Own>>;

/// `None` until they are listed.
#[derive(Default)]
pub struct OwnExports(Mutex<Option<ByName>>);

pub struct Own {
    pub api_version: String,
    pub namespace: String,
    pub name: String,
    pub preconditions: Value,
    pub generation: i64,
    pub conditions: Vec<Condition>,
    pub export: Export,
}

impl OwnExports {
    pub fn is_listed(&self) -> bool {
        self.0.lock().is_some()
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<Own>> {
        self.0.lock().as_ref()?.get(&(namespace.into(), name.into())).cloned()
    }

    pub fn oldest_first(&self) -> Option<Vec<Arc<Own>>> {
        let mut all = Vec::from_iter(self.0.lock().as_ref()?.values().cloned());
        all.sort_by(|one, other| one.export.created.cmp(&other.export.created));
        Some(all)
    }

    /// Says among a Cluster's `conditions` whether there are any.
    pub fn announce(&self, conditions: &mut Vec<Condition>) {
        match self.0.lock().as_ref().map(ByName::is_empty) {
            Some(true) => conditions.retain(|condition| condition.kind != mcs::EXPORTING),
            Some(false) => {
                let message = "the member has ServiceExports that were made there";
                condition::set(conditions, Condition::new(mcs::EXPORTING, true, "OwnExports", message));
            }
            None => {}
        }
    }
}

impl<H: Hub> Agent<H> {
    /// Runs until it is dropped.
    pub(crate) async fn follow_exports(&self) {
        // Each health check sends, and may have found other kinds.
        let mut checks = self.ready.subscribe();
        checks.wait_for(|ready| *ready).await.ok();
        let served = || {
            let api = self.apis.read().find_any(mcs::BETA, "ServiceExport");
            api.map(|api| api.filter(|_| self.takes_part()))
        };
        loop {
            let api = served();
            let following = async {
                match &api {
                    Ok(Some(api)) => self.mirror_exports(api).await,
                    Ok(None) => self.replace_exports(ByName::new()),
                    Err(_) => {}
                }
                pending::<()>().await;
            };
            // Listing again after an approval brings each export the verdict that it could not be told.
            let may_write = self.may_write_unasked();
            let is_as_before = || served() == api && self.may_write_unasked() == may_write;
            let changed = async { while checks.changed().await.is_ok() && is_as_before() {} };
            tokio::select! {
                () = following => {}
                () = changed => {}
            }
        }
    }

    async fn mirror_exports(&self, api: &Api) {
        let (mut follow, mut listing) = (self.unpaced.follow(&api.path()), None);
        loop {
            let (json, is_present) = match follow.next().await {
                Event::Present(json) => (json, true),
                Event::Gone(json) => (json, false),
                Event::Listing => {
                    listing = Some(ByName::new());
                    continue;
                }
                Event::Synced => {
                    self.replace_exports(listing.take().unwrap_or_default());
                    continue;
                }
                Event::Failed(error) => {
                    tracing::debug!(%error, "cannot watch the member's own exports; will retry");
                    continue;
                }
            };
            let export = json::parse_value(&json).unwrap_or_default();
            let key = (export.namespace().to_owned(), export.name().to_owned());
            let own = (is_present && is_own(&export)).then(|| Arc::new(Own::of(&export, api)));
            match &mut listing {
                Some(listed) => listed.extend(own.map(|own| (key, own))),
                None => self.set_export(key, own),
            }
        }
    }

    fn replace_exports(&self, all: ByName) {
        let mut concerned = Vec::from_iter(all.keys().cloned());
        let before = self.own_exports.0.lock().replace(all).unwrap_or_default();
        let has_flipped = before.is_empty() != concerned.is_empty();
        concerned.extend(before.into_keys());
        self.wake_for(&concerned, has_flipped);
    }

    fn set_export(&self, key: (String, String), own: Option<Arc<Own>>) {
        let mut all = self.own_exports.0.lock();
        let Some(all) = all.as_mut().filter(|all| own.is_some() || all.contains_key(&key)) else { return };
        let was_empty = all.is_empty();
        match own {
            Some(own) => all.insert(key.clone(), own),
            None => all.remove(&key),
        };
        self.wake_for(&[key], was_empty != all.is_empty());
    }

    /// `has_flipped` says that the first export has come, or the last has gone.
    fn wake_for(&self, exports: &[(String, String)], has_flipped: bool) {
        if has_flipped {
            self.check_soon.notify_one();
        }
        let questions = exports.iter().map(|(namespace, name)| mcs::question_name(namespace, name));
        for work in questions.chain([mcs::INVENTORY.into()]) {
            self.queue.add(work.into());
        }
    }
}

fn is_own(export: &Value) -> bool {
    let entries = export.items(&["metadata", "managedFields"]).iter();
    let writers = entries.filter(|entry| entry["fieldsV1"]["f:status"]["f:conditions"].is_object());
    let writers = Vec::from_iter(writers.map(|entry| entry.text(&["manager"])));
    export.label(MANAGED_LABEL).is_none()
        && export.annotation(mark::RELEASED).is_none()
        && export["metadata"]["deletionTimestamp"].is_null()
        && (export.items(&["status", "conditions"]).is_empty() || writers == [FIELD_MANAGER])
}

impl Own {
    fn of(export: &Value, api: &Api) -> Self {
        Self {
            api_version: api.api_version.clone(),
            namespace: export.namespace().into(),
            name: export.name().into(),
            preconditions: mark::preconditions(export),
            generation: export["metadata"]["generation"].as_i64().unwrap_or_default(),
            conditions: Vec::deserialize(export.at(&["status", "conditions"])).unwrap_or_default(),
            export: Export::of(export),
        }
    }
}
