//! Writes the Works of the clusters that a binding lists. One that cannot be rendered stays at its last good state.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use flotilla_api::defaults::written;
use flotilla_api::karmada::binding::{RENDERED, ResourceBinding, STALLED, TEMPLATE_DIGEST};
use flotilla_api::karmada::dependencies::{self, DEPENDENCIES, Need};
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::policy::DriftPolicy;
use flotilla_api::karmada::work::{FLOOR, SHARE, Work};
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::well_known::{CLUSTERS, WORKS, execution_namespace};
use flotilla_api::{condition, json};
use flotilla_interpreter::node_ports;
use flotilla_plan::bind::claim;
use flotilla_plan::moves::Memo;
use futures::future::join_all;
use serde_json::Value;
use tokio::time::sleep;

use super::manifest::Source;
use super::rollout::Sources;
use super::stop::{HoldReason, Stop};
use super::{Gist, Renderer, holds, order};
use crate::overrides::Near;
use crate::{Context, karmada_agent, links, works};

const RETRY_INTERPRETER: Duration = Duration::from_secs(10);
const LOOK_UP: Duration = Duration::from_millis(250);
/// How much of a template is rendered at once, for all its clusters together.
const BYTES_AT_ONCE: usize = 2 << 20;

impl Renderer {
    /// Returns false if a Work is held at its last good state. Whatever ends that brings us back. With `bars_growth`, it
    /// finds out as much, but starts no copy and lets none grow.
    pub(super) async fn place_all(
        &self,
        (object, binding): (&Arc<Object>, &ResourceBinding),
        template: &Object,
        content: Value,
        bars_growth: bool,
    ) -> Result<bool, Stop> {
        let Context { registry, overrides, .. } = &*self.context;
        let near = || overrides.near(&binding.spec.resource.kind, template);
        let first = near();
        if let Some(pause) = first.pause() {
            self.queue.add_after(object.key.clone(), pause);
            return Ok(false);
        }
        // A long turn ends once what it renders has gone or changed.
        let state = || [&object.key, &template.key].map(|key| registry.cache().get(key).map(|it| it.is_deleting()));
        let (is_same, before) = (first.is_same(), [Some(object.is_deleting()), Some(template.is_deleting())]);
        let overtaken = async {
            sleep(LOOK_UP).await;
            while state() == before && is_same(&near()) {
                sleep(LOOK_UP).await;
            }
            self.queue.add(object.key.clone());
        };
        tokio::select! {
            biased;
            placed = self.place_with(first, (object, binding), template, content, bars_growth) => placed,
            () = overtaken => Ok(false),
        }
    }

    async fn place_with(
        &self,
        near: Near,
        (object, binding): (&Arc<Object>, &ResourceBinding),
        template: &Object,
        content: Value,
        bars_growth: bool,
    ) -> Result<bool, Stop> {
        let (registry, key, size) = (&self.context.registry, &object.key, json::size(&content) + near.weight());
        let checked = match claim::policy_of(binding).map(|policy| registry.cache().get(&policy)) {
            Some(Some(policy)) => self.holds.check_overrides(&self.context, &policy, key),
            // The policy has gone, perhaps with its overrides, and the binder has yet to say so.
            Some(None) if binding.metadata.annotations.contains_key(TEMPLATE_DIGEST) => return Ok(false),
            _ => Ok(()),
        };
        let needs = dependencies::recorded(binding.metadata.annotations.get(DEPENDENCIES));
        let current = Source { content, overrides: near, needs, revision: None };
        let staged = match checked {
            Ok(()) => self.stage((object, binding), template, current).await,
            Err(stop) => Err(stop),
        };
        let (object, outcomes) = match staged {
            Ok((object, sources)) => {
                let offer = node_ports::offer(template);
                let content = (&sources, offer.as_deref());
                let mut outcomes = Vec::new();
                for batch in Vec::from_iter(binding.spec.targets()).chunks((BYTES_AT_ONCE / size).max(1)) {
                    // Even if nothing has to be written, the other bindings get their turns in between.
                    if !outcomes.is_empty() {
                        tokio::task::yield_now().await;
                    }
                    let places = batch.iter().map(|cluster| self.place(key, binding, content, cluster, bars_growth));
                    outcomes.extend(join_all(places).await);
                }
                (object, outcomes)
            }
            Err(stop) => (object.clone(), vec![Err(stop)]),
        };
        let (mut held, mut other) = (Vec::new(), None);
        for stop in outcomes.into_iter().filter_map(Result::err) {
            match stop {
                Stop::Held(hold) => held.push(hold),
                stop => other = other.or(Some(stop)),
            }
        }
        // What was not rendered this time may still be held.
        if let Some(stop) = other.take_if(|_| held.is_empty()) {
            return Err(stop);
        }
        holds::report(registry, (&object, binding), template, held.first()).await?;
        // A webhook may come back by itself.
        if held.iter().any(|hold| hold.reason == HoldReason::InterpreterFailed) {
            self.queue.add_after(key.clone(), RETRY_INTERPRETER);
        }
        other.map_or(Ok(held.is_empty()), Err)
    }

    /// Which of the dependencies that `work` waits for cannot get its own Work, if any. `binding` is woken when that changes.
    fn why_stuck(&self, work: &ObjectKey, needs: &[Need], binding: &ObjectKey) -> Option<String> {
        let cache = self.context.registry.cache();
        let mut missing =
            needs.iter().filter(|need| cache.get(&WORKS.key(&work.namespace, &need.identity().work_name())).is_none());
        missing.find_map(|need| {
            let own = links::binding(cache, need.identity()).map_or_else(|free| free, |own| own.key.clone());
            self.watches.watch(&own, binding);
            let conditions = cache.get(&own)?.status::<Gist>().ok()?.conditions;
            let hold = condition::find(&conditions, RENDERED).or(condition::find(&conditions, STALLED))?;
            Some(format!("it waits for {} {}: {}", need.kind, need.name, hold.message))
        })
    }

    async fn place(
        &self,
        key: &ObjectKey,
        binding: &ResourceBinding,
        (sources, offer): (&Sources, Option<&str>),
        cluster: &str,
        bars_growth: bool,
    ) -> Result<(), Stop> {
        let Context { registry, clusters, .. } = &*self.context;
        let work = WORKS.key(&execution_namespace(cluster), &Identity::of(&binding.spec.resource).work_name());
        let old = registry.cache().get(&work);
        let member_key = CLUSTERS.key("", cluster);
        let member = clusters.get(&member_key).filter(|member| member.metadata.deletion_timestamp.is_none());
        let is_another = |owner: &ObjectKey| owner != key && registry.cache().get(owner).is_some();
        if let Some(other) = old.as_deref().and_then(links::binding_of).filter(is_another) {
            return Err(Stop::Waiting(format!("{work} belongs to {other}")));
        }
        // A Work on its way out must finish first. Its end brings us back.
        let Some(member) = member.filter(|_| old.as_ref().is_none_or(|old| !old.is_deleting())) else { return Ok(()) };
        // There may be no Work yet that leads from the cluster back to this binding.
        let await_another_member = || {
            let now = registry.cache().get(&member_key);
            let judged = now.filter(|now| now.revision.to_string() == member.metadata.resource_version);
            if !self.holds.wait_for(registry.cache(), &member_key, judged.as_ref(), key) {
                self.queue.add(key.clone());
            }
        };
        let tenancy = self.context.tenants.now();
        if let Some(bar) = tenancy.of_template(&key.namespace, &binding.spec.resource).bar(&member) {
            // The scheduler moves what it can. What a copy that is still there uses goes on being updated.
            let is_own = binding.spec.clusters.iter().any(|target| target.name == cluster);
            let is_moving = flotilla_scheduler::why_skipped(binding).is_none() && !binding.is_unschedulable();
            if is_own && is_moving {
                return Ok(());
            } else if is_own || old.is_none() {
                await_another_member();
                return Err(Stop::held(HoldReason::NotAllowed, format!("cluster {cluster} {bar}")));
            }
        }
        let source = sources.of(cluster);
        let Some(source) = source.filter(|source| self.order.may_arrive(&self.context, &work, &source.needs, key))
        else {
            if let Some(why) = source.and_then(|source| self.why_stuck(&work, &source.needs, key)) {
                return Err(Stop::held(HoldReason::DependencyHeld, why).in_cluster(cluster));
            }
            return match (&old, source) {
                // The copy that is there goes on running, so a member that is away holds up no other.
                (Some(old), _) => Ok(self.keep_terms(&binding.spec, cluster, old).await?),
                (None, Some(_)) => Err(Stop::Waiting(format!("the dependencies of {work} have not arrived yet"))),
                (None, None) => {
                    let why = format!("cluster {cluster}: its revision cannot be rendered, so it waits for its stage");
                    Err(Stop::held(HoldReason::RevisionUnavailable, why))
                }
            };
        };
        let mark = |key| old.as_ref()?.annotation(key)?.parse::<i32>().ok();
        let (mut binding, mut floor) = (Cow::Borrowed(binding), Memo::of(binding).floors.get(cluster).copied());
        if bars_growth && old.is_some() {
            let target = binding.to_mut().spec.clusters.iter_mut().find(|target| target.name == cluster);
            target.zip(mark(SHARE)).into_iter().for_each(|(it, share)| it.replicas = it.replicas.min(share));
            floor = mark(FLOOR);
        }
        let binding = &*binding;
        let rendered =
            if binding.spec.drift_policy != DriftPolicy::Mend && karmada_agent::serves(registry.cache(), &work) {
                let why =
                    "karmada-agent mends all drift, whatever driftPolicy says: run `flotilla agent` there, or use Mend";
                Err(Stop::held(HoldReason::DriftPolicyUnsupported, why))
            } else {
                sources.render(&self.context, (key, binding), source, &member).await
            };
        let mut wanted = rendered.map_err(|stop| {
            await_another_member();
            stop.in_cluster(cluster)
        })?;
        if bars_growth && old.is_none() {
            return Ok(());
        }
        wanted.annotations.insert(node_ports::OFFERED.into(), offer.map(String::from));
        let template = &binding.spec.resource;
        if let Some(resource) =
            registry.catalog().by_kind(&template.api_version, &template.kind).filter(|it| it.custom.is_some())
        {
            let before: Work = old.as_ref().and_then(|old| old.parse_without_status().ok()).unwrap_or_default();
            let rules = Vec::from_iter(source.overrides.policies().into_iter().flat_map(|policy| policy.spec.rules()));
            let overridden =
                rules.iter().flat_map(|rule| &rule.overriders.plaintext).map(|one| one.path.as_str()).collect();
            let kept = written::Kept { template: &source.content, sent: before.manifest(), overridden };
            written::leave_to_definition(resource, &kept, &mut wanted.manifest);
        }
        let count = written::has_count(&sources.current.content).then_some(binding.spec.replicas);
        self.autoscalers.mark(registry.cache(), &work, count, floor, &mut wanted);
        sources.stamp(cluster, &mut wanted, old.as_deref());
        wanted.annotations.extend(order::annotations(
            &self.context,
            binding,
            &source.needs,
            old.as_deref(),
            &wanted.manifest,
        ));
        let is_overridden = !source.overrides.policies().is_empty();
        let charged = self.surcharge((key, binding), old.as_deref(), &mut wanted, is_overridden).await;
        let _quota_turn = charged.map_err(|stop| stop.in_cluster(cluster))?;
        works::write(&self.context, &work, old.as_ref(), wanted).await.map_err(|error| match error.code {
            413 => Stop::held(HoldReason::TooLarge, error).in_cluster(cluster),
            _ => error.into(),
        })
    }
}
