//! Has a dependency arrive before its workload, and notes on the workload's Work what it needs, so that it leaves after.
//!
//! A Work that has dependencies of its own is never waited for, so a cycle cannot stall.

use std::collections::{BTreeSet, HashMap};

use flotilla_api::condition;
use flotilla_api::karmada::binding::ResourceBinding;
use flotilla_api::karmada::dependencies::{DEPENDENCIES, Need};
use flotilla_api::karmada::work::{APPLIED, NEEDED_BEFORE, NEEDS, NEEDS_SELECTED, Work};
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::well_known::WORKS;
use flotilla_plan::usage::Profile;
use flotilla_store::Change;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{Context, karmada_agent, links};

/// The bindings to look at again when a Work changes.
#[derive(Default)]
pub struct Order(Mutex<HashMap<ObjectKey, BTreeSet<ObjectKey>>>);

impl Order {
    /// Takes in a change to a Work, and returns the bindings that it may have unblocked.
    pub fn notice(&self, change: &Change) -> Vec<ObjectKey> {
        let waiting = self.0.lock().remove(change.key()).into_iter().flatten();
        let catching_up = change.new.as_deref().filter(|work| work.annotation(NEEDED_BEFORE).is_some());
        waiting.chain(catching_up.and_then(links::binding_of)).collect()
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
                || links::binding(cache, need).is_ok_and(|own| own.annotation(DEPENDENCIES).is_some())
            {
                return true;
            }
            // Held while looking, so that a change cannot slip in between the look and the note.
            let mut waiting = self.0.lock();
            let settled = cache
                .get(&carrier)
                .filter(|carrier| !carrier.is_deleting())
                .and_then(|carrier| carrier.parse::<Work>().ok());
            let settled = settled.is_some_and(|work| {
                work.spec.suspend_dispatching == Some(true)
                    || condition::find(&work.status.conditions, APPLIED).is_some()
            });
            if !settled {
                waiting.entry(carrier).or_default().insert(binding.clone());
            }
            settled
        })
    }
}

/// The annotations for a Work that is to carry `manifest`.
pub fn annotations(
    context: &Context,
    binding: &ResourceBinding,
    wanted: &[Need],
    old: Option<&Object>,
    manifest: &Value,
) -> [(String, Option<String>); 3] {
    let mut now = Profile::named_in(manifest);
    now.extend(wanted.iter().filter(|need| !need.name.is_empty()).map(|need| need.identity().work_name()));
    let mut before: BTreeSet<_> = old.into_iter().flat_map(needs).map(|need| need.name.to_string()).collect();
    before.retain(|name| !now.contains(name));
    // Until a staged rollout is over, any cluster may be taken back to the stable revision.
    let may_go_back = binding.status.rollout.as_ref().is_some_and(|it| !it.is_complete() && !it.undone);
    if !before.is_empty() && !may_go_back && old.is_some_and(|old| runs_only(context, old, manifest)) {
        before.clear();
    }
    let selected = wanted.iter().filter(|need| need.name.is_empty());
    let selected =
        Vec::from_iter(selected.filter_map(|it| Some((it.identity().work_name(), it.label_selector.as_ref()?))));
    let listed = |names: BTreeSet<String>| (!names.is_empty()).then(|| Vec::from_iter(names).join(","));
    [
        (NEEDS.into(), listed(now)),
        (NEEDED_BEFORE.into(), listed(before)),
        (NEEDS_SELECTED.into(), (!selected.is_empty()).then(|| json!(selected).to_string())),
    ]
}

/// Whether a Work's member has taken `manifest`, and has no pod left of an earlier one.
fn runs_only(context: &Context, object: &Object, manifest: &Value) -> bool {
    object.parse().is_ok_and(|work: Work| {
        let is_same =
            work.manifest() == manifest || *work.manifest() == karmada_agent::prepared(manifest.clone(), &object.key);
        is_same && work.is_applied() && !context.copy_of(&work).vitals.has_old_pods
    })
}

fn needs(work: &Object) -> Vec<ObjectKey> {
    let lists = [NEEDS, NEEDED_BEFORE].map(|key| work.annotation(key).unwrap_or_default());
    let names = lists.iter().flat_map(|names| names.split_terminator(','));
    names.map(|name| WORKS.key(&work.key.namespace, name)).collect()
}
