//! What a kind means: its replicas, dependencies, health and status, and which of its fields a member owns.
//!
//! For each question a user's script goes first, then a webhook, then what is built in, then the kind's CRD. A script
//! or webhook that fails is an error, never a reason to try the next: a guess could resize or strand a workload.

mod autoscaled;
mod built_in;
mod conditions;
mod generations;
mod hooks;
mod lua;
mod needs;
pub mod node_ports;
mod ownership;
mod question;
mod scalable;
mod sizing;
mod standard;
mod third_party;
mod webhook;

use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::extension::endpoint::Endpoint;
use flotilla_api::json::Json;
pub use flotilla_api::karmada::binding::Replicas;
use flotilla_api::karmada::binding::{AggregatedStatusItem, TargetCluster};
use flotilla_api::karmada::work::{Health, Vitals};
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::selector::LabelSelector;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::broadcast;

pub use self::autoscaled::{AUTOSCALED, LEFT_OVER, NO_COUNT, is_autoscaled};
pub use self::built_in::Obstacle;
pub use self::hooks::check_customization;
use self::hooks::{Hook, Hooks};
pub use self::question::Operation;
use self::question::{Answer, Question};
use self::scalable::Definition;
use self::third_party::Row;
use self::webhook::Transport;

/// The reason of the error that a failed script or webhook gives.
pub const FAILED: &str = "InterpreterFailed";
/// In the news of a change, stands for every kind.
pub const ANY_KIND: &str = "*";

type Result<T> = std::result::Result<T, ApiError>;

pub struct Interpreter {
    hooks: RwLock<Hooks>,
    transport: Option<Transport>,
    /// The kinds whose meaning has changed.
    changes: broadcast::Sender<String>,
}

/// One cluster's part of a workload.
#[derive(Clone, Copy, Debug)]
pub struct Share<'a> {
    pub cluster: &'a str,
    pub replicas: i32,
    /// Every cluster's part, this one's included.
    pub all: &'a [TargetCluster],
    /// Whether the parts add up to the whole, rather than each being all of it.
    pub divided: bool,
}

/// What a workload needs beside it: one object by name, or those that a selector matches.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Dependency {
    pub api_version: String,
    pub kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label_selector: Option<LabelSelector>,
}

/// One that can reach no webhook.
impl Default for Interpreter {
    fn default() -> Self {
        Self { hooks: RwLock::default(), transport: None, changes: broadcast::Sender::new(256) }
    }
}

impl Interpreter {
    /// `locate` says where a webhook's Service leads, or leaves its name to DNS.
    pub fn new(locate: impl Fn(&Endpoint) -> Option<String> + Send + Sync + 'static) -> Self {
        Self { transport: Some(Transport { client: Default::default(), locate: Box::new(locate) }), ..Self::default() }
    }

    /// Takes in the new state of a customization, a webhook configuration or a CRD. `None` means that it is gone.
    pub fn learn(&self, key: &ObjectKey, object: Option<&Object>) {
        let changed = self.hooks.write().learn(key, object);
        changed.into_iter().for_each(|kind| drop(self.changes.send(kind)));
    }

    /// Calls `revisit` with each kind whose meaning changes from now on, or with [`ANY_KIND`], until it is dropped.
    pub fn on_change<F: Fn(&str)>(&self, revisit: F) -> impl Future<Output = ()> + use<F> {
        let mut changes = self.changes.subscribe();
        async move {
            loop {
                match changes.recv().await {
                    Ok(kind) => revisit(&kind),
                    Err(broadcast::error::RecvError::Lagged(_)) => revisit(ANY_KIND),
                    Err(broadcast::error::RecvError::Closed) => return,
                }
            }
        }
    }

    /// Takes out the kind's fields that belong to the hub, or to the cluster that the template was exported from.
    pub fn strip(&self, template: &mut Value) {
        built_in::strip(template);
    }

    /// Puts into `desired` what the member owns in its live copy, which must still have its `managedFields`. A script
    /// adds to what is built in, and has the last word.
    pub async fn retain(&self, desired: &mut Value, live: &Value) -> Result<()> {
        let kind = self.definition(desired);
        let path = kind.as_ref().and_then(|kind| kind.replicas_path());
        built_in::retain(desired, live);
        if let Some(row) = Row::of(desired) {
            row.retain(desired, live);
        }
        autoscaled::retain(desired, live, path.as_deref().unwrap_or(&["spec", "replicas"]), jiff::Timestamp::now());
        let question = Question { observed_object: Some(live), ..Question::new(Operation::Retain, desired) };
        if let Some(answer) = self.ask(question).await? {
            *desired = answer.object;
        }
        Ok(())
    }

    /// If this holds for a manifest and for its live copy, [`Self::retain`] takes nothing from that copy.
    pub fn is_the_hubs_alone(&self, object: &Value) -> bool {
        built_in::is_the_hubs_alone(object)
            && !autoscaled::has_a_trace(object)
            && !self.is_hooked(Operation::Retain, object)
    }

    /// Sizes a new copy for the replicas that it takes over.
    pub fn prepare(&self, desired: &mut Value) {
        let kind = self.definition(desired);
        let path = kind.as_ref().and_then(|kind| kind.replicas_path());
        autoscaled::prepare(desired, path.as_deref().unwrap_or(&["spec", "replicas"]));
    }

    /// The part of a copy's status that is reported to the hub.
    pub async fn reflect(&self, live: &Value) -> Result<Option<Value>> {
        if let Some(answer) = self.ask(Question::new(Operation::InterpretStatus, live)).await? {
            return Ok(answer.raw_status);
        }
        let mut status = built_in::reflect(live);
        if let Some(status) = &mut status
            && self.definition(live).is_some()
            && !self.is_hooked(Operation::AggregateStatus, live)
        {
            generations::stamp(status, live);
            if let Some(row) = Row::of(live) {
                row.trim(status);
            }
        }
        status.iter_mut().for_each(|status| autoscaled::reflect(status, live));
        Ok(status)
    }

    /// What a copy's reported status says of its pods.
    pub fn vitals(&self, manifest: &Value, status: &Value) -> Vitals {
        let usual = built_in::vitals(manifest, status);
        Vitals {
            is_autoscaled: is_autoscaled(manifest) || autoscaled::is_reflected(status),
            is_finished: Row::of(manifest).map_or(usual.is_finished, |row| row.has_ended(status)),
            ..usual
        }
    }

    pub async fn health(&self, live: &Value) -> Result<Health> {
        let answer = self.ask(Question::new(Operation::InterpretHealth, live)).await?;
        let usual = || match Row::of(live) {
            Some(row) => row.is_healthy(live),
            None => built_in::is_healthy(live) && self.definition(live).is_none_or(|kind| kind.has_caught_up(live)),
        };
        Ok(answer.and_then(|answer| answer.healthy).unwrap_or_else(usual).into())
    }

    /// The template's new status, or `None` to leave it. `items` has an entry for each cluster that has a Work.
    pub async fn aggregate(
        &self,
        template: &Value,
        items: &[AggregatedStatusItem],
        obstacle: Option<&Obstacle>,
    ) -> Result<Option<Value>> {
        let question = Question { aggregated_status: items, ..Question::new(Operation::AggregateStatus, template) };
        Ok(match (self.ask(question).await?, self.definition(template)) {
            (Some(mut answer), _) => answer.object.unset(&["status"]),
            // A row cannot read a status that a script has shaped.
            (None, Some(kind)) => match Row::of(template) {
                Some(row) if kind.has_status() && !self.is_hooked(Operation::InterpretStatus, template) => {
                    row.aggregate(template, items)
                }
                _ => kind.aggregate(template, items),
            },
            (None, None) => built_in::aggregate(template, items, obstacle),
        })
    }

    pub async fn dependencies(&self, template: &Value) -> Result<Vec<Dependency>> {
        let answer = self.ask(Question::new(Operation::InterpretDependency, template)).await?;
        Ok(match (answer, Row::of(template)) {
            (Some(answer), _) => answer.dependencies.unwrap_or_default(),
            (None, Some(row)) => row.dependencies(template),
            (None, None) => built_in::dependencies(template),
        })
    }

    /// Whether a copy that was applied and is now missing may have run to its end, and so must not be made again.
    pub fn may_have_finished(&self, manifest: &Value, last_status: Option<&Value>) -> bool {
        let status = last_status.unwrap_or(&Value::Null);
        match Row::of(manifest) {
            Some(row) => row.may_have_finished(manifest, status),
            None => built_in::may_have_finished(manifest, status),
        }
    }

    /// Whether a script or a webhook answers this question for the object's kind.
    pub fn is_hooked(&self, operation: Operation, object: &Value) -> bool {
        !self.hooks.read().find(operation, object).is_empty()
    }

    async fn ask(&self, question: Question<'_>) -> Result<Option<Answer>> {
        let hooks = self.hooks.read().find(question.operation, question.object);
        let mut merged: Option<Answer> = None;
        for hook in hooks {
            // Boxed, so that the loops' futures stay small for the kinds that have no hook.
            let mut answer = Box::pin(self.ask_one(&hook, &question)).await?;
            if let Some(earlier) = merged.and_then(|earlier| earlier.dependencies) {
                answer.dependencies.get_or_insert_default().extend(earlier);
            }
            merged = Some(answer);
        }
        Ok(merged)
    }

    async fn ask_one(&self, hook: &Hook, question: &Question<'_>) -> Result<Answer> {
        let (sort, name, answer) = match (hook, &self.transport) {
            (Hook::Script(one), _) => {
                ("ResourceInterpreterCustomization", &one.name, one.script.answer(question).await)
            }
            (Hook::Webhook(one), Some(transport)) => ("webhook", &one.name, one.answer(transport, question).await),
            (Hook::Webhook(one), None) => ("webhook", &one.name, Err("it cannot be called from here".into())),
        };
        let failed = |why| ApiError::new(500, FAILED, format!("{sort} {name}, {:?}: {why}", question.operation));
        answer.and_then(|answer| question.check(answer)).map_err(failed)
    }

    fn definition(&self, object: &Value) -> Option<Arc<Definition>> {
        self.hooks.read().definition(object)
    }
}
