//! Makes one copy match its manifest, with server-side apply.
//!
//! Every write is conditional: on the version last seen, or on there being no object. A copy from a later revision of
//! its Work is never overwritten, so an agent that has fallen behind cannot roll a member back.

use std::time::Duration;

use flotilla_api::error::ApiError;
use flotilla_api::json::{self, Json};
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::policy::DriftPolicy;
use flotilla_api::karmada::work::{APPLIED, Work};
use flotilla_api::object::Object;
use flotilla_api::well_known::CONFLICT_RESOLUTION;
use flotilla_api::{condition, digest};
use flotilla_client::MERGE_PATCH;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::adopt::RECHECK_FOREIGN;
use super::copies::{Address, Known, News, Settled, Sighting};
use super::difference::{differences, summary};
use super::mark::{self, KEEP, Mark};
use super::{Agent, Hub, adopt, drift, send};

/// The same manifest will be just as invalid next time, unless the member itself changes.
const RETRY_INVALID: Duration = Duration::from_secs(300);
/// Drift that comes back within this time is someone fighting us, and is mended ever more slowly.
const CALM: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub struct Turn<'a> {
    pub object: &'a Object,
    pub work: &'a Work,
    pub manifest: &'a Value,
    pub address: &'a Address,
    /// The copy's status, as the Work last reported it.
    pub reported: Option<&'a Value>,
}

pub struct Outcome {
    /// Our copy, or that there is none. `None` if nothing new was learned.
    pub seen: Option<Option<Value>>,
    pub settled: Settled,
}

impl<H: Hub> Agent<H> {
    /// `None` means that the Work will be woken when it can go on.
    pub(super) async fn apply(&self, turn: Turn<'_>) -> Result<Option<Outcome>, ApiError> {
        let Some(mut known) = self.copies.take(turn.address, &turn.object.key.name)? else { return Ok(None) };
        let terms = (turn.work.spec.drift_policy, turn.work.spec.adopt_if_identical);
        // What was left alone under other terms must be looked at again.
        known.settled.take_if(|settled| settled.terms != terms);
        let mut outcome = self.converge(turn, known).await?;
        outcome.settled.terms = terms;
        // The agent that wrote it may have died before the member listed its kind.
        if outcome.seen.iter().flatten().any(|live| self.defines_an_unlisted_kind(live)) {
            self.expect_new_api();
        }
        if let Some(Some(live)) = outcome.seen.as_ref().filter(|_| terms.0 != DriftPolicy::Mend) {
            outcome.settled.drift = summary(&differences(&self.interpreter, turn.manifest, live).await?);
        }
        Ok(Some(outcome))
    }

    fn defines_an_unlisted_kind(&self, live: &Value) -> bool {
        live["kind"] == "CustomResourceDefinition" && {
            let any_version = format!("{}/v1", live.text(&["spec", "group"]));
            self.apis.read().find_any(&any_version, live.text(&["spec", "names", "kind"])) == Ok(None)
        }
    }

    async fn converge(&self, turn: Turn<'_>, Known { news, settled }: Known) -> Result<Outcome, ApiError> {
        let suspended = turn.work.spec.suspend_dispatching == Some(true);
        let wanted = digest::of(&(turn.manifest, turn.overwrites()));
        let current = settled.as_ref().filter(|settled| {
            settled.manifest_digest == wanted
                && settled.refusal.as_ref().is_none_or(|(_, retry)| Instant::now() < *retry)
        });
        let (mut live, mut last) = match news {
            // The watch may only now be catching up with our own write.
            Some(News::Present(seen)) if settled.as_ref().is_some_and(|settled| settled.knows(&seen)) => (None, None),
            Some(News::Present(seen)) => (Some(turn.parse(&seen.json)?), None),
            Some(News::Gone(json)) => (None, Some(json.map(|json| turn.parse(&json)).transpose()?)),
            None => (None, None),
        };
        if !matches!(last, Some(Some(_))) {
            last = self.endings.recall(turn.object, turn.address).map(Some).or(last);
        }
        if let Some(current) = current.filter(|current| live.is_none() && last.is_none() && !current.uid.is_empty()) {
            return Ok(Outcome { seen: None, settled: current.clone() });
        }
        let first_try =
            condition::find(&turn.work.status.conditions, APPLIED).is_none() && settled.is_none() && last.is_none();
        if live.is_none() && first_try && !suspended {
            // Most new Works find their name free, so asking first would only cost a round trip.
            match self.create(turn, &wanted).await {
                Err(error) if error.is_conflict() => {}
                outcome => return outcome,
            }
        }
        if live.is_none() {
            live = self.member.find(&turn.address.path()).await?;
        }
        let settled = settled.unwrap_or_default();
        Ok(match live {
            Some(live) if suspended => {
                Outcome::unapplied(Some(live).filter(|live| self.mark_on(live, turn.object).is_some()))
            }
            Some(live) => self.update(turn, &wanted, live, settled).await?,
            None if self.has_finished(turn, last.as_ref().and_then(Option::as_ref)).await? => {
                let settled = Settled { has_ended: true, ..Settled::default() };
                Outcome { seen: last.take().filter(Option::is_some), settled }
            }
            None if suspended => Outcome::unapplied(None),
            None if drift::leaves_missing(turn.work) => Outcome::left_missing(&wanted),
            None => self.create(turn, &wanted).await?,
        })
    }

    pub(super) fn mark_on<'a>(&self, live: &'a Value, work: &Object) -> Option<Mark<'a>> {
        Mark::read(live, self.hub.id(), &work.key)
    }

    /// Whether a missing copy has run its course, and must not run again.
    async fn has_finished(&self, turn: Turn<'_>, last: Option<&Value>) -> Result<bool, ApiError> {
        let last = match last {
            Some(last) => self.interpreter.reflect(last).await?,
            None => None,
        };
        let last = last.as_ref().or(turn.reported);
        Ok(last.is_some() && self.interpreter.may_have_finished(turn.manifest, last))
    }

    async fn create(&self, turn: Turn<'_>, wanted: &str) -> Result<Outcome, ApiError> {
        let mut desired = turn.manifest.clone();
        self.interpreter.prepare(&mut desired);
        Mark { revision: turn.object.revision, digest: wanted }.write(&mut desired, self.hub.id(), &turn.object.key);
        self.conclude(wanted, send::send(&self.member, turn.address, desired, None).await, None)
    }

    async fn update(
        &self,
        turn: Turn<'_>,
        wanted: &str,
        mut live: Value,
        settled: Settled,
    ) -> Result<Outcome, ApiError> {
        let mark = self.mark_on(&live, turn.object);
        // A `kubectl replace` in the member wipes the marks, but it is still the object that we made.
        let is_ours = mark.is_some() || settled.uid == live.text(&["metadata", "uid"]);
        if !is_ours && let Some(why) = self.why_not_adopt(turn, &live).await? {
            return Ok(self.stand_aside(turn, wanted, &live, &why));
        }
        if mark.as_ref().is_some_and(|mark| mark.revision > turn.object.revision) {
            return Err(ApiError::conflict(&turn.object.key, "the member holds a later revision of it"));
        }
        if !live.at(&["metadata", "deletionTimestamp"]).is_null() {
            self.queue.add_after(turn.object.key.name.clone(), RECHECK_FOREIGN);
            let why = ApiError::unavailable("the member's copy is being deleted; it is made again once it has gone");
            return Ok(Outcome::new(wanted, Some(live).filter(|_| is_ours)).refused(why, Duration::ZERO));
        }
        let in_step = mark.as_ref().filter(|mark| mark.digest == wanted).map(|mark| mark.revision);
        let keep = Identity::of_manifest(&live).is_container() && (!is_ours || live.annotation(KEEP).is_some());
        let was_seen = settled.manifest_digest == wanted && settled.uid == live.text(&["metadata", "uid"]);
        let held_digest = match turn.work.spec.drift_policy {
            DriftPolicy::Mend => None,
            DriftPolicy::Report => (in_step.is_some() || mark.is_none() && was_seen).then_some(wanted),
            DriftPolicy::CreateOnly => Some(mark.as_ref().map_or("", |mark| mark.digest)),
        };
        if let Some(digest) = held_digest {
            let revision = mark.as_ref().map_or(turn.object.revision, |mark| mark.revision);
            // A copy that is left as it is must still carry our marks, or it would be neither watched nor deleted.
            let patch = Mark { revision, digest }.patch(&live, self.hub.id(), &turn.object.key, keep);
            if let Some(patch) = patch {
                live = self.member.patch(&turn.address.path(), MERGE_PATCH, &patch).await?;
            }
            return Ok(Outcome::new(wanted, Some(live)));
        }
        let mut desired = turn.manifest.clone();
        self.interpreter.retain(&mut desired, &live).await?;
        Mark { revision: in_step.unwrap_or(turn.object.revision), digest: wanted }.write(
            &mut desired,
            self.hub.id(),
            &turn.object.key,
        );
        desired.set(&["metadata", "annotations", KEEP], keep.then_some("true"));

        let intact = if was_seen {
            settled.body_digest == drift::body_digest(&live) && drift::covers(&live["metadata"], &desired["metadata"])
        } else {
            drift::covers_as_stored(&live, &desired)
        };
        let refusal = settled.refusal.filter(|(_, retry)| was_seen && Instant::now() < *retry);
        if in_step.is_some() && intact || refusal.is_some() {
            let outcome = Outcome::new(wanted, Some(live));
            return Ok(Outcome { settled: Settled { refusal, mended: settled.mended, ..outcome.settled }, ..outcome });
        }
        let streak = settled
            .mended
            .filter(|(_, at)| in_step.is_some() && at.elapsed() < CALM)
            .map_or(0, |(streak, _)| streak + 1);
        if let Some(pause) = settled.mended.and_then(|(_, at)| mending_pause(streak).checked_sub(at.elapsed())) {
            self.queue.add_after(turn.object.key.name.clone(), pause);
            // Without a version or a body, so that the next turn looks again and mends.
            let unsettled = Settled {
                manifest_digest: String::new(),
                mended: settled.mended,
                uid: settled.uid,
                ..Settled::default()
            };
            return Ok(Outcome { seen: Some(Some(live)), settled: unsettled });
        }
        let has_other_owners = mark.is_none() || send::was_written_whole(&live);
        if let Some(entries) = has_other_owners.then(|| adopt::taken_over(&live, &desired)).flatten() {
            let mut patch = json!({"metadata": mark::preconditions(&live)});
            patch.set(&["metadata", "managedFields"], entries);
            live = self.member.patch(&turn.address.path(), MERGE_PATCH, &patch).await?;
        }
        let sent = send::send(&self.member, turn.address, desired, Some(&live)).await;
        let mut outcome = self.conclude(wanted, sent, Some(live).filter(|_| is_ours))?;
        outcome.settled.mended = in_step.map(|_| (streak, Instant::now()));
        Ok(outcome)
    }

    /// `ours` is the copy as it stays if the member refuses.
    fn conclude(&self, wanted: &str, sent: Result<Value, ApiError>, ours: Option<Value>) -> Result<Outcome, ApiError> {
        match sent {
            Ok(live) => {
                if live["kind"] == "CustomResourceDefinition" {
                    self.expect_new_api();
                }
                Ok(Outcome::new(wanted, Some(live)))
            }
            Err(error) if matches!(error.code, 400 | 413 | 422) => {
                Ok(Outcome::new(wanted, ours).refused(error, RETRY_INVALID))
            }
            Err(error) => Err(error),
        }
    }
}

/// Nothing for the first few times, and then up to half of [`CALM`].
fn mending_pause(streak: u32) -> Duration {
    streak.checked_sub(3).map_or(Duration::ZERO, |over| Duration::from_millis(100 << over.min(8)).min(CALM / 2))
}

impl Turn<'_> {
    pub(super) fn overwrites(&self) -> bool {
        self.manifest.annotation(CONFLICT_RESOLUTION) == Some("overwrite")
    }

    /// The items of a list lack their kind.
    fn parse(&self, json: &[u8]) -> Result<Value, ApiError> {
        let mut live: Value =
            json::parse_value(json).map_err(|_| ApiError::internal("the member's copy cannot be read"))?;
        live.set(&["apiVersion"], self.manifest["apiVersion"].clone());
        live.set(&["kind"], self.manifest["kind"].clone());
        Ok(live)
    }
}

impl Outcome {
    pub(super) fn new(wanted: &str, ours: Option<Value>) -> Self {
        let live = ours.as_ref().unwrap_or(&Value::Null);
        let (uid, body_digest) = (live.text(&["metadata", "uid"]).into(), drift::body_digest(live));
        let settled = Settled {
            uid,
            version: version(live).unwrap_or(0),
            manifest_digest: wanted.into(),
            body_digest,
            ..Settled::default()
        };
        Self { seen: Some(ours), settled }
    }

    fn unapplied(ours: Option<Value>) -> Self {
        Self::new("", ours)
    }

    fn left_missing(wanted: &str) -> Self {
        let why = "the copy was deleted in the member, and driftPolicy: Report does not make it again";
        let mut outcome = Self::new(wanted, None).refused(ApiError::new(410, "Gone", why), RETRY_INVALID);
        outcome.settled.drift = Some("the copy was deleted".into());
        outcome
    }

    pub(super) fn refused(mut self, error: ApiError, retry: Duration) -> Self {
        self.settled.refusal = Some((error, Instant::now() + retry));
        self
    }
}

impl Settled {
    /// Whether it is this version or an earlier one.
    fn knows(&self, seen: &Sighting) -> bool {
        self.uid == seen.uid && seen.version.is_some_and(|version| version <= self.version)
    }
}

fn version(live: &Value) -> Option<u64> {
    live.text(&["metadata", "resourceVersion"]).parse().ok()
}
