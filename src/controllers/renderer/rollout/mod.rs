//! Staged rollouts: decides which revision of a template each of a binding's clusters is rendered from.
//!
//! A turn stores a new revision, then the plan in the binding's status, and only then any Work. So a crash after any
//! write loses nothing, and a pause that is stored first wins.

pub mod revisions;
mod setting;
mod sites;
mod traffic;
pub mod undo;
mod windows;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flotilla_api::json::Json;
use flotilla_api::karmada::binding::{ResourceBinding, TEMPLATE_DIGEST};
use flotilla_api::karmada::cluster::{Cluster, READY};
use flotilla_api::karmada::dependencies::ROLLOUT_DEPENDENCIES;
use flotilla_api::karmada::rollout::{Phase, Rollout, RolloutStatus, State, UNRECORDED};
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::well_known::{CLUSTERS, TEMPLATE_GENERATION};
use flotilla_api::{condition, digest};
use flotilla_plan::rollout::{Facts, Plan};
use flotilla_store::Change;
use jiff::Timestamp;
use serde_json::json;

use self::revisions::Revisions;
use self::setting::{Revision, Setting};
use self::sites::Survey;
use super::Renderer;
use super::manifest::{self, Source};
use super::stop::{HoldReason, Stop};
use crate::events::{self, Severity};
use crate::works::Wanted;
use crate::{Context, front_door};

/// On a Work: the number of the revision that it carries.
const REVISION: &str = "flotilla.io/revision";

/// What each cluster is rendered from.
pub struct Sources {
    pub current: Source,
    /// That of the current revision, if there are stages.
    setting: Option<Setting>,
    earlier: BTreeMap<i64, Revision>,
    /// The clusters that are on an earlier revision.
    held: BTreeMap<String, i64>,
}

/// Which revision the hub's objects are now.
struct Present {
    number: i64,
    /// Whether it is new, and comes of an edit of the template or of an override.
    is_edit: bool,
}

impl Renderer {
    /// Returns the binding as it is stored afterwards.
    pub(super) async fn stage(
        &self,
        (object, binding): (&Arc<Object>, &ResourceBinding),
        template: &Object,
        current: Source,
    ) -> Result<(Arc<Object>, Sources), Stop> {
        let registry = &self.context.registry;
        // Boxed, so that the turns of the bindings that have no stages stay small.
        if let Some(terms) = &binding.spec.rollout {
            return Box::pin(self.advance((object, binding), terms, template, current)).await;
        }
        let mut object = object.clone();
        if binding.status.rollout.is_some() {
            Revisions::of(registry, &object.key).keep_only(&[]).await?;
            let forget = |new: &mut serde_json::Value| {
                new.unset(&["status", "rollout"]);
                new.unset(&["metadata", "annotations", ROLLOUT_DEPENDENCIES]);
                new.unset(&["metadata", "labels", front_door::ASKS]);
            };
            object = registry.edit(&object, forget).await?;
        }
        Ok((object, Sources { current, setting: None, earlier: BTreeMap::new(), held: BTreeMap::new() }))
    }

    async fn advance(
        &self,
        (object, binding): (&Arc<Object>, &ResourceBinding),
        terms: &Rollout,
        template: &Object,
        mut current: Source,
    ) -> Result<(Arc<Object>, Sources), Stop> {
        let (registry, key) = (&self.context.registry, &object.key);
        let (revisions, old) = (Revisions::of(registry, key), binding.status.rollout.clone().unwrap_or_default());
        current.overrides = current.overrides.relevant_to(&current.content);
        let overrides_digest = flotilla_plan::overrides::digest(current.overrides.policies(), &current.content);
        let (Present { number: revision, is_edit }, current) =
            self.present(&revisions, binding, old.revision, current).await?;
        let mut earlier = BTreeMap::new();
        for number in in_use(&old).into_iter().chain([old.previous_revision]).filter(|number| *number != revision) {
            let Some(mut stored) = revisions.read(number) else { continue };
            // A script that fails on an old template must not stop the new one.
            if stored.take_stock(&self.context, binding).await.is_err() {
                stored.setting.is_reinterpreted = true;
            }
            revisions.record(number, &stored.setting).await?;
            earlier.insert(number, stored);
        }

        let stable = earlier.get(&old.stable_revision).filter(|stable| !stable.setting.is_reinterpreted);
        let survey = Survey { renderer: self, key, binding, terms, status: &old, current: &current, stable };
        let (mut sites, now) = (survey.sites().await, Timestamp::now());
        survey.read_clocks(&mut sites, now);
        survey.read_traffic(&mut sites);
        let undo_obstacle = survey.undo_obstacle();
        let undo_obstacle = undo_obstacle.as_deref();
        let (exposed, leading_since) = (survey.exposed(&sites).await, self.context.leading_since);
        let facts =
            Facts { terms, revision, is_edit, sites: &sites, exposed: &exposed, undo_obstacle, now, leading_since };
        let Plan { mut status, wake } = flotilla_plan::rollout::plan(old.clone(), &facts);
        status.template_digest = binding.metadata.annotations.get(TEMPLATE_DIGEST).cloned().unwrap_or_default();
        status.overrides_digest = overrides_digest;
        if let Some(wake) = wake {
            self.queue.add_after(key.clone(), wake.duration_since(now).unsigned_abs());
        }

        let mut kept = in_use(&status);
        earlier.retain(|number, _| kept.contains(number));
        let mut needs = current.source.needs.clone();
        for need in earlier.values().flat_map(|earlier| &earlier.source.needs) {
            if !needs.contains(need) {
                needs.push(need.clone());
            }
        }
        let record = |new: &mut serde_json::Value| {
            new.set(&["status", "rollout"], json!(status));
            let needs = (!needs.is_empty()).then(|| json!(needs).to_string());
            new.set(&["metadata", "annotations", ROLLOUT_DEPENDENCIES], needs);
            let asks = !terms.questions(&key.namespace, &status).is_empty();
            new.set(&["metadata", "labels", front_door::ASKS], asks.then_some("true"));
        };
        let object = registry.edit(object, record).await?;
        kept.insert(status.previous_revision);
        revisions.keep_only(&Vec::from_iter(kept)).await?;
        if let Some((severity, reason)) = news(&old, &status) {
            events::record(registry, template, severity, reason, &status.message).await;
        }
        // With no stable revision, a cluster that has nothing to lose takes the first one.
        let held = status.clusters.into_iter().filter(|cluster| {
            cluster.revision != revision && (cluster.revision, cluster.state) != (UNRECORDED, State::Unchanged)
        });
        let held = held.map(|one| (one.name, one.revision)).collect();
        Ok((object, Sources { current: current.source, setting: Some(current.setting), earlier, held }))
    }

    /// The revision that `source` is: the `last` one, or else the next, which it stores. Scaling makes no new one: it
    /// reaches each cluster at once, whatever that runs.
    async fn present(
        &self,
        revisions: &Revisions<'_>,
        binding: &ResourceBinding,
        last: i64,
        mut source: Source,
    ) -> Result<(Present, Revision), Stop> {
        let context = &*self.context;
        let content = setting::sized(context, binding, &source.content, 1).await?;
        let identity = digest::of(&(&content, source.overrides.policies(), &source.needs));
        let mut is_edit = true;
        if let Some(stored) = revisions.read(last) {
            if revisions.has_identity(last, &identity) {
                let mut same = Revision { source: Source { revision: Some(last), ..source }, setting: stored.setting };
                same.take_stock(context, binding).await?;
                if !same.setting.is_reinterpreted && !same.is_outdated_by_a_cluster(context, binding).await {
                    revisions.record(last, &same.setting).await?;
                    return Ok((Present { number: last, is_edit: false }, same));
                }
                source = same.source;
            }
            let former = setting::sized(context, binding, &stored.source.content, 1).await.ok();
            let overrides = stored.source.overrides.relevant_to(&stored.source.content);
            is_edit = former != Some(content) || overrides.policies() != source.overrides.policies();
        }
        let number = last.saturating_add(1);
        let mut new = Revision { source: Source { revision: Some(number), ..source }, setting: Setting::default() };
        new.take_stock(context, binding).await?;
        revisions.write(number, &identity, &new).await.map_err(|error| match error.code {
            413 => Stop::held(
                HoldReason::RevisionUnavailable,
                "the template and its overrides are too large to keep together",
            ),
            _ => error.into(),
        })?;
        Ok((Present { number, is_edit }, new))
    }

    /// Wakes the rollouts that have read an object. Of a Cluster's status they read only whether it is ready.
    pub(super) fn notice_watched(&self, change: &Change) {
        let is_ready = |cluster: &Option<Arc<Object>>| {
            let cluster = cluster.as_ref().and_then(|cluster| cluster.parse::<Cluster>().ok());
            cluster.is_some_and(|cluster| condition::holds(&cluster.status.conditions, READY))
        };
        let is_routine = || {
            change.key().collection == CLUSTERS
                && change.is_only_status()
                && is_ready(&change.old) == is_ready(&change.new)
        };
        let doors = front_door::is_lease(change.key()).then(front_door::key);
        let key = doors.as_ref().unwrap_or(change.key());
        if self.watches.is_watched(key) && !is_routine() {
            self.watches.released_by(key).into_iter().for_each(|binding| self.queue.add(binding));
        }
    }
}

impl Sources {
    /// `None` if the cluster is held at a revision of which there is no record, or that cannot be rendered any more.
    pub fn of(&self, cluster: &str) -> Option<&Source> {
        let Some(number) = self.held.get(cluster) else { return Some(&self.current) };
        self.earlier.get(number).filter(|held| !held.setting.is_reinterpreted).map(|held| &held.source)
    }

    /// Renders a cluster's `source` as its revision was recorded. The cluster or the interpreter may have changed even
    /// since the plan was made.
    pub async fn render(
        &self,
        context: &Context,
        (key, binding): (&ObjectKey, &ResourceBinding),
        source: &Source,
        member: &Cluster,
    ) -> Result<Wanted, Stop> {
        let earlier = source.revision.and_then(|number| self.earlier.get(&number));
        let Some(setting) = earlier.map(|earlier| &earlier.setting).or(self.setting.as_ref()) else {
            return manifest::render(&context.interpreter, (key, binding), source, member).await;
        };
        let former = setting.former(member);
        let wanted =
            manifest::render(&context.interpreter, (key, binding), source, former.as_ref().unwrap_or(member)).await?;
        match setting.is_interpreted_as_recorded(context, binding, &source.content).await? {
            true => Ok(wanted),
            false => Err(Stop::Waiting("the interpreter of its kind has just changed".into())),
        }
    }

    /// Says on a cluster's Work which revision it carries.
    pub fn stamp(&self, cluster: &str, wanted: &mut Wanted, old: Option<&Object>) {
        let number = self.held.get(cluster).copied().or(self.current.revision).map(|number| number.to_string());
        // Scaling may have raised the generation since the revision was stored. A held copy must not change for that.
        let stays =
            |old: &&Object| self.held.contains_key(cluster) && old.annotations().get(REVISION) == number.as_ref();
        if let Some(old) = old.filter(stays).map(Object::value) {
            let generation = old["spec"]["workload"]["manifests"][0].annotation(TEMPLATE_GENERATION);
            wanted.manifest.set(&["metadata", "annotations", TEMPLATE_GENERATION], generation);
        }
        wanted.annotations.insert(REVISION.into(), number);
    }
}

/// The revisions that a cluster runs, or may be given at any moment.
fn in_use(status: &RolloutStatus) -> BTreeSet<i64> {
    status.clusters.iter().map(|cluster| cluster.revision).chain([status.revision, status.stable_revision]).collect()
}

/// The event for a phase that needs someone, or that ends a rollout which took more than a turn.
fn news(old: &RolloutStatus, new: &RolloutStatus) -> Option<(Severity, &'static str)> {
    match new.phase {
        _ if (old.phase, old.revision, &old.stage) == (new.phase, new.revision, &new.stage) => None,
        Phase::Failed => Some((Severity::Warning, "RolloutFailed")),
        Phase::Undone if !new.failure.is_empty() => Some((Severity::Warning, "RolloutUndone")),
        Phase::AwaitingApproval => Some((Severity::Normal, "RolloutAwaitsApproval")),
        Phase::Complete if old.revision == new.revision => Some((Severity::Normal, "RolloutComplete")),
        _ => None,
    }
}
