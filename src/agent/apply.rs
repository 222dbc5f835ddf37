//! Makes one copy match its manifest, with server-side apply.
//!
//! Every write is conditional: on the version last seen, or on there being no object. A copy from a later revision of
//! its Work is never overwritten, so an agent that has fallen behind cannot roll a member back.

use std::time::Duration;

use flotilla_api::defaults::written;
use flotilla_api::error::ApiError;
use flotilla_api::json::{self, Json};
use flotilla_api::karmada::cluster::ClusterStatus;
use flotilla_api::karmada::policy::DriftPolicy;
use flotilla_api::karmada::work::{APPLIED, Work};
use flotilla_api::object::Object;
use flotilla_api::well_known::CONFLICT_RESOLUTION;
use flotilla_api::{condition, digest};
use flotilla_client::MERGE_PATCH;
use flotilla_interpreter::node_ports;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::adopt::RECHECK_FOREIGN;
use super::copies::{Address, Known, News, Settled, Sighting};
use super::difference::{differences, summary};
use super::mark::{self, KEEP, Mark};
use super::refusal::Refusal;
use super::send::Sent;
use super::stop::Stop;
use super::update::{Action, Facts, Stance};
use super::{Agent, Hub, drift, send};

const RECHECK_MISSING: Duration = Duration::from_secs(300);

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
    pub seen: Seen,
    pub settled: Settled,
    /// The member's, if the manifest was sent in this turn.
    pub warnings: Option<Vec<String>>,
}

pub enum Seen {
    NothingNew,
    NoCopy,
    Copy(Value),
}

impl<H: Hub> Agent<H> {
    /// `None` means that the Work will be woken when it can go on.
    pub(super) async fn apply(&self, turn: Turn<'_>) -> Result<Option<Outcome>, Stop> {
        let Some(mut known) = self.copies.take(turn.address, &turn.object.key.name)? else { return Ok(None) };
        let terms = (turn.work.spec.drift_policy, turn.work.spec.adopt_if_identical);
        // What was left alone under other terms must be looked at again.
        known.settled.take_if(|settled| settled.terms != terms);
        if let Some(refusal) = known.settled.as_mut().and_then(|settled| settled.refusal.as_mut()) {
            self.copies.hopefuls.hasten(&turn.object.key.name, refusal);
        }
        let meaning = known.meaning;
        let mut outcome = self.converge(turn, known).await?;
        (outcome.settled.terms, outcome.settled.meaning) = (terms, meaning);
        if let Seen::Copy(live) = &outcome.seen {
            outcome.settled.is_plain = self.is_plain(turn, live);
        }
        // The agent that wrote it may have died before the member listed its kind.
        if matches!(&outcome.seen, Seen::Copy(live) if self.defines_an_unlisted_kind(live)) {
            self.expect_new_api();
        }
        if let Seen::Copy(live) = &outcome.seen
            && terms.0 != DriftPolicy::Mend
        {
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

    async fn converge(&self, turn: Turn<'_>, Known { news, settled, .. }: Known) -> Result<Outcome, Stop> {
        let news = news.map(|news| *news);
        let suspended = turn.work.spec.suspend_dispatching == Some(true);
        let wanted = digest::of(&(turn.manifest, turn.overwrites()));
        let current = settled.as_ref().filter(|settled| {
            settled.manifest_digest == wanted
                && settled.refusal.as_ref().is_none_or(|refusal| Instant::now() < refusal.due)
        });
        let has_gone = matches!(news, Some(News::Gone(_)));
        // `last` is the copy as it was when it went.
        let (mut live, last) = match news {
            // The watch may only now be catching up with our own write.
            Some(News::Present(seen)) if settled.as_ref().is_some_and(|settled| settled.knows(&seen)) => (None, None),
            Some(News::Present(seen)) => (Some(turn.parse(&seen.json)?), None),
            Some(News::Gone(json)) => (None, json.map(|json| turn.parse(&json)).transpose()?),
            None => (None, None),
        };
        let last = last.or_else(|| self.endings.recall(turn.object, turn.address));
        let has_gone = has_gone || last.is_some();
        if let Some(current) = current.filter(|current| live.is_none() && !has_gone && !current.uid.is_empty()) {
            return Ok(Outcome { seen: Seen::NothingNew, settled: current.clone(), warnings: None });
        }
        let first_try =
            condition::find(&turn.work.status.conditions, APPLIED).is_none() && settled.is_none() && !has_gone;
        if live.is_none() && first_try && !suspended {
            // Most new Works find their name free, so asking first would only cost a round trip.
            match self.create(turn, &wanted, None).await {
                Err(error) if error.is_conflict() => {}
                outcome => return Ok(outcome?),
            }
        }
        if let Some(known) = settled.as_ref().filter(|_| live.is_none() && !has_gone && !suspended)
            && let Some(outcome) = self.update_unseen(turn, &wanted, known).await?
        {
            return Ok(outcome);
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
            None if self.has_finished(turn, last.as_ref()).await? => {
                let settled = Settled { has_ended: true, ..Settled::default() };
                Outcome { seen: last.map_or(Seen::NothingNew, Seen::Copy), settled, warnings: None }
            }
            None if suspended => Outcome::unapplied(None),
            None if drift::leaves_missing(turn.work) => Outcome::left_missing(&wanted),
            None => self.create(turn, &wanted, settled.refusal_of(&wanted)).await?,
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

    async fn create(&self, turn: Turn<'_>, wanted: &str, earlier: Option<&Refusal>) -> Result<Outcome, ApiError> {
        let mut desired = turn.manifest.clone();
        self.interpreter.prepare(&mut desired);
        written::leave_to_member(&mut desired);
        Mark { revision: turn.object.revision, digest: wanted }.write(&mut desired, self.hub.id(), &turn.object.key);
        if let Some(offered) = turn.with_offered_ports(&desired, None) {
            match send::send(&self.member, turn.address, offered, None, None).await {
                // A port is taken there, or out of its range or its rules, so the member chooses.
                Err(error) if matches!(error.code, 400 | 403 | 422) => {}
                sent => return self.conclude(wanted, sent, None, earlier),
            }
        }
        self.conclude(wanted, send::send(&self.member, turn.address, desired, None, None).await, None, earlier)
    }

    async fn update(&self, turn: Turn<'_>, wanted: &str, mut live: Value, settled: Settled) -> Result<Outcome, Stop> {
        let (hub, work) = (self.hub.id(), &turn.object.key);
        let (revision, policy) = (turn.object.revision, turn.work.spec.drift_policy);
        let mark = self.mark_on(&live, turn.object);
        let facts = Facts { live: &live, mark, wanted, revision, policy, settled: &settled };
        let (is_ours, keep) = (facts.is_ours(), facts.is_shared_container());
        if !is_ours && let Some(why) = self.why_not_adopt(turn, &live).await? {
            return Ok(self.stand_aside(turn, wanted, &live, &why));
        }
        let mark = match facts.stance() {
            Stance::Fenced => return Err(Stop::Behind),
            Stance::AwaitDeletion => {
                self.queue.add_after(work.name.clone(), RECHECK_FOREIGN);
                let why = "the member's copy is being deleted; it is made again once it has gone";
                return Ok(Outcome::new(wanted, Some(live).filter(|_| is_ours)).refused(why, Duration::ZERO));
            }
            Stance::OnlyMark(mark) => {
                if let Some(patch) = mark.patch(&live, hub, work, keep) {
                    live = self.member.patch(&turn.address.path(), MERGE_PATCH, &patch).await?;
                }
                return Ok(Outcome::new(wanted, Some(live)));
            }
            Stance::Converge(mark) => mark,
        };
        // Most looks at a copy are for its status.
        if let Some(body_digest) = self.as_last_seen(turn, &facts, mark) {
            let settled = Settled { body_digest, mended: settled.mended, ..Settled::of(wanted, &live) };
            return Ok(Outcome { seen: Seen::Copy(live), settled, warnings: None });
        }
        let mut desired = turn.manifest.clone();
        self.interpreter.retain(&mut desired, &live).await?;
        written::leave_to_member(&mut desired);
        // An apply that left out a port which we have set would give it up.
        desired = turn.with_offered_ports(&desired, Some(&live)).unwrap_or(desired);
        mark.write(&mut desired, hub, work);
        desired.set(&["metadata", "annotations", KEEP], keep.then_some("true"));

        match facts.action(&desired, Instant::now()) {
            Action::Rest { refusal } => {
                let outcome = Outcome::new(wanted, Some(live));
                Ok(Outcome { settled: Settled { refusal, mended: settled.mended, ..outcome.settled }, ..outcome })
            }
            Action::Pause(pause) => {
                self.queue.add_after(work.name.clone(), pause);
                // Without a version or a body, so that the next turn looks again and mends.
                let unsettled = Settled { mended: settled.mended, uid: settled.uid, ..Settled::default() };
                Ok(Outcome { seen: Seen::Copy(live), settled: unsettled, warnings: None })
            }
            Action::Send { take_over, streak } => {
                if let Some(entries) = take_over {
                    let mut patch = json!({"metadata": mark::preconditions(&live)});
                    patch.set(&["metadata", "managedFields"], entries);
                    live = self.member.patch(&turn.address.path(), MERGE_PATCH, &patch).await?;
                }
                let earlier = settled.refusal_of(wanted);
                let known = earlier.map(|refusal| refusal.why.as_str());
                let sent = send::send(&self.member, turn.address, desired, Some(&live), known).await;
                let mut outcome = self.conclude(wanted, sent, Some(live).filter(|_| is_ours), earlier)?;
                outcome.settled.mended = streak.map(|streak| (streak, Instant::now()));
                Ok(outcome)
            }
        }
    }

    /// `ours` is the copy as it stays if the member refuses.
    pub(super) fn conclude(
        &self,
        wanted: &str,
        sent: Result<Sent, ApiError>,
        ours: Option<Value>,
        earlier: Option<&Refusal>,
    ) -> Result<Outcome, ApiError> {
        match sent {
            Ok((live, warnings)) => {
                if live["kind"] == "CustomResourceDefinition" {
                    self.expect_new_api();
                }
                Ok(Outcome { warnings: Some(warnings), ..Outcome::new(wanted, Some(live)) })
            }
            Err(error) => {
                let why = send::refusal(&error, || self.member_version()).ok_or(error)?;
                let mut outcome = Outcome::new(wanted, ours);
                outcome.settled.refusal = Some(Refusal::by_member(why, earlier, Instant::now()));
                Ok(outcome)
            }
        }
    }

    fn member_version(&self) -> String {
        let status = self.hub.cluster().and_then(|cluster| cluster.status::<ClusterStatus>().ok());
        status.unwrap_or_default().kubernetes_version
    }
}

impl Turn<'_> {
    pub(super) fn overwrites(&self) -> bool {
        self.manifest.annotation(CONFLICT_RESOLUTION) == Some("overwrite")
    }

    fn with_offered_ports(&self, desired: &Value, live: Option<&Value>) -> Option<Value> {
        node_ports::accept(self.work.metadata.annotations.get(node_ports::OFFERED)?, desired, live)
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
        let settled = Settled { body_digest: drift::body_digest(live), ..Settled::of(wanted, live) };
        Self { seen: ours.map_or(Seen::NoCopy, Seen::Copy), settled, warnings: None }
    }

    fn unapplied(ours: Option<Value>) -> Self {
        Self::new("", ours)
    }

    fn left_missing(wanted: &str) -> Self {
        let why = "the copy was deleted in the member, and driftPolicy: Report does not make it again";
        let mut outcome = Self::new(wanted, None).refused(why, RECHECK_MISSING);
        outcome.settled.drift = Some("the copy was deleted".into());
        outcome
    }

    pub(super) fn refused(mut self, why: impl Into<String>, pause: Duration) -> Self {
        self.settled.refusal = Some(Refusal::lasting(why, pause));
        self
    }
}

impl Settled {
    /// Without the digest of the body.
    fn of(wanted: &str, live: &Value) -> Self {
        let (uid, version) = (live.text(&["metadata", "uid"]).into(), version(live).unwrap_or(0));
        Self { uid, version, manifest_digest: wanted.into(), ..Self::default() }
    }

    fn refusal_of(&self, wanted: &str) -> Option<&Refusal> {
        self.refusal.as_ref().filter(|_| self.manifest_digest == wanted)
    }

    /// Whether it is this version or an earlier one.
    pub(super) fn knows(&self, seen: &Sighting) -> bool {
        self.uid == seen.uid && seen.version.is_some_and(|version| version <= self.version)
    }
}

fn version(live: &Value) -> Option<u64> {
    live.text(&["metadata", "resourceVersion"]).parse().ok()
}
