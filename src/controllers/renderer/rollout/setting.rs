//! What a revision's copies depend on besides its template and overrides: the interpreter, the clusters' labels, and the
//! ConfigMaps and Secrets that it names.
//!
//! A revision records them, so that a change to one cannot alter a copy that is held at that revision.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use flotilla_api::defaults::written;
use flotilla_api::digest;
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::ResourceBinding;
use flotilla_api::karmada::cluster::Cluster;
use flotilla_api::key::ObjectKey;
use flotilla_api::well_known::{CLUSTERS, CONFIG_MAPS, SECRETS, TEMPLATE_GENERATION};
use flotilla_interpreter::Share;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Source;
use crate::Context;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Setting {
    /// By a number of replicas, the digest of what the interpreter made of the template.
    sized: BTreeMap<i32, String>,
    /// The interpreter makes something else of it now, so it cannot be rendered.
    pub is_reinterpreted: bool,
    /// Each cluster as the overrides first saw it.
    looks: BTreeMap<String, Looks>,
    /// Those that it names and that the hub has had. Others may be optional, or the members' own.
    pub uses: BTreeSet<Config>,
}

/// All that an override can read of a Cluster but its name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Looks {
    labels: BTreeMap<String, String>,
    provider: String,
    region: String,
    zone: String,
    zones: Vec<String>,
}

/// One in the template's namespace, by name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Config {
    ConfigMap(String),
    Secret(String),
}

/// A revision, as it is stored.
pub struct Revision {
    pub source: Source,
    pub setting: Setting,
}

impl Revision {
    /// Adds to the setting what it has yet to record, and finds out whether the interpreter still agrees with it.
    pub async fn take_stock(&mut self, context: &Context, binding: &ResourceBinding) -> Result<(), ApiError> {
        let Self { source, setting } = self;
        if setting.sized.is_empty() {
            setting.is_reinterpreted = false;
            for replicas in BTreeSet::from([1, binding.spec.replicas.max(1)]) {
                setting.sized.insert(replicas, digest::of(&sized(context, binding, &source.content, replicas).await?));
            }
        } else {
            setting.is_reinterpreted = !setting.is_interpreted_as_recorded(context, binding, &source.content).await?;
        }

        setting.looks.retain(|name, _| context.clusters.get(&CLUSTERS.key("", name)).is_some());
        if !source.overrides.policies().is_empty() {
            for member in Vec::from_iter(members(context, binding)) {
                // One that lacks a label which an override needs has no copy yet that the label could change.
                if !setting.looks.contains_key(&member.metadata.name) && overridden(source, &member).await.is_some() {
                    setting.looks.insert(member.metadata.name.clone(), Looks::of(&member));
                }
            }
        }

        // A script that fails here must not hold back a policy which has not asked for dependencies.
        let named = context.interpreter.dependencies(&source.content).await.unwrap_or_default();
        let named = named.into_iter().filter_map(|found| match (&*found.api_version, &*found.kind) {
            ("v1", "ConfigMap") => Some(Config::ConfigMap(found.name)),
            ("v1", "Secret") => Some(Config::Secret(found.name)),
            _ => None,
        });
        let exists = |config: &Config| context.registry.cache().get(&config.key(source.content.namespace())).is_some();
        setting.uses.extend(named.filter(exists));
        Ok(())
    }

    /// Whether one of the binding's clusters has changed so that the overrides give it another copy.
    pub async fn is_outdated_by_a_cluster(&self, context: &Context, binding: &ResourceBinding) -> bool {
        for member in Vec::from_iter(members(context, binding)) {
            if let Some(then) = self.setting.former(&member)
                && overridden(&self.source, &then).await != overridden(&self.source, &member).await
            {
                return true;
            }
        }
        false
    }

    /// Whether the two have the same template, but for its replicas.
    pub fn has_the_template_of(&self, other: &Self) -> bool {
        self.setting.sized.get(&1) == other.setting.sized.get(&1)
    }

    /// Whether the overrides of `earlier` would give a cluster another copy of this one's template than its own do.
    pub async fn overrides_differently(&self, earlier: &Self, member: &Cluster) -> bool {
        let (mut then, former) = (self.source.content.clone(), earlier.setting.former(member));
        let applied = earlier.source.overrides.apply(former.as_ref().unwrap_or(member), &mut then).await;
        applied.is_ok().then_some(then) != overridden(&self.source, member).await
    }
}

impl Setting {
    pub async fn is_interpreted_as_recorded(
        &self,
        context: &Context,
        binding: &ResourceBinding,
        content: &Value,
    ) -> Result<bool, ApiError> {
        for (replicas, recorded) in &self.sized {
            if digest::of(&sized(context, binding, content, *replicas).await?) != *recorded {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A cluster as the revision knows it, if it has changed since.
    pub fn former(&self, member: &Cluster) -> Option<Cluster> {
        let looks = self.looks.get(&member.metadata.name).filter(|looks| **looks != Looks::of(member))?.clone();
        let mut former = member.clone();
        former.metadata.labels = looks.labels;
        former.spec.provider = looks.provider;
        former.spec.region = looks.region;
        former.spec.zone = looks.zone;
        former.spec.zones = looks.zones;
        Some(former)
    }
}

impl Looks {
    fn of(Cluster { metadata, spec, .. }: &Cluster) -> Self {
        Self {
            labels: metadata.labels.clone(),
            provider: spec.provider.clone(),
            region: spec.region.clone(),
            zone: spec.zone.clone(),
            zones: spec.zones.clone(),
        }
    }
}

impl Config {
    pub fn key(&self, namespace: &str) -> ObjectKey {
        match self {
            Self::ConfigMap(name) => CONFIG_MAPS.key(namespace, name),
            Self::Secret(name) => SECRETS.key(namespace, name),
        }
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ConfigMap(name) => write!(f, "the ConfigMap {name}"),
            Self::Secret(name) => write!(f, "the Secret {name}"),
        }
    }
}

/// A template with so many replicas, and without what scaling changes besides.
pub async fn sized(
    context: &Context,
    binding: &ResourceBinding,
    content: &Value,
    replicas: i32,
) -> Result<Value, ApiError> {
    let mut content = content.clone();
    content.unset(&["metadata", "annotations", TEMPLATE_GENERATION]);
    written::forget_count(&mut content);
    if binding.spec.is_workload() {
        let share = Share { cluster: "", replicas, all: &[], divided: false };
        context.interpreter.revise_replicas(&mut content, share).await?;
    }
    Ok(content)
}

/// `None` if an override fails.
async fn overridden(source: &Source, member: &Cluster) -> Option<Value> {
    let mut manifest = source.content.clone();
    source.overrides.apply(member, &mut manifest).await.is_ok().then_some(manifest)
}

fn members(context: &Context, binding: &ResourceBinding) -> impl Iterator<Item = Arc<Cluster>> {
    binding.spec.targets().into_iter().filter_map(|name| context.clusters.get(&CLUSTERS.key("", name)))
}
