//! The question that the scheduler puts to an estimator: how many of these fit, beside what was just assigned?

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::binding::{ObjectReference, ResourceBindingSpec};
use super::pod::Component;
use super::resources::Amounts;

/// Names a workload, which is the same in the hub and in a member.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Workload {
    pub namespace: String,
    pub kind: String,
    pub name: String,
}

/// One unit of a workload: a replica, or all the pods of a workload that has several components.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Demand {
    pub workload: Workload,
    pub components: Vec<Component>,
}

/// Units that were assigned to a cluster, whose pods may not have reached its nodes yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assumed {
    pub demand: Arc<Demand>,
    pub units: u32,
    /// All the units that the cluster is to have, so that an estimator can leave out those that it already sees.
    pub total: u32,
}

/// Where a pull-mode agent takes a [`Question`], down its tunnel. It answers with a number, or with `null`.
pub const ESTIMATE_PATH: &str = "/flotilla/estimate";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Question {
    /// How many more units fit, beside those that are assumed. With `without`, as if the pods of those workloads had
    /// gone, and so had every pod that is shutting down.
    Room { demand: Arc<Demand>, assumed: Vec<Assumed>, without: Option<Vec<Workload>> },
    /// How many of a workload's pods have found no node for at least `threshold`.
    Unschedulable { workload: Workload, threshold: Duration },
}

impl From<&ObjectReference> for Workload {
    fn from(resource: &ObjectReference) -> Self {
        Self { namespace: resource.namespace.clone(), kind: resource.kind.clone(), name: resource.name.clone() }
    }
}

impl Demand {
    pub fn of(spec: &ResourceBindingSpec) -> Self {
        let components = if spec.components.len() > 1 {
            spec.components.clone()
        } else {
            vec![Component {
                name: spec.resource.name.clone(),
                replicas: 1,
                replica_requirements: spec.replica_requirements.clone(),
            }]
        };
        Self { workload: (&spec.resource).into(), components }
    }

    /// What the whole unit takes.
    pub fn amounts(&self) -> Amounts {
        let mut sum = Amounts::default();
        self.components.iter().for_each(|component| sum.add(&component.each_pod(), component.pods().into()));
        sum
    }
}

impl Component {
    pub fn pods(&self) -> u32 {
        self.replicas.max(0).unsigned_abs()
    }

    pub fn each_pod(&self) -> Amounts {
        match &self.replica_requirements {
            Some(requirements) => Amounts::of_pod(&requirements.resource_request),
            None => Amounts::of_pod(&Default::default()),
        }
    }
}
