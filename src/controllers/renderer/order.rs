//! Orders the Works of one cluster: a dependency arrives before its workload, and leaves after it.
//!
//! A Work that has dependencies of its own is never waited for, so a cycle cannot stall.

use std::collections::{BTreeSet, HashMap};

use parking_lot::Mutex;
use serde_json::Value;

use crate::api::condition;
use crate::api::karmada::work::{APPLIED, Work};
use crate::api::key::ObjectKey;
use crate::api::object::Object;
use crate::api::well_known::WORKS;
use crate::controllers::dependencies::{DEPENDENCIES, Need};
use crate::controllers::{Context, karmada_agent, links, works};
use crate::store::Change;

/// On a Work: the names, with commas, of the Works that carry its dependencies.
const NEEDS: &str = "flotilla.io/needs";
/// The same, for what an earlier manifest needed, until the member has taken the present one.
const NEEDED_BEFORE: &str = "flotilla.io/needed-before";

#[derive(Default)]
pub struct Order(Mutex<State>);

#[derive(Default)]
struct State {
    /// How many Works need each Work.
    needed: HashMap<ObjectKey, usize>,
    /// The bindings to look at again when a Work changes, or is no longer needed.
    waiting: HashMap<ObjectKey, BTreeSet<ObjectKey>>,
}

impl Order {
    /// Takes in a change to a Work, and returns the bindings that it may have unblocked.
    pub fn notice(&self, change: &Change) -> Vec<ObjectKey> {
        let [before, after] = [&change.old, &change.new].map(|work| work.as_deref().map(needs).unwrap_or_default());
        let mut state = self.0.lock();
        let mut woken: Vec<_> = state.waiting.remove(change.key()).into_iter().flatten().collect();
        let catching_up =
            change.new.as_deref().filter(|work| !after.is_empty() && work.annotation(NEEDED_BEFORE).is_some());
        woken.extend(catching_up.and_then(links::binding_of));
        after.into_iter().for_each(|need| *state.needed.entry(need).or_default() += 1);
        for need in before {
            match state.needed.remove(&need) {
                Some(count @ 2..) => drop(state.needed.insert(need, count - 1)),
                _ => woken.extend(state.waiting.remove(&need).into_iter().flatten()),
            }
        }
        woken
    }

    /// Whether `work` may be deleted. If not, `binding` is woken when it may.
    pub fn may_leave(&self, work: &Object, binding: &ObjectKey) -> bool {
        let mut state = self.0.lock();
        let blocked = state.needed.contains_key(&work.key) && needs(work).is_empty();
        if blocked {
            state.waiting.entry(work.key.clone()).or_default().insert(binding.clone());
        }
        !blocked
    }

    /// Whether the dependencies that are new to `work` have reached its member, or been refused by it. If not,
    /// `binding` is woken when one changes. One that the hub does not have is not waited for.
    pub fn may_arrive(&self, context: &Context, work: &ObjectKey, wanted: &[Need], binding: &ObjectKey) -> bool {
        let (cache, catalog) = (context.registry.cache(), context.registry.catalog());
        let had = cache.get(work).as_deref().map(needs).unwrap_or_default();
        wanted.iter().map(Need::identity).all(|need| {
            let carrier = WORKS.key(&work.namespace, &need.work_name());
            let template = need.key(&catalog).and_then(|key| cache.get(&key));
            let travels =
                template.is_some_and(|template| context.config.scope.admits(&template) && !template.is_deleting());
            if had.contains(&carrier)
                || !travels
                || need.binding(cache).is_ok_and(|own| own.annotation(DEPENDENCIES).is_some())
            {
                return true;
            }
            // Held while looking, so that a change cannot slip in between the look and the note.
            let mut state = self.0.lock();
            let settled = cache
                .get(&carrier)
                .filter(|carrier| !carrier.is_deleting())
                .and_then(|carrier| carrier.parse::<Work>().ok());
            let settled = settled.is_some_and(|work| {
                work.spec.suspend_dispatching == Some(true)
                    || condition::find(&work.status.conditions, APPLIED).is_some()
            });
            if !settled {
                state.waiting.entry(carrier).or_default().insert(binding.clone());
            }
            settled
        })
    }
}

/// The annotations for a Work that is to carry `manifest`. Dependencies that are chosen by labels have no fixed name,
/// and so no order.
pub fn annotations(wanted: &[Need], old: Option<&Object>, manifest: &Value) -> [(String, Option<String>); 2] {
    let named = wanted.iter().filter(|need| !need.name.is_empty());
    let now: BTreeSet<_> = named.map(|need| need.identity().work_name()).collect();
    let mut before: BTreeSet<_> = old.into_iter().flat_map(needs).map(|need| need.name.to_string()).collect();
    before.retain(|name| !now.contains(name));
    if !before.is_empty() && old.is_some_and(|old| runs(old, manifest)) {
        before.clear();
    }
    let listed = |names: BTreeSet<String>| (!names.is_empty()).then(|| Vec::from_iter(names).join(","));
    [(NEEDS.into(), listed(now)), (NEEDED_BEFORE.into(), listed(before))]
}

/// Whether a Work's member has taken `manifest`.
fn runs(work: &Object, manifest: &Value) -> bool {
    work.parse().is_ok_and(|Work { spec, status, .. }| {
        let is_same = |held: &Value| held == manifest || *held == karmada_agent::prepared(manifest.clone(), &work.key);
        spec.workload.manifests.first().is_some_and(is_same) && works::is_applied(work, &status.conditions)
    })
}

fn needs(work: &Object) -> Vec<ObjectKey> {
    let lists = [NEEDS, NEEDED_BEFORE].map(|key| work.annotation(key).unwrap_or_default());
    let names = lists.iter().flat_map(|names| names.split_terminator(','));
    names.map(|name| WORKS.key(&work.key.namespace, name)).collect()
}
