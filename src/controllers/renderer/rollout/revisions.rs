//! Keeps the revisions that a rollout may still need: a template's content with the overrides that selected it.
//!
//! Each is a Work in `karmada-system`, which no agent serves. So an old Secret is encrypted, kept out of the audit log
//! and hidden from viewers by the very rules that do so for the Works that carry it today.

use std::sync::Arc;

use flotilla_api::digest;
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::binding_key;
use flotilla_api::karmada::dependencies::{self, DEPENDENCIES};
use flotilla_api::karmada::work::Work;
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::well_known::{SYSTEM_NAMESPACE, WORKS};
use flotilla_store::registry::Registry;
use serde_json::json;

use super::Source;
use super::setting::{Revision, Setting};
use crate::overrides::Near;

/// `NAMESPACE/NAME` of the binding. Not the usual marks, which would make this one of the binding's copies.
const OWNER: &str = "flotilla.io/revision-of";
const IDENTITY: &str = "flotilla.io/revision-digest";
const SETTING: &str = "flotilla.io/revision-setting";

/// The revisions of one binding.
pub struct Revisions<'a> {
    registry: &'a Registry,
    binding: &'a ObjectKey,
    prefix: String,
}

/// The binding that a Work is a revision of.
pub fn owner(work: &Object) -> Option<ObjectKey> {
    let marks = (*work.key.namespace == *SYSTEM_NAMESPACE).then(|| work.annotations())?;
    let (namespace, name) = marks.get(OWNER)?.split_once('/')?;
    Some(binding_key(namespace, name))
}

impl<'a> Revisions<'a> {
    pub fn of(registry: &'a Registry, binding: &'a ObjectKey) -> Self {
        let prefix = digest::name(&binding.name, &(&*binding.namespace, &*binding.name)) + ".";
        Self { registry, binding, prefix }
    }

    pub fn has_identity(&self, number: i64, identity: &str) -> bool {
        self.get(number).is_some_and(|work| work.annotations().get(IDENTITY).is_some_and(|held| held == identity))
    }

    pub fn read(&self, number: i64) -> Option<Revision> {
        let Work { metadata, spec, .. } = self.get(number)?.parse().ok()?;
        let mut manifests = spec.workload.manifests.into_iter();
        let source = Source {
            content: manifests.next()?,
            overrides: Near::only(manifests.map(serde_json::from_value).collect::<Result<_, _>>().ok()?),
            needs: dependencies::recorded(metadata.annotations.get(DEPENDENCIES)),
            revision: Some(number),
        };
        let setting = metadata.annotations.get(SETTING).and_then(|text| serde_json::from_str(text).ok());
        Some(Revision { source, setting: setting.unwrap_or_default() })
    }

    pub async fn record(&self, number: i64, setting: &Setting) -> Result<(), ApiError> {
        let Some(work) = self.get(number) else { return Ok(()) };
        let text = json!(setting).to_string();
        self.registry.edit(&work, |work| work.set(&["metadata", "annotations", SETTING], text)).await.map(drop)
    }

    /// It replaces one that a crash left behind before any status could name it.
    pub async fn write(&self, number: i64, identity: &str, revision: &Revision) -> Result<(), ApiError> {
        let Revision { source, setting } = revision;
        let old = self.get(number);
        let mut work = old.as_ref().map_or_else(|| json!({}), |old| old.value());
        let owner = format!("{}/{}", self.binding.namespace, self.binding.name);
        let marks = json!({
            OWNER: owner, IDENTITY: identity,
            DEPENDENCIES: json!(source.needs).to_string(), SETTING: json!(setting).to_string(),
        });
        work.set(&["metadata", "annotations"], marks);
        let overrides = source.overrides.policies().into_iter().map(|policy| json!(policy));
        work.set(
            &["spec", "workload", "manifests"],
            Vec::from_iter([source.content.clone()].into_iter().chain(overrides)),
        );
        match old {
            Some(old) => self.registry.replace(&old, work).await.map(drop),
            None => self.registry.insert(&self.key(number), work).await.map(drop),
        }
    }

    pub async fn keep_only(&self, numbers: &[i64]) -> Result<(), ApiError> {
        let spare = {
            let (works, start) = (self.registry.cache().snapshot(&WORKS), WORKS.key(SYSTEM_NAMESPACE, &self.prefix));
            let own = works.range(Some(SYSTEM_NAMESPACE), Some(&start));
            let own = own.take_while(|work| work.key.name.starts_with(&self.prefix));
            Vec::from_iter(own.filter(|work| numbers.iter().all(|number| self.key(*number) != work.key)).cloned())
        };
        for work in spare {
            self.registry.remove(&work).await?;
        }
        Ok(())
    }

    fn get(&self, number: i64) -> Option<Arc<Object>> {
        self.registry.cache().get(&self.key(number))
    }

    fn key(&self, number: i64) -> ObjectKey {
        WORKS.key(SYSTEM_NAMESPACE, &format!("{}{number}", self.prefix))
    }
}
