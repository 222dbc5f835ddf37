//! The member's side of the Multi-Cluster Services API: tells the hub of the exports that were made here, and them what
//! the hub has decided.
//!
//! Of an export only the status is ever written, and not while the hub is known only from a backup.

mod definitions;
mod imports;
mod own;

use std::sync::Arc;

use flotilla_api::condition::{self, Condition};
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::endpoints::is_dns_label;
use flotilla_api::karmada::removal::RESTORED;
use flotilla_api::karmada::work::{APPLIED, Work, WorkStatus};
use flotilla_api::mcs::{self, Found, MAX_EXPORTS, Offer, Validity, Verdict};
use flotilla_api::object::Object;
use flotilla_api::selector::Labels;
use flotilla_client::{APPLY_PATCH, object_path};
use serde_json::{Value, json};

use self::own::Own;
pub use self::own::OwnExports;
use super::apply::Turn;
use super::mark::{self, FIELD_MANAGER};
use super::{Agent, Hub};

/// Whether `live` is a definition or an import that an agent made, that no hub holds, and that this Work may have.
pub fn is_left_for(turn: Turn<'_>, live: &Value) -> bool {
    let is_import = turn.object.meta.labels.value_of(mcs::IMPORT_LABEL).is_some();
    (is_import || mcs::is_definition(live))
        && live.label(mcs::MAKER_LABEL) == Some(mcs::MAKER)
        && live.annotation(mark::APPLIED).is_none()
}

impl<H: Hub> Agent<H> {
    /// Answers the inventory. The hub never hears of the exports that are left out, so they are told here.
    pub(super) async fn list_exports(&self, object: &Arc<Object>, work: &Work) -> Result<(), ApiError> {
        let Some(all) = self.own_exports.oldest_first() else { return Ok(()) };
        let (named, misnamed): (Vec<_>, Vec<_>) = all.iter().partition(|own| is_dns_label(&own.name));
        let (listed, surplus) = named.split_at(named.len().min(MAX_EXPORTS));
        let mut status = work.status.clone();
        mcs::write_inventory(&mut status, &listed.iter().map(|own| (&*own.namespace, &*own.name)).collect());
        let applied = Condition::new(APPLIED, true, "AppliedSuccessful", "The member's own exports are listed");
        condition::set(&mut status.conditions, applied);
        if status != work.status {
            self.hub.report_work(object, status).await?;
        }
        for own in misnamed {
            self.tell(own, &Validity::NoService, &Verdict::Refused("no Service can have this name".into())).await?;
        }
        let full = Verdict::Refused(format!("a cluster exports at most {MAX_EXPORTS} Services, the oldest first"));
        for own in surplus {
            self.tell(own, &Validity::Unknown, &full).await?;
        }
        Ok(())
    }

    /// `last` is the question's status so far. Until the exports are listed, what it says of this one stands.
    pub(super) fn offer(&self, last: &WorkStatus, (namespace, name): (&str, &str), service: &Value) -> Offer {
        let export = match self.own_exports.is_listed() {
            true => self.own_exports.get(namespace, name).map(|own| own.export.clone()),
            false => Offer::read(last).and_then(|last| last.export),
        };
        Offer { service: Found::of(service), export }
    }

    pub(super) async fn pass_on_verdict(
        &self,
        question: &Work,
        (namespace, name): (&str, &str),
        service: &Value,
    ) -> Result<(), ApiError> {
        let Some((own, verdict)) = self.own_exports.get(namespace, name).zip(mcs::verdict_in(question)) else {
            return Ok(());
        };
        self.tell(&own, &Found::of(service).validity(&own.export), &verdict).await
    }

    async fn tell(&self, own: &Own, validity: &Validity, verdict: &Verdict) -> Result<(), ApiError> {
        let mut conditions = own.conditions.clone();
        if !verdict.describe(validity, own.generation, &mut conditions) || !self.may_write_unasked() {
            return Ok(());
        }
        let path = object_path(&own.api_version, "serviceexports", &own.namespace, &own.name);
        let mut status = json!({
            "apiVersion": own.api_version, "kind": "ServiceExport",
            "metadata": own.preconditions, "status": {"conditions": conditions},
        });
        status.set(&["metadata", "name"], &*own.name);
        // Only an apply records its manager on an export with no fields, and so shows whose these conditions are.
        let path = format!("{path}/status?fieldManager={FIELD_MANAGER}");
        match self.member.patch(&path, APPLY_PATCH, &status).await {
            // The watch is about to bring what has changed, and with it another turn.
            Err(error) if error.is_conflict() || error.is_not_found() => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    fn takes_part(&self) -> bool {
        self.hub.cluster().is_some_and(|cluster| !mcs::is_skipped(cluster.annotation(mcs::SKIP).as_deref()))
    }

    /// For the writes that no Work carries, and so none suspends.
    fn may_write_unasked(&self) -> bool {
        self.hub.cluster().is_some_and(|cluster| cluster.annotation(RESTORED).is_none())
    }
}
