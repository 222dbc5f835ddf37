//! Knows which workloads have a HorizontalPodAutoscaler that goes to the same cluster, and so owns their replicas.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use flotilla_api::json::Json;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::work::{AT_LEAST, FLOOR, SHARE, Work};
use flotilla_api::key::{Collection, ObjectKey};
use flotilla_api::object::Object;
use flotilla_api::resource::group_and_version;
use flotilla_api::well_known::WORKS;
use flotilla_interpreter::{AUTOSCALED, LEFT_OVER, NO_COUNT, is_autoscaled};
use flotilla_store::{Cache, Change};
use parking_lot::RwLock;

use crate::links::Works;
use crate::works::Wanted;

const AUTOSCALERS: Collection = Collection::built_in("horizontalpodautoscalers.autoscaling");

#[derive(Default)]
pub struct Autoscalers(RwLock<State>);

/// Both sides go by the name of their Work.
#[derive(Default)]
struct State {
    targets: HashMap<String, String>,
    by_target: BTreeSet<(String, String)>,
    /// Those that the hub no longer has. They count until their last copy has gone, since that still scales.
    deleted: BTreeSet<String>,
}

impl Autoscalers {
    /// Returns the names of the Works whose workloads may have gained or lost an autoscaler.
    pub fn notice(&self, change: &Change, works: &Works) -> Vec<String> {
        let key = change.key();
        if change.is_only_status() {
            return Vec::new();
        }
        if key.collection == WORKS {
            let target = self.0.read().targets.get(&*key.name).cloned();
            if target.is_some() && change.new.is_none() {
                self.0.write().sweep(&key.name, works);
            }
            // It may have been rendered just before its autoscaler's Work was stored.
            let is_new_target = change.old.is_none() && self.0.read().autoscalers_of(&key.name).next().is_some();
            return target.into_iter().chain(is_new_target.then(|| key.name.to_string())).collect();
        }
        if key.collection != AUTOSCALERS {
            return Vec::new();
        }
        let (namespace, name) = (&*key.namespace, &*key.name);
        let own = Identity { group: "autoscaling", kind: "HorizontalPodAutoscaler", namespace, name }.work_name();
        let mut state = self.0.write();
        let Some(new) = change.new.as_deref().map(target) else {
            state.deleted.insert(own.clone());
            state.sweep(&own, works);
            return Vec::new();
        };
        let old = state.remove(&own);
        state.by_target.insert((new.clone(), own.clone()));
        state.targets.insert(own, new.clone());
        old.into_iter().chain([new]).collect()
    }

    /// Leaves the count of the copy that `work` carries to its autoscaler, if it has one. During a move, that must
    /// not keep it below its `floor`. `count` is the template's, if its author gave one. Without that, a copy keeps what
    /// it runs when its autoscaler goes.
    pub fn mark(&self, cache: &Cache, work: &ObjectKey, count: Option<i32>, floor: Option<i32>, wanted: &mut Wanted) {
        let autoscaler = self.beside(cache, work);
        let had_one = || {
            let old = cache.get(work).and_then(|old| old.parse_without_status::<Work>().ok());
            old.is_some_and(|old| old.manifest().annotation(AUTOSCALED).is_some())
        };
        if autoscaler.is_some() || count.is_none() && had_one() {
            let none = if autoscaler.is_some() { NO_COUNT } else { LEFT_OVER };
            let count = count.map_or(none.into(), |count| count.to_string());
            wanted.manifest.set(&["metadata", "annotations", AUTOSCALED], count);
        }
        wanted.annotations.insert(FLOOR.into(), floor.map(|floor| floor.to_string()));
        let share = wanted.annotations.get(SHARE).and_then(|share| share.as_ref()?.parse::<i32>().ok());
        if let Some((floor, _)) =
            floor.zip(share).filter(|(floor, share)| floor > share || is_autoscaled(&wanted.manifest))
        {
            let most = autoscaler.and_then(|it| it.parse::<Work>().ok()?.manifest()["spec"]["maxReplicas"].as_i64());
            let least = most.map_or(floor.into(), |most| most.min(floor.into()));
            wanted.manifest.set(&["metadata", "annotations", AT_LEAST], least.to_string());
        }
    }

    /// The Work of an autoscaler of the workload that `work` carries, for the same cluster.
    fn beside(&self, cache: &Cache, work: &ObjectKey) -> Option<Arc<Object>> {
        self.0.read().autoscalers_of(&work.name).find_map(|own| cache.get(&WORKS.key(&work.namespace, own)))
    }
}

impl State {
    fn autoscalers_of<'a>(&'a self, work: &'a str) -> impl Iterator<Item = &'a str> {
        let from = self.by_target.range((work.to_owned(), String::new())..);
        from.take_while(move |(target, _)| target == work).map(|(_, own)| own.as_str())
    }

    fn sweep(&mut self, own: &str, works: &Works) {
        if self.deleted.contains(own) && works.named(own).is_empty() {
            self.remove(own);
        }
    }

    /// Returns its target.
    fn remove(&mut self, own: &str) -> Option<String> {
        self.deleted.remove(own);
        let target = self.targets.remove(own)?;
        self.by_target.remove(&(target.clone(), own.into()));
        Some(target)
    }
}

fn target(autoscaler: &Object) -> String {
    let value = autoscaler.value();
    let field = |name| value.text(&["spec", "scaleTargetRef", name]);
    let group = group_and_version(field("apiVersion")).0;
    Identity { group, kind: field("kind"), namespace: &autoscaler.key.namespace, name: field("name") }.work_name()
}
