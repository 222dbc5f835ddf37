//! One turn for one Work: bring each of its manifests to the member, and report what came of it.

use std::sync::Arc;
use std::time::Duration;

use flotilla_api::condition::{self, Condition};
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::work::{
    APPLIED, DISPATCHED, ENDED, Health, ManifestStatus, ResourceIdentifier, SUSPENDED, WARNED, Work, WorkStatus,
};
use flotilla_api::resource::group_and_version;
use flotilla_api::{mcs, time};
use flotilla_client as client;
use flotilla_queue::Next;
use serde_json::Value;

use super::apply::{Outcome, Seen, Turn};
use super::copies::Address;
use super::stop::Stop;
use super::{Agent, Hub, drift, exports, interim};

const DISPATCHING: &str = "Dispatching";
/// For so long a new Work may wait for its namespace or its CRD without that being news.
const PATIENCE: Duration = Duration::from_secs(3);

impl<H: Hub> Agent<H> {
    pub(super) async fn reconcile(&self, name: Arc<str>) -> Result<Next, ApiError> {
        self.ready.subscribe().wait_for(|ready| *ready).await.ok();
        let Some(object) = self.hub.work(&name) else {
            self.exports.forget(&name);
            return Ok(Next::Done);
        };
        let work: Work = object.parse().map_err(ApiError::internal)?;
        let outcome = match (exports::asked_for(&object), object.is_deleting()) {
            (None, false) if *name == *mcs::INVENTORY => self.list_exports(&object, &work).await.map_err(Stop::Failed),
            (None, false) => self.deliver(&object, &work).await,
            (None, true) => self.withdraw(&object, &work).await,
            (Some(service), false) => self.collect(&object, &work, service).await.map_err(Stop::Failed),
            (Some(_), true) => {
                self.exports.forget(&name);
                self.hub.release_work(&object).await.map_err(Stop::Failed)
            }
        };
        match outcome {
            Ok(()) => Ok(Next::Done),
            Err(Stop::Behind) => Ok(Next::Wait("the member holds a later revision of it".into())),
            Err(Stop::Failed(error)) if is_outage(&error) => {
                // The check closes the gate until the member is back, and this Work then goes first.
                self.check_soon.notify_one();
                tokio::time::sleep(Duration::from_millis(500)).await;
                self.queue.add(name);
                Ok(Next::Done)
            }
            Err(Stop::Failed(error)) => Err(error),
        }
    }

    async fn deliver(&self, object: &Arc<flotilla_api::object::Object>, work: &Work) -> Result<(), Stop> {
        let (mut status, mut refusal, mut failure, mut settled) = (work.status.clone(), None, None, Vec::new());
        status.manifest_statuses.retain(|one| (one.identifier.ordinal as usize) < work.spec.workload.manifests.len());
        let (name, hush) = (&object.key.name, self.copies.echoes.hush(&object.key.name));
        let (mut unread, mut warnings) = (None, None::<Vec<String>>);
        for (ordinal, manifest) in work.spec.workload.manifests.iter().enumerate() {
            let reported = work.status.manifest_statuses.iter().find(|one| one.identifier.ordinal == ordinal as i64);
            let applied = async {
                let address = self.address(manifest)?;
                let turn = Turn {
                    object,
                    work,
                    manifest,
                    address: &address,
                    reported: reported.and_then(|one| one.status.as_ref()),
                };
                let Some(mut outcome) = self.apply(turn).await? else { return Ok(None) };
                if let Some(unreported) = outcome.settled.unreported.take() {
                    status.manifest_statuses = vec![*unreported];
                }
                let observed = self.observe(&mut status, ordinal, turn, &outcome).await;
                if let Err(error) = observed.and(self.complete_import(turn, &outcome.seen).await) {
                    // The copy is applied all the same. This makes the next try look at it again.
                    outcome.settled.manifest_digest.clear();
                    unread = Some(error);
                }
                Ok(Some((address, outcome)))
            };
            match applied.await {
                Ok(Some((address, outcome))) => {
                    if let Some(refused) = &outcome.settled.refusal {
                        refusal.get_or_insert_with(|| refused.why.clone());
                        self.copies.hopefuls.add(&object.key.name, refused);
                    }
                    if let Some(new) = outcome.warnings {
                        self.lull.begin(name);
                        warnings.get_or_insert_default().extend(new);
                    }
                    settled.push((address, outcome.settled));
                }
                Ok(None) => return Ok(()),
                Err(Stop::Failed(error)) if !is_passing(&error, work) => failure = failure.or(Some(error)),
                Err(stop) => return Err(stop),
            }
        }
        set_conditions(&mut status, work, refusal.as_deref().or(failure.as_ref().map(|error| error.message.as_str())));
        match warnings.map(|all| all.join("; ")) {
            Some(text) if text.is_empty() => status.conditions.retain(|condition| condition.kind != WARNED),
            Some(text) => drop(condition::set(
                &mut status.conditions,
                Condition::new(WARNED, true, "MemberWarning", brief(&text)),
            )),
            None => {}
        }
        if settled.iter().any(|(_, settled)| settled.has_ended) {
            let message = "The copy has run its course and is gone. It is not made again.";
            condition::set(&mut status.conditions, Condition::new(ENDED, true, "ClearedAway", message));
        } else if failure.is_none() {
            status.conditions.retain(|condition| condition.kind != ENDED);
        }
        let drift = settled.iter().find_map(|(_, settled)| settled.drift.as_deref());
        drift::report(&mut status.conditions, work, drift, refusal.is_none() && failure.is_none());
        status.fit_beside(object.bytes_without_status());
        let is_news = status != work.status;
        if self.lull.holds(name, |()| is_news && interim::is_interim(&self.interpreter, work, &status)) {
            settled
                .iter_mut()
                .for_each(|(_, settled)| settled.unreported = status.manifest_statuses.pop().map(Box::new));
        } else if is_news {
            self.lull.begin(name);
            self.hub.report_work(object, status).await?;
        }
        // Only now: if the report had failed, the next turn would have had to look at the member again.
        hush.end(|| {
            let with_news = settled.into_iter().map(|(address, settled)| self.copies.settle(&address, name, settled));
            with_news.fold(failure.is_some(), |any, has_news| any | has_news)
        });
        if failure.is_none() && unread.is_none() {
            self.endings.forget(object);
        }
        failure.or(unread).map_or(Ok(()), |error| Err(error.into()))
    }

    fn address(&self, manifest: &Value) -> Result<Address, ApiError> {
        let (api_version, kind) = (manifest.text(&["apiVersion"]), manifest.text(&["kind"]));
        let Some(api) = self.apis.read().find(api_version, kind) else {
            self.check_soon.notify_one();
            return Err(ApiError::new(
                404,
                "NotFound",
                format!("the member does not serve {kind} in {api_version}: is its CRD propagated?"),
            ));
        };
        if manifest.name().is_empty() || api.namespaced && manifest.namespace().is_empty() {
            return Err(ApiError::bad_request(format!("the {kind} manifest lacks its name or namespace")));
        }
        Ok(Address::new(api, manifest))
    }

    /// Puts what the turn saw of a copy into the Work's status.
    async fn observe(
        &self,
        status: &mut WorkStatus,
        ordinal: usize,
        Turn { object, address, manifest, .. }: Turn<'_>,
        outcome: &Outcome,
    ) -> Result<(), ApiError> {
        if matches!(outcome.seen, Seen::NothingNew) {
            return Ok(());
        }
        let ordinal = ordinal as i64;
        let last = status.manifest_statuses.extract_if(.., |one| one.identifier.ordinal == ordinal).last();
        if let Seen::Copy(live) = &outcome.seen {
            let (group, version) = group_and_version(&address.api.api_version);
            let identifier = ResourceIdentifier {
                ordinal,
                group: group.into(),
                version: version.into(),
                kind: manifest.text(&["kind"]).into(),
                resource: address.api.plural.clone(),
                namespace: address.namespace.clone(),
                name: address.name.clone(),
            };
            let (reflected, health) = futures::join!(self.interpreter.reflect(live), self.interpreter.health(live));
            let unread = reflected.as_ref().err().or(health.as_ref().err()).cloned();
            if reflected.as_ref().is_ok_and(|last| self.interpreter.may_have_finished(manifest, last.as_ref())) {
                self.endings.remember(object, address, live);
            }
            status.manifest_statuses.push(ManifestStatus {
                identifier,
                status: reflected.unwrap_or_else(|_| last?.status),
                health: Some(health.unwrap_or(Health::Unknown)),
            });
            status.manifest_statuses.sort_by_key(|one| one.identifier.ordinal);
            return unread.map_or(Ok(()), Err);
        }
        Ok(())
    }
}

/// Whether a failure will most likely be over by the next try, and says nothing about the Work.
fn is_passing(error: &ApiError, work: &Work) -> bool {
    let created = work.metadata.creation_timestamp.as_deref().and_then(time::parse);
    let is_new =
        created.is_some_and(|created| jiff::Timestamp::now().duration_since(created).unsigned_abs() < PATIENCE);
    is_about_the_member(error) || error.is_conflict() || error.is_not_found() && is_new
}

pub(super) fn is_about_the_member(error: &ApiError) -> bool {
    is_outage(error) || client::is_throttled(error) || error.code == 401
}

fn is_outage(error: &ApiError) -> bool {
    client::is_unreachable(error) || client::is_replaced(error)
}

pub(super) fn not_applied(why: &str) -> Condition {
    Condition::new(APPLIED, false, "AppliedFailed", brief(why))
}

fn brief(text: &str) -> &str {
    &text[..text.floor_char_boundary(2048)]
}

fn set_conditions(status: &mut WorkStatus, work: &Work, problem: Option<&str>) {
    if work.spec.suspend_dispatching == Some(true) {
        condition::set(&mut status.conditions, Condition::new(DISPATCHING, false, "SuspendDispatching", SUSPENDED));
        return;
    }
    if condition::find(&status.conditions, DISPATCHING).is_some() {
        condition::set(&mut status.conditions, Condition::new(DISPATCHING, true, "Dispatching", DISPATCHED));
    }
    let applied = match problem {
        None => Condition::new(APPLIED, true, "AppliedSuccessful", "Manifest has been successfully applied"),
        Some(why) => not_applied(why),
    };
    condition::set(
        &mut status.conditions,
        Condition { observed_generation: Some(work.metadata.generation), ..applied },
    );
}
