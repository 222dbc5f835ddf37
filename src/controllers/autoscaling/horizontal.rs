//! FederatedHPA: in each period, reads the fleet's metrics and sets its template's count.

use std::collections::HashMap;
use std::sync::Arc;

use flotilla_api::condition::Condition;
use flotilla_api::error::ApiError;
use flotilla_api::karmada::autoscaling::{FEDERATED_HPAS, FederatedHpa, FederatedHpaStatus};
use flotilla_api::karmada::binding::ResourceBinding;
use flotilla_api::karmada::placement::Strategy;
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::selector::Labels;
use flotilla_api::time;
use flotilla_api::well_known::RETAIN_REPLICAS;
use flotilla_members::Members;
use flotilla_plan::autoscale::{self, Advice, History, Scene};
use flotilla_queue::Queue;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::aims::{Aims, HPAS};
use super::status::{self, ABLE, ACTIVE, DISABLED};
use super::survey::{self, Survey};
use super::target::{self, Target};
use crate::events::{self, Severity};
use crate::{Context, WORKERS, trouble};

struct Horizontal {
    context: Arc<Context>,
    members: Members,
    queue: Queue<ObjectKey>,
    aims: Aims,
    /// With the UID of the template that each is about.
    histories: Mutex<HashMap<ObjectKey, (Box<str>, History)>>,
}

pub async fn run(context: Arc<Context>, members: Members) {
    let (queue, aims) = (Queue::new("federated-hpa"), Aims::default());
    let (adding, noticing) = (queue.clone(), aims.clone());
    let _observer = context.registry.cache().observe_from(&[HPAS, FEDERATED_HPAS], move |change| {
        noticing.notice(change);
        if change.key().collection == FEDERATED_HPAS && !change.is_only_status() {
            adding.add(change.key().clone());
        }
    });
    let this = Horizontal { context, members, queue, aims, histories: Mutex::default() };
    trouble::run(&this.context.registry, &this.queue, WORKERS, |key| this.turn(key)).await;
}

impl Horizontal {
    async fn turn(&self, key: ObjectKey) -> Result<(), ApiError> {
        let Some(object) = self.context.registry.cache().get(&key).filter(|object| !object.is_deleting()) else {
            self.histories.lock().remove(&key);
            return Ok(());
        };
        let outcome = self.scale(key.clone(), object).await;
        // From the end, so that this turn's change is a whole period old in the next, and no policy counts it twice.
        self.queue.add_after(key, self.context.config.autoscaling.period);
        outcome
    }

    async fn scale(&self, key: ObjectKey, object: Arc<Object>) -> Result<(), ApiError> {
        let registry = &self.context.registry;
        let autoscaler: FederatedHpa = object.parse().map_err(ApiError::internal)?;
        let mut new = FederatedHpaStatus {
            observed_generation: object.meta.generation,
            last_scale_time: autoscaler.status.last_scale_time.clone(),
            ..FederatedHpaStatus::default()
        };
        match self.subject(&key, &autoscaler) {
            Ok((target, binding)) => {
                let survey = survey::take(&self.context, &self.members, &autoscaler, (&target, &binding)).await;
                // Members can take seconds to answer, and a template's status changes all the while.
                let is_same = |now: &Target| now.count == target.count && now.object.meta.uid == target.object.meta.uid;
                let is_as_read = registry.cache().get(&key).is_some_and(|now| now.revision == object.revision);
                let target = Target::at(registry, &target.object.key).ok().filter(|now| is_as_read && is_same(now));
                let target = target.ok_or_else(|| ApiError::conflict(&key, "it changed while members were asked"))?;
                self.steer(&object, &autoscaler, &target, survey, &mut new).await?;
            }
            Err(obstacle) => {
                self.histories.lock().remove(&key);
                new.conditions.push(*obstacle);
            }
        }
        status::write(registry, &object, &autoscaler.status, new).await
    }

    /// What it scales, or the condition that says why it does not.
    fn subject(&self, key: &ObjectKey, autoscaler: &FederatedHpa) -> Result<(Target, ResourceBinding), Box<Condition>> {
        let registry = &self.context.registry;
        let not = |kind, reason, message: String| Box::new(Condition::new(kind, false, reason, message));
        let target = Target::named(registry, &key.namespace, &autoscaler.spec.scale_target_ref)
            .map_err(|why| not(ABLE, "FailedGetScale", why))?;
        if target.count == 0 {
            return Err(not(ACTIVE, DISABLED, format!("{target} has no replicas: scale it up to resume")));
        }
        let federated = self.aims.federated(target.identity()).into_iter().find(|other| other != key);
        if let Some(rival) = federated.or_else(|| self.aims.travelling(registry.cache(), target.identity())) {
            return Err(not(ACTIVE, "AmbiguousSelector", format!("{rival} scales {target} too: delete one of them")));
        }
        if target.object.meta.labels.value_of(RETAIN_REPLICAS) == Some("true") {
            let why = format!("the members own the count of {target}: remove its label {RETAIN_REPLICAS}");
            return Err(not(ACTIVE, "AmbiguousSelector", why));
        }
        // A divided workload that has no room must still be brought within its bounds.
        let is_placed =
            |it: &ResourceBinding| !it.spec.clusters.is_empty() || target::strategy(it) != Strategy::Duplicated;
        let binding = target.binding(registry).filter(is_placed);
        let unplaced = || not(ABLE, "FailedGetBindings", format!("{target} is in no cluster: see to its policy"));
        let binding = binding.ok_or_else(unplaced)?;
        Ok((target, binding))
    }

    async fn steer(
        &self,
        object: &Object,
        FederatedHpa { spec, .. }: &FederatedHpa,
        target: &Target,
        Survey { spread, readings, mut gaps }: Survey,
        new: &mut FederatedHpaStatus,
    ) -> Result<(), ApiError> {
        let (registry, count, now) = (&self.context.registry, target.count, Timestamp::now());
        let scene = Scene { count, spread, behavior: spec.behavior.as_ref(), now };
        let (mut highest, mut failure) = (None, None);
        for (metric, reading) in spec.metrics.iter().zip(readings) {
            let proposal = reading.and_then(|reading| {
                let source = metric.source().cloned().unwrap_or_default();
                autoscale::propose(&source, &reading, scene).map_err(|why| why.to_string())
            });
            match &proposal {
                Ok(proposal) => highest = highest.max(Some((proposal.count, status::name(metric)))),
                Err(why) => {
                    let why = format!("{}: {why}", status::name(metric));
                    failure.get_or_insert(Condition::new(
                        ACTIVE,
                        false,
                        &format!("FailedGet{:?}Metric", metric.kind),
                        &why,
                    ));
                    gaps.push(why);
                }
            }
            new.current_metrics.push(metric.showing(proposal.ok().map(|proposal| proposal.current)));
        }

        let (key, uid) = (&object.key, &target.object.meta.uid);
        let known = self.histories.lock().get(key).filter(|(about, _)| about == uid).map(|(_, it)| it.clone());
        let last_scaled = new.last_scale_time.as_deref().and_then(time::parse);
        let mut history = known.unwrap_or_else(|| History::new(count, last_scaled, now));
        let advice = Advice { count: highest.as_ref().map(|(count, _)| *count), is_complete: gaps.is_empty() };
        let decision = autoscale::decide(spec, count, spread.copies(), advice, &mut history, now);
        let written = if decision.count == count { Ok(()) } else { target.scale(registry, decision.count).await };
        if decision.count != count && written.is_ok() {
            history.note_change(count, decision.count, now);
            let cause = match &highest {
                Some((advised, metric)) if (*advised > count) == (decision.count > count) && *advised != count => {
                    metric
                }
                _ => "its bounds",
            };
            let message = format!("{target} goes from {count} to {} replicas, by {cause}", decision.count);
            events::record(registry, object, Severity::Normal, "SuccessfulRescale", &message).await;
        }
        new.last_scale_time = history.last_change().map(time::format).or(new.last_scale_time.take());
        self.histories.lock().insert(key.clone(), (uid.clone(), history));

        new.current_replicas = spread.pods(count);
        new.desired_replicas = spread.pods(decision.count);
        let valid =
            highest.map(|_| Condition::new(ACTIVE, true, "ValidMetricFound", "a count follows from its metrics"));
        new.conditions.extend(status::of_decision(decision));
        new.conditions.extend(valid.or(failure));
        new.conditions.push(status::of_gaps(&gaps));
        written
    }
}
