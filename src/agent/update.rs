//! What to do about an object that is already in the member. Pure: `apply` brings the facts, and carries it out.

use std::time::Duration;

use flotilla_api::compare::covers;
use flotilla_api::json::Json;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::policy::DriftPolicy;
use flotilla_api::key::Revision;
use serde_json::Value;
use tokio::time::Instant;

use super::copies::Settled;
use super::mark::{KEEP, Mark};
use super::refusal::Refusal;
use super::{adopt, drift, send};

/// Drift that comes back within this time is someone fighting us, and is mended ever more slowly.
const CALM: Duration = Duration::from_secs(30);

pub struct Facts<'a> {
    pub live: &'a Value,
    pub mark: Option<Mark<'a>>,
    /// The digest of the manifest.
    pub wanted: &'a str,
    /// The Work's.
    pub revision: Revision,
    pub policy: DriftPolicy,
    pub settled: &'a Settled,
}

/// Towards an object that is ours, or may be adopted.
#[derive(Debug, PartialEq)]
pub enum Stance<'a> {
    /// It comes from a later revision of the Work, so this agent has fallen behind.
    Fenced,
    AwaitDeletion,
    /// It is left as it is. It must still carry our marks, or it would be neither watched nor deleted.
    OnlyMark(Mark<'a>),
    Converge(Mark<'a>),
}

#[derive(Debug, PartialEq)]
pub enum Action {
    /// It is as it should be, or the member would only refuse it again.
    Rest { refusal: Option<Refusal> },
    /// It is being fought over.
    Pause(Duration),
    Send {
        /// The `managedFields` to give it first.
        take_over: Option<Vec<Value>>,
        /// If this mends drift, how often in a row that has come back at once.
        streak: Option<u32>,
    },
}

impl<'a> Facts<'a> {
    /// A `kubectl replace` in the member wipes the marks, but it is still the object that we made.
    pub fn is_ours(&self) -> bool {
        self.mark.is_some() || self.is_the_one_last_seen()
    }

    /// Whether it is a namespace or a CRD that holds more than we put there.
    pub fn is_shared_container(&self) -> bool {
        Identity::of_manifest(self.live).is_container() && (!self.is_ours() || self.live.annotation(KEEP).is_some())
    }

    pub fn stance(&self) -> Stance<'a> {
        let held = self.mark.map_or(self.revision, |mark| mark.revision);
        let is_sent = self.is_in_step() || self.mark.is_none() && self.was_seen();
        match self.policy {
            _ if held > self.revision => Stance::Fenced,
            _ if !self.live["metadata"]["deletionTimestamp"].is_null() => Stance::AwaitDeletion,
            DriftPolicy::Report if is_sent => Stance::OnlyMark(Mark { revision: held, digest: self.wanted }),
            DriftPolicy::CreateOnly => Stance::OnlyMark(self.mark.unwrap_or(Mark { revision: held, digest: "" })),
            _ if self.is_in_step() => Stance::Converge(Mark { revision: held, digest: self.wanted }),
            _ => Stance::Converge(Mark { revision: self.revision, digest: self.wanted }),
        }
    }

    /// `desired` is the manifest with its marks, and with what the member owns.
    pub fn action(&self, desired: &Value, now: Instant) -> Action {
        let Self { live, settled, .. } = *self;
        let is_intact = || match self.was_seen() {
            true => settled.body_digest == drift::body_digest(live) && covers(&live["metadata"], &desired["metadata"]),
            false => drift::covers_as_stored(live, desired),
        };
        let refusal = settled.refusal.clone().filter(|refusal| self.was_seen() && now < refusal.due);
        if refusal.is_some() || self.is_in_step() && is_intact() {
            return Action::Rest { refusal };
        }
        let recent = settled.mended.filter(|(_, at)| self.is_in_step() && now - *at < CALM);
        let streak = recent.map_or(0, |(streak, _)| streak + 1);
        let pause = recent.and_then(|(_, at)| mending_pause(streak).checked_sub(now - at));
        if let Some(pause) = pause.filter(|pause| !pause.is_zero()) {
            return Action::Pause(pause);
        }
        let is_adopted = self.mark.is_none();
        let has_other_owners = is_adopted || send::was_written_whole(live);
        let take_over = has_other_owners.then(|| adopt::taken_over(live, desired, is_adopted)).flatten();
        Action::Send { take_over, streak: self.is_in_step().then_some(streak) }
    }

    /// Whether it was last written from this very manifest.
    pub fn is_in_step(&self) -> bool {
        self.mark.is_some_and(|mark| mark.digest == self.wanted)
    }

    fn is_the_one_last_seen(&self) -> bool {
        self.settled.uid == self.live.text(&["metadata", "uid"])
    }

    /// Whether this agent has dealt with this object under this manifest before.
    pub fn was_seen(&self) -> bool {
        self.settled.manifest_digest == self.wanted && self.is_the_one_last_seen()
    }
}

/// Nothing for the first few times, and then up to half of [`CALM`].
fn mending_pause(streak: u32) -> Duration {
    streak.checked_sub(3).map_or(Duration::ZERO, |over| Duration::from_millis(100 << over.min(8)).min(CALM / 2))
}

#[cfg(test)]
mod tests {
    use DriftPolicy::{CreateOnly, Mend, Report};
    use serde_json::json;

    use super::*;

    fn mark(revision: u64, digest: &str) -> Mark<'_> {
        Mark { revision: Revision(revision), digest }
    }

    fn copy(size: i64) -> Value {
        json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"uid": "u"}, "spec": {"size": size}})
    }

    fn facts<'a>(live: &'a Value, mark: Option<Mark<'a>>, settled: &'a Settled) -> Facts<'a> {
        Facts { live, mark, wanted: "new", revision: Revision(5), policy: Mend, settled }
    }

    fn seen() -> Settled {
        let body_digest = drift::body_digest(&copy(1));
        Settled { uid: "u".into(), manifest_digest: "new".into(), body_digest, ..Settled::default() }
    }

    #[test]
    fn an_object_is_ours_by_its_mark_or_its_uid() {
        let (live, other) = (copy(1), Settled { uid: "other".into(), ..seen() });
        for (mark, settled, is_ours) in
            [(Some(mark(1, "old")), &other, true), (None, &seen(), true), (None, &other, false)]
        {
            assert_eq!(facts(&live, mark, settled).is_ours(), is_ours, "{mark:?}");
        }
    }

    #[test]
    fn the_stance_follows_the_mark_and_the_drift_policy() {
        let (live, unknown, seen) = (copy(1), Settled::default(), seen());
        for (policy, held, settled, stance) in [
            (Mend, Some(mark(6, "later")), &unknown, Stance::Fenced),
            (CreateOnly, Some(mark(6, "later")), &unknown, Stance::Fenced),
            (Mend, Some(mark(3, "old")), &unknown, Stance::Converge(mark(5, "new"))),
            (Mend, Some(mark(3, "new")), &unknown, Stance::Converge(mark(3, "new"))),
            (Report, Some(mark(3, "old")), &unknown, Stance::Converge(mark(5, "new"))),
            (Report, Some(mark(3, "new")), &unknown, Stance::OnlyMark(mark(3, "new"))),
            (Report, None, &unknown, Stance::Converge(mark(5, "new"))),
            (Report, None, &seen, Stance::OnlyMark(mark(5, "new"))),
            (CreateOnly, Some(mark(3, "old")), &unknown, Stance::OnlyMark(mark(3, "old"))),
            (CreateOnly, None, &unknown, Stance::OnlyMark(mark(5, ""))),
        ] {
            assert_eq!(Facts { policy, ..facts(&live, held, settled) }.stance(), stance, "{policy:?} {held:?}");
        }
        let ending = json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}});
        assert_eq!(facts(&ending, Some(mark(3, "old")), &unknown).stance(), Stance::AwaitDeletion);
    }

    #[test]
    fn drift_is_mended_at_once_unless_it_keeps_coming_back_or_was_refused() {
        let (now, desired) = (Instant::now() + CALM, copy(1));
        let send = |streak| Action::Send { take_over: None, streak };
        let mended = |streak, ago| Settled { mended: Some((streak, now - Duration::from_millis(ago))), ..seen() };
        let refusal = |due| {
            let mut refusal = Refusal::by_member("no".into(), None, now);
            refusal.due = due;
            Some(refusal)
        };
        for (size, digest, settled, action) in [
            (1, "new", Settled::default(), Action::Rest { refusal: None }),
            (1, "new", seen(), Action::Rest { refusal: None }),
            (1, "old", Settled::default(), send(None)),
            (2, "new", seen(), send(Some(0))),
            (2, "new", mended(1, 0), send(Some(2))),
            (2, "new", mended(3, 50), Action::Pause(Duration::from_millis(150))),
            (2, "new", mended(3, 200), send(Some(4))),
            (2, "new", mended(99, 0), Action::Pause(CALM / 2)),
            (2, "new", mended(99, 30_000), send(Some(0))),
            (2, "old", mended(99, 0), send(None)),
            (
                2,
                "old",
                Settled { refusal: refusal(now + CALM), ..seen() },
                Action::Rest { refusal: refusal(now + CALM) },
            ),
            (2, "old", Settled { refusal: refusal(now), ..seen() }, send(None)),
        ] {
            let live = copy(size);
            assert_eq!(facts(&live, Some(mark(3, digest)), &settled).action(&desired, now), action, "{size} {digest}");
        }
    }

    #[test]
    fn only_an_unmarked_object_has_its_fields_taken_over() {
        let (mut live, settled) = (copy(2), Settled::default());
        let deployer =
            json!({"manager": "helm", "apiVersion": "example.com/v1", "fieldsV1": {"f:spec": {"f:size": {}}}});
        live.set(&["metadata", "managedFields"], json!([deployer]));
        for (mark, takes_over) in [(None, true), (Some(mark(3, "old")), false)] {
            let action = facts(&live, mark, &settled).action(&copy(1), Instant::now());
            assert_eq!(matches!(action, Action::Send { take_over: Some(_), .. }), takes_over);
        }
    }
}
