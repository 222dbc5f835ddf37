//! The question that the scheduler puts to an estimator: how many of these fit, beside what was just assigned?

use std::sync::Arc;

use super::binding::{ObjectReference, ResourceBindingSpec};
use super::pod::Component;
use super::resources::Amounts;

/// Names a workload, which is the same in the hub and in a member.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Workload {
    pub namespace: String,
    pub kind: String,
    pub name: String,
}

/// One unit of a workload: a replica, or all the pods of a workload that has several components.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Demand {
    pub workload: Workload,
    pub components: Vec<Component>,
}

/// Units that were assigned to a cluster, whose pods may not have reached its nodes yet.
#[derive(Clone, Debug, PartialEq)]
pub struct Assumed {
    pub demand: Arc<Demand>,
    pub units: u32,
    /// All the units that the cluster is to have, so that an estimator can leave out those that it already sees.
    pub total: u32,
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
