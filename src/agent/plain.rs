//! Short cuts for a plain copy: one of a usual kind, in which its member has no say. Each ends as the long way would.

use flotilla_api::compare::covers;
use flotilla_api::defaults::written;
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::policy::DriftPolicy;
use serde_json::{Value, json};

use super::apply::{Outcome, Turn};
use super::copies::Settled;
use super::mark::{KEEP, Mark};
use super::update::Facts;
use super::works::is_about_the_member;
use super::{Agent, Hub, drift, send};

impl<H: Hub> Agent<H> {
    /// Whether a new manifest would simply be applied over this copy.
    pub(super) fn is_plain(&self, turn: Turn<'_>, live: &Value) -> bool {
        self.mark_on(live, turn.object).is_some()
            && live.at(&["metadata", "deletionTimestamp"]).is_null()
            && !send::was_written_whole(live)
            && self.interpreter.is_the_hubs_alone(live)
    }

    /// Sends a new manifest without a look at the copy, on the condition that this is still the plain one that was last
    /// seen. `None` means that the look is needed.
    pub(super) async fn update_unseen(
        &self,
        turn: Turn<'_>,
        wanted: &str,
        known: &Settled,
    ) -> Result<Option<Outcome>, ApiError> {
        let is_known = known.is_plain && known.version != 0 && known.refusal.is_none();
        let is_news = !["", wanted].contains(&&*known.manifest_digest);
        let is_mended = turn.work.spec.drift_policy == DriftPolicy::Mend;
        if !(is_known && is_news && is_mended && self.interpreter.is_the_hubs_alone(turn.manifest)) {
            return Ok(None);
        }
        let mut desired = turn.manifest.clone();
        written::leave_to_member(&mut desired);
        Mark { revision: turn.object.revision, digest: wanted }.write(&mut desired, self.hub.id(), &turn.object.key);
        desired.unset(&["metadata", "annotations", KEEP]);
        desired.set(&["metadata", "uid"], &*known.uid);
        desired.set(&["metadata", "resourceVersion"], known.version.to_string());
        match send::apply(&self.member, turn.address, &desired).await {
            Ok(sent) => self.conclude(wanted, Ok(sent), None, None).map(Some),
            Err(error) if is_about_the_member(&error) => Err(error),
            Err(_) => Ok(None),
        }
    }

    /// The digest of its body, if a plain copy has all that it had, so that what it should be need not be worked out.
    pub(super) fn as_last_seen(&self, turn: Turn<'_>, facts: &Facts, mark: Mark) -> Option<String> {
        let Facts { live, settled, .. } = *facts;
        let is_plain =
            settled.is_plain && self.is_plain(turn, live) && self.interpreter.is_the_hubs_alone(turn.manifest);
        if !is_plain || settled.refusal.is_some() || !facts.is_in_step() || !facts.was_seen() {
            return None;
        }
        let mut marked = json!({"metadata": turn.manifest["metadata"]});
        marked.unset(&["metadata", "annotations", written::WRITTEN]);
        mark.write(&mut marked, self.hub.id(), &turn.object.key);
        Some(drift::body_digest(live)).filter(|body| *body == settled.body_digest && covers(live, &marked))
    }
}
