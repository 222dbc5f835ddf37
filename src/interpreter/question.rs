//! What a script or a webhook is asked, and what it answers. Both take the shape of Karmada's webhook protocol.

use flotilla_api::karmada::binding::{AggregatedStatusItem, Component, ReplicaRequirements};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Dependency;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, clap::ValueEnum)]
#[value(rename_all = "PascalCase")]
pub enum Operation {
    InterpretReplica,
    InterpretComponent,
    ReviseReplica,
    Retain,
    InterpretStatus,
    InterpretHealth,
    AggregateStatus,
    InterpretDependency,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Question<'a> {
    pub operation: Operation,
    pub object: &'a Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_object: Option<&'a Value>,
    pub replicas: i32,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub aggregated_status: &'a [AggregatedStatusItem],
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Answer {
    pub replicas: Option<i32>,
    pub replica_requirements: Option<ReplicaRequirements>,
    pub components: Option<Vec<Component>>,
    pub dependencies: Option<Vec<Dependency>>,
    pub raw_status: Option<Value>,
    pub healthy: Option<bool>,
    /// The object that was asked about, as changed.
    #[serde(skip)]
    pub object: Value,
}

impl Operation {
    pub const ALL: [Self; 8] = [
        Self::InterpretReplica,
        Self::InterpretComponent,
        Self::ReviseReplica,
        Self::Retain,
        Self::InterpretStatus,
        Self::InterpretHealth,
        Self::AggregateStatus,
        Self::InterpretDependency,
    ];

    /// The field of a customization that holds the operation's script, and the function that this must define.
    pub(super) fn script_names(self) -> (&'static str, &'static str) {
        match self {
            Self::InterpretReplica => ("replicaResource", "GetReplicas"),
            Self::InterpretComponent => ("componentResource", "GetComponents"),
            Self::ReviseReplica => ("replicaRevision", "ReviseReplica"),
            Self::Retain => ("retention", "Retain"),
            Self::InterpretStatus => ("statusReflection", "ReflectStatus"),
            Self::InterpretHealth => ("healthInterpretation", "InterpretHealth"),
            Self::AggregateStatus => ("statusAggregation", "AggregateStatus"),
            Self::InterpretDependency => ("dependencyInterpretation", "GetDependencies"),
        }
    }
}

impl<'a> Question<'a> {
    pub fn new(operation: Operation, object: &'a Value) -> Self {
        Self { operation, object, observed_object: None, replicas: 0, aggregated_status: &[] }
    }

    /// Refuses an answer that lacks what was asked for, or that turns the object into another.
    pub fn check(&self, answer: Answer) -> Result<Answer, String> {
        let same = |path| answer.object.pointer(path) == self.object.pointer(path);
        let is_whole = |one: &Dependency| {
            !one.api_version.is_empty()
                && !one.kind.is_empty()
                && (!one.name.is_empty() || one.label_selector.is_some())
        };
        let (sound, wanted) = match self.operation {
            Operation::InterpretReplica => (answer.replicas.is_some_and(|count| count >= 0), "replicas, zero or more"),
            Operation::InterpretComponent => {
                (answer.components.iter().flatten().all(|one| one.replicas >= 0), "replicas, zero or more, for each")
            }
            Operation::ReviseReplica | Operation::Retain => (
                ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace"].into_iter().all(same),
                "the object, with the same apiVersion, kind, name and namespace",
            ),
            Operation::AggregateStatus => (answer.object.is_object(), "the object"),
            Operation::InterpretStatus => (answer.raw_status.as_ref().is_some_and(Value::is_object), "a status map"),
            Operation::InterpretHealth => (answer.healthy.is_some(), "true or false"),
            Operation::InterpretDependency => (
                answer.dependencies.iter().flatten().all(is_whole),
                "an apiVersion, a kind, and a name or labelSelector for each dependency",
            ),
        };
        if sound { Ok(answer) } else { Err(format!("the answer must give {wanted}")) }
    }
}
