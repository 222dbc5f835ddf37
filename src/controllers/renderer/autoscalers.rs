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
use flotilla_interpreter::{AUTOSCALED, is_autoscaled};
use flotilla_store::{Cache, Change};
use parking_lot::RwLock;

use crate::works::Wanted;

const AUTOSCALERS: Collection = Collection::built_in("horizontalpodautoscalers.autoscaling");

#[derive(Default)]
pub struct Autoscalers(RwLock<State>);

/// Both sides go by the name of their Work.
#[derive(Default)]
struct State {
    targets: HashMap<String, String>,
    by_target: BTreeSet<(String, String)>,
}

impl Autoscalers {
    /// Returns the names of the Works whose workloads may have gained or lost an autoscaler.
    pub fn notice(&self, change: &Change) -> Vec<String> {
        let key = change.key();
        if key.collection == WORKS && !change.is_only_status() {
            return Vec::from_iter(self.0.read().targets.get(&*key.name).cloned());
        }
        if key.collection != AUTOSCALERS || change.is_only_status() {
            return Vec::new();
        }
        let (namespace, name) = (&*key.namespace, &*key.name);
        let own = Identity { group: "autoscaling", kind: "HorizontalPodAutoscaler", namespace, name }.work_name();
        let (mut state, new) = (self.0.write(), change.new.as_deref().map(target));
        let old = state.targets.remove(&own);
        if let Some(old) = &old {
            state.by_target.remove(&(old.clone(), own.clone()));
        }
        if let Some(new) = &new {
            state.by_target.insert((new.clone(), own.clone()));
            state.targets.insert(own, new.clone());
        }
        old.into_iter().chain(new).collect()
    }

    /// Leaves the count of the copy that `work` carries to its autoscaler, if it has one. During a move, that must
    /// not keep it below its `floor`.
    pub fn mark(&self, cache: &Cache, work: &ObjectKey, floor: Option<i32>, wanted: &mut Wanted) {
        let autoscaler = self.beside(cache, work);
        if autoscaler.is_some() {
            wanted.manifest.set(&["metadata", "annotations", AUTOSCALED], "true");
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
        let state = self.0.read();
        let from = state.by_target.range((work.name.to_string(), String::new())..);
        let mut its_own = from.take_while(|(target, _)| **target == *work.name);
        its_own.find_map(|(_, own)| cache.get(&WORKS.key(&work.namespace, own)).filter(|own| !own.is_deleting()))
    }
}

fn target(autoscaler: &Object) -> String {
    let value = autoscaler.value();
    let field = |name| value.text(&["spec", "scaleTargetRef", name]);
    let group = group_and_version(field("apiVersion")).0;
    Identity { group, kind: field("kind"), namespace: &autoscaler.key.namespace, name: field("name") }.work_name()
}
