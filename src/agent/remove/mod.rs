//! Deals with the copies of a Work that is being deleted. This is the only place that deletes from a member.

mod claims;
mod containers;

use std::sync::Arc;
use std::time::Duration;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::removal::{Standing, Unjoin};
use flotilla_api::karmada::work::Work;
use flotilla_api::mcs;
use flotilla_api::object::Object;
use flotilla_client::{JSON, MERGE_PATCH};
use flotilla_plan::fate::{self, Otherwise, Step};
use http::Method;
use serde_json::{Value, json};

use self::containers::Contents;
use super::copies::Address;
use super::mark::{self, KEEP};
use super::stop::Stop;
use super::{Agent, Hub};

/// How often to look whether what is waited for has gone.
const RECHECK: Duration = Duration::from_millis(250);
/// Each look at a container lists every kind.
const RECHECK_DOUBT: Duration = Duration::from_secs(2);

enum Progress {
    Done,
    Waiting(Duration),
}

impl<H: Hub> Agent<H> {
    pub(super) async fn withdraw(&self, object: &Arc<Object>, work: &Work) -> Result<(), Stop> {
        for manifest in work.spec.workload.manifests.iter().filter(|manifest| !manifest.name().is_empty()) {
            let (api_version, kind) = (manifest.text(&["apiVersion"]), manifest.text(&["kind"]));
            if self.apis.read().find(api_version, kind).is_none() {
                self.discover().await?;
            }
            // A member that serves no such kind holds no such object.
            let Some(api) = self.apis.read().find_any(api_version, kind)? else { continue };
            let address = Address::new(api, manifest);
            if let Some(live) = self.look_up(&address).await?
                && let Progress::Waiting(pause) = self.withdraw_copy(object, work, &address, live).await?
            {
                self.queue.add_after(object.key.name.clone(), pause);
                return Ok(());
            }
            self.copies.forget(&address, &object.key.name);
        }
        self.endings.forget(object);
        Ok(self.hub.release_work(object).await?)
    }

    async fn withdraw_copy(
        &self,
        object: &Object,
        work: &Work,
        address: &Address,
        live: Value,
    ) -> Result<Progress, Stop> {
        let Some(mark) = self.mark_on(&live, object) else { return Ok(Progress::Done) };
        if mark.revision > object.revision {
            return Err(Stop::Behind);
        }
        // With no Cluster there is no telling what was wished.
        let cluster = self.hub.cluster().and_then(|cluster| cluster.parse_without_status().ok());
        let unjoin = cluster.map_or(Some(Unjoin::Abandon), |cluster| Standing::of(&cluster).unjoin);
        let is_shared = live.annotation(KEEP).is_some() || mcs::is_definition(&live);
        let step = match fate::decide(work, Identity::of_manifest(&live), unjoin, is_shared) {
            Step::DeleteIfEmpty { otherwise } => match (self.contents(object, &live).await?, otherwise) {
                (Contents::Leaving, _) => return Ok(Progress::Waiting(RECHECK)),
                (Contents::InDoubt, _) => return Ok(Progress::Waiting(RECHECK_DOUBT)),
                (Contents::Nothing, _) => Step::DeleteIfEmpty { otherwise },
                (Contents::Something, Otherwise::Leave) => Step::Leave,
                (Contents::Something, Otherwise::Release) => Step::Release,
            },
            step => step,
        };
        // An unjoin lets go of those too.
        if step == Step::Release && unjoin.is_none() {
            self.protect_containers(address).await?;
        }
        Ok(match self.take(step, object, address, live).await {
            Err(error) => self.ensure_gone(address, error).await.map(|()| Progress::Done)?,
            Ok(progress) => progress,
        })
    }

    async fn take(&self, step: Step, work: &Object, address: &Address, live: Value) -> Result<Progress, ApiError> {
        let (path, is_deleting) = (address.path(), !live["metadata"]["deletionTimestamp"].is_null());
        match step {
            Step::Leave => {}
            Step::Release => {
                self.reclaim(work, address, &live).await?;
                self.member.patch(&path, MERGE_PATCH, &mark::removal(&live)).await?;
            }
            Step::DeleteIfEmpty { .. } => drop(self.member.delete(&path, mark::preconditions(&live)).await?),
            Step::Delete { awaits, spares_claims } => {
                if !is_deleting {
                    let live = self.leave_claims(work, (address, live), spares_claims).await?;
                    // In the foreground, an object outlasts its pods. A later turn finds it gone.
                    let policy = if awaits { "Foreground" } else { "Background" };
                    let options = json!({"propagationPolicy": policy, "preconditions": mark::preconditions(&live)});
                    self.member.call(Method::DELETE, &path, JSON, Some(&options)).await?;
                }
                if awaits {
                    return Ok(Progress::Waiting(RECHECK));
                }
            }
        }
        Ok(Progress::Done)
    }

    async fn look_up(&self, address: &Address) -> Result<Option<Value>, ApiError> {
        match self.member.get(&address.path()).await {
            Err(error) => self.ensure_gone(address, error).await.map(|()| None),
            Ok(live) => Ok(Some(live)),
        }
    }

    /// A 404 may also come from a gateway, or mean that the member has stopped serving this version of the kind.
    async fn ensure_gone(&self, address: &Address, error: ApiError) -> Result<(), ApiError> {
        if error.is_not_found() && error.details["name"] != address.name {
            self.discover().await?;
            // It may be about a claim or a namespace that was looked at on the way.
            if !error.details["name"].is_null() {
                return Err(error);
            }
        }
        let is_served = self.apis.read().find(&address.api.api_version, &address.api.kind).is_some();
        if is_absent(&error) && is_served { Ok(()) } else { Err(error) }
    }
}

/// Whether an API server itself says that there is no such object.
fn is_absent(error: &ApiError) -> bool {
    error.is_not_found() && error.reason == "NotFound"
}
