//! When a Work's new status is taken to its binding and its template.
//!
//! A binding's copies mostly report together, and all but the last say little. So while another is awaited, reports
//! gather for a moment. A failure, the last to be applied and the last to be healthy go at once, as does the first in a while.

use std::sync::Arc;
use std::time::Duration;

use flotilla_api::condition::{self, Condition};
use flotilla_api::error::ApiError;
use flotilla_api::karmada::work::{APPLIED, Health, WorkStatus, is_applied};
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_queue::{Lull, Queue};
use flotilla_store::Change;
use serde::Deserialize;
use serde_json::json;

use crate::{Context, links};

const LULL: Duration = Duration::from_millis(300);

/// By binding, with the namespace of a Work that is awaited. Until that reports, no other can be the last.
pub struct Gathering(Lull<ObjectKey, Option<Arc<str>>>);

/// How far a copy has come.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    Sent,
    Applied,
    Healthy,
    /// Nothing is to be waited for.
    Refused,
}

impl Default for Gathering {
    fn default() -> Self {
        Self(Lull::new(LULL))
    }
}

impl Gathering {
    pub(super) async fn run(&self, queue: &Queue<ObjectKey>) {
        self.0.run(|binding| queue.add(binding)).await;
    }

    /// Whether a change to a Work of `binding` can wait.
    pub(super) fn holds(&self, works: &links::Works, binding: &ObjectKey, change: &Change) -> bool {
        let Some((old, new)) = change.old.as_ref().zip(change.new.as_ref()).filter(|_| change.is_only_status()) else {
            return false;
        };
        let now = Progress::of(new);
        let awaits_another = |awaited: &mut Option<_>| awaited.as_ref().is_some_and(|it| *it != new.key.namespace);
        if now != Progress::Refused && self.0.holds(binding, awaits_another) {
            return true;
        }
        let all = works.named(&new.key.name).into_values().filter(|work| !work.is_deleting());
        let (least, slowest) =
            all.map(|work| (Progress::of(&work), work.key.namespace.clone())).rev().min_by_key(|it| it.0).unzip();
        let is_first_in_a_while = !self.0.is_on(binding);
        let can_wait = match least {
            _ if now == Progress::Refused => false,
            Some(Progress::Sent) => true,
            Some(Progress::Applied) => !is_first_in_a_while && Progress::of(old) != Progress::Sent,
            _ => false,
        };
        self.0.begin(binding);
        self.0.holds(binding, |awaited| {
            *awaited = slowest.filter(|_| least < Some(Progress::Healthy));
            can_wait
        })
    }
}

impl Progress {
    fn of(work: &Object) -> Self {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Gist {
            conditions: Vec<Condition>,
            manifest_statuses: Vec<Copy>,
        }
        #[derive(Deserialize)]
        struct Copy {
            health: Option<Health>,
        }
        let Gist { conditions, manifest_statuses } = work.status().unwrap_or_default();
        if condition::find(&conditions, APPLIED).is_some_and(|applied| !applied.holds()) {
            Self::Refused
        } else if !is_applied(&conditions, work.meta.generation) {
            Self::Sent
        } else if manifest_statuses.iter().all(|copy| copy.health == Some(Health::Healthy)) {
            Self::Healthy
        } else {
            Self::Applied
        }
    }
}

/// Stores a Work's status. If the hub is quiet, its binding's and its template's share that commit.
pub async fn report(context: &Context, work: &Arc<Object>, status: WorkStatus) -> Result<(), ApiError> {
    let (registry, mut status) = (&context.registry, json!(status));
    let is_quiet = |binding: &ObjectKey| !context.gathering.0.is_on(binding);
    if !registry.has_a_stream_of_statuses()
        && Progress::of(work) != Progress::Sent
        && let Some(binding) = links::binding_of(work).filter(is_quiet)
        && let Some(draft) = registry.draft_status(work, &mut status)?.filter(|new| !new.has_the_content_of(work))
        // The loop has a turn afterwards, which sees to whatever fails here.
        && let Some(_turn) = context.pipeline.status.borrow(&binding)
    {
        let gather = Box::pin(super::gather(context, binding, Some(draft.clone().into())));
        // A script or a webhook must not hold up the agent.
        let promptly = tokio::time::timeout(Duration::ZERO, gather);
        return registry.save_ahead_of(draft, promptly).await.map(drop);
    }
    registry.set_status(work, status).await.map(drop)
}
