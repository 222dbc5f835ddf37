//! Places a binding that has yet to be stored, where that needs no waiting and nothing but the one write.

use std::sync::Arc;

use flotilla_api::karmada::binding::ResourceBinding;
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use futures::FutureExt;
use parking_lot::Mutex;

use super::record::Outcome;
use super::{Scheduling, State, assumed};
use crate::quota;

/// Replicas that count as assigned while their write is on its way. Unless it is confirmed, they are given back.
pub struct Assumption(Option<(Arc<Mutex<State>>, ObjectKey, Option<assumed::Entry>)>);

impl Scheduling {
    /// The draft with its placement. `None` leaves that to an ordinary turn, which must then follow.
    pub(crate) fn place_at_once(&self, draft: &Object) -> Option<(Object, Assumption)> {
        let (registry, key) = (&self.context.registry, &draft.key);
        let mut binding = self.read(draft).ok()??;
        // These are decided in an order, and each against what those before it have stored.
        let has_rivals = quota::has_quota(registry.cache(), &key.namespace)
            || binding.spec.workload_affinity_groups.is_some()
            || binding.spec.schedule_priority.is_some();
        if has_rivals {
            return None;
        }
        let began = self.state.lock().ranks.tick();
        let decided = tokio::task::coop::unconstrained(self.deliberate(key, &binding, began)).now_or_never();
        let (outcome, turn, _) =
            decided?.ok().filter(|(outcome, ..)| outcome.is_settled() && !outcome.waits_for_room)?;
        let assumption = self.assume(key, &binding, &outcome);
        drop(turn);
        let news = outcome.apply(&mut binding);
        self.suspect(key, &binding);
        let placed = match news {
            None => draft.clone(),
            Some(news) if news.events.is_empty() => registry.draft(draft, serde_json::to_value(&binding).ok()?).ok()?,
            Some(_) => return None,
        };
        Some((placed, assumption))
    }

    pub(super) fn assume(&self, key: &ObjectKey, binding: &ResourceBinding, outcome: &Outcome) -> Assumption {
        let earlier = self.state.lock().assumed.record(key, binding, &outcome.clusters);
        Assumption(Some((self.state.clone(), key.clone(), earlier)))
    }
}

impl Assumption {
    pub fn confirm(mut self) {
        self.0 = None;
    }
}

impl Drop for Assumption {
    fn drop(&mut self) {
        if let Some((state, key, earlier)) = self.0.take() {
            state.lock().assumed.restore(&key, earlier);
        }
    }
}
