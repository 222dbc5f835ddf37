//! Between the protobuf messages and our types. Karmada has a plain and an encoded field for each Kubernetes value:
//! we read either, and write both.

use std::collections::HashMap;
use std::sync::Arc;

use flotilla_api::karmada::demand::{Assumed, Demand, Workload};
use flotilla_api::karmada::pod::{Component, NodeClaim, NodeSelector, NodeSelectorTerm, ReplicaRequirements};
use flotilla_api::karmada::taint::Toleration;
use flotilla_api::selector::Requirement;
use prost::Message;
use tonic::Status;

use super::pb;

/// The work of an estimate grows with the square of this.
const MAX_COMPONENTS: usize = 10_000;

pub(super) fn read_demand(namespace: String, components: Vec<pb::Component>) -> Result<Demand, Status> {
    check_count(components.len())?;
    let components = components.into_iter().map(|pb::Component { name, replicas, replica_requirements }| {
        Ok(Component { name, replicas, replica_requirements: replica_requirements.map(read_requirements).transpose()? })
    });
    let components = components.collect::<Result<_, Status>>()?;
    Ok(Demand { workload: Workload { namespace, ..Workload::default() }, components })
}

pub(super) fn read_assumed(workloads: Vec<pb::AssumedWorkload>) -> Result<Vec<Assumed>, Status> {
    check_count(workloads.iter().map(|workload| workload.components.len().max(1)).sum())?;
    let read = |workload: pb::AssumedWorkload| {
        Ok(Assumed { demand: Arc::new(read_demand(workload.namespace, workload.components)?), units: 1, total: 1 })
    };
    workloads.into_iter().map(read).collect()
}

/// One replica as a component, with its namespace.
pub(super) fn replica_to_component(asked: pb::ReplicaRequirements) -> (String, pb::Component) {
    let pb::ReplicaRequirements {
        node_claim,
        resource_request,
        namespace,
        priority_class_name,
        resource_request_bytes,
    } = asked;
    let asked =
        pb::ComponentReplicaRequirements { node_claim, resource_request, priority_class_name, resource_request_bytes };
    (namespace, pb::Component { name: String::new(), replicas: 1, replica_requirements: Some(asked) })
}

pub(super) fn write_replica(namespace: &str, component: &Component) -> pb::ReplicaRequirements {
    let asked = component.replica_requirements.as_ref().map(write_requirements).unwrap_or_default();
    let pb::ComponentReplicaRequirements { node_claim, resource_request, priority_class_name, resource_request_bytes } =
        asked;
    let namespace = namespace.into();
    pb::ReplicaRequirements { node_claim, resource_request, namespace, priority_class_name, resource_request_bytes }
}

pub(super) fn write_components(demand: &Demand, units: u32) -> Vec<pb::Component> {
    let write = |component: &Component| pb::Component {
        name: component.name.clone(),
        replicas: component.pods().saturating_mul(units).try_into().unwrap_or(i32::MAX),
        replica_requirements: component.replica_requirements.as_ref().map(write_requirements),
    };
    demand.components.iter().map(write).collect()
}

pub(super) fn write_assumed(assumed: &[Assumed]) -> Vec<pb::AssumedWorkload> {
    let write = |one: &Assumed| pb::AssumedWorkload {
        namespace: one.demand.workload.namespace.clone(),
        components: write_components(&one.demand, one.units),
    };
    assumed.iter().map(write).collect()
}

fn check_count(components: usize) -> Result<(), Status> {
    let too_many = || Status::invalid_argument(format!("a request may name at most {MAX_COMPONENTS} components"));
    if components > MAX_COMPONENTS { Err(too_many()) } else { Ok(()) }
}

fn read_requirements(asked: pb::ComponentReplicaRequirements) -> Result<ReplicaRequirements, Status> {
    let mut quantities = asked.resource_request;
    if !asked.resource_request_bytes.is_empty() {
        let decoded = asked
            .resource_request_bytes
            .into_iter()
            .map(|(name, bytes)| Ok((name, decode("resourceRequestBytes", &bytes)?)));
        quantities = decoded.collect::<Result<_, Status>>()?;
    }
    let parse = |(name, quantity): (String, pb::Quantity)| match quantity.string.parse() {
        Ok(quantity) => Ok((name, quantity)),
        Err(error) => Err(Status::invalid_argument(format!("resourceRequest: {error}"))),
    };
    Ok(ReplicaRequirements {
        node_claim: asked.node_claim.map(read_claim).transpose()?,
        resource_request: quantities.into_iter().map(parse).collect::<Result<_, _>>()?,
        namespace: String::new(),
        priority_class_name: asked.priority_class_name,
    })
}

fn write_requirements(asked: &ReplicaRequirements) -> pb::ComponentReplicaRequirements {
    let quantities =
        asked.resource_request.iter().map(|(name, amount)| (name.clone(), pb::Quantity { string: amount.to_string() }));
    let quantities: HashMap<_, _> = quantities.collect();
    pb::ComponentReplicaRequirements {
        node_claim: asked.node_claim.as_ref().map(write_claim),
        resource_request_bytes: quantities
            .iter()
            .map(|(name, amount)| (name.clone(), amount.encode_to_vec()))
            .collect(),
        resource_request: quantities,
        priority_class_name: asked.priority_class_name.clone(),
    }
}

fn read_claim(mut claim: pb::NodeClaim) -> Result<NodeClaim, Status> {
    if !claim.node_affinity_bytes.is_empty() {
        claim.node_affinity = Some(decode("nodeAffinityBytes", &claim.node_affinity_bytes)?);
    }
    if !claim.tolerations_bytes.is_empty() {
        claim.tolerations =
            claim.tolerations_bytes.iter().map(|bytes| decode("tolerationsBytes", bytes)).collect::<Result<_, _>>()?;
    }
    let all = |terms: Vec<pb::NodeSelectorRequirement>| {
        Vec::from_iter(terms.into_iter().map(|one| Requirement {
            key: one.key,
            operator: one.operator,
            values: one.values,
        }))
    };
    let term = |term: pb::NodeSelectorTerm| NodeSelectorTerm {
        match_expressions: all(term.match_expressions),
        match_fields: all(term.match_fields),
    };
    let selector = |from: pb::NodeSelector| NodeSelector {
        node_selector_terms: from.node_selector_terms.into_iter().map(term).collect(),
    };
    let toleration = |pb::Toleration { key, operator, value, effect, toleration_seconds }| Toleration {
        key,
        operator,
        value,
        effect,
        toleration_seconds,
    };
    Ok(NodeClaim {
        hard_node_affinity: claim.node_affinity.map(selector),
        node_selector: claim.node_selector.into_iter().collect(),
        tolerations: claim.tolerations.into_iter().map(toleration).collect(),
    })
}

fn write_claim(claim: &NodeClaim) -> pb::NodeClaim {
    let NodeClaim { hard_node_affinity, node_selector, tolerations } = claim.clone();
    let one = |Requirement { key, operator, values }| pb::NodeSelectorRequirement { key, operator, values };
    let term = |term: NodeSelectorTerm| pb::NodeSelectorTerm {
        match_expressions: term.match_expressions.into_iter().map(one).collect(),
        match_fields: term.match_fields.into_iter().map(one).collect(),
    };
    let selector = |from: NodeSelector| pb::NodeSelector {
        node_selector_terms: from.node_selector_terms.into_iter().map(term).collect(),
    };
    let toleration = |Toleration { key, operator, value, effect, toleration_seconds }| pb::Toleration {
        key,
        operator,
        value,
        effect,
        toleration_seconds,
    };
    let (node_affinity, tolerations) =
        (hard_node_affinity.map(selector), Vec::from_iter(tolerations.into_iter().map(toleration)));
    pb::NodeClaim {
        node_affinity_bytes: node_affinity.as_ref().map(Message::encode_to_vec).unwrap_or_default(),
        tolerations_bytes: tolerations.iter().map(Message::encode_to_vec).collect(),
        node_affinity,
        node_selector: node_selector.into_iter().collect(),
        tolerations,
    }
}

fn decode<M: Message + Default>(field: &str, bytes: &[u8]) -> Result<M, Status> {
    M::decode(bytes).map_err(|error| Status::invalid_argument(format!("{field}: {error}")))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn either_form_of_the_fields_carries_everything() {
        let term = json!({"matchExpressions": [{"key": "a", "operator": "In", "values": ["b"]}], "matchFields": [{"key": "c"}]});
        let claim = json!({
            "hardNodeAffinity": {"nodeSelectorTerms": [term]},
            "nodeSelector": {"d": "e"},
            "tolerations": [{"key": "f", "operator": "Equal", "value": "g", "effect": "NoExecute", "tolerationSeconds": 0}]
        });
        let asked = json!({"nodeClaim": claim, "resourceRequest": {"cpu": "250m"}, "priorityClassName": "high"});
        let asked: ReplicaRequirements = from_value(asked).unwrap();
        let (mut plain, mut encoded) = (write_requirements(&asked), write_requirements(&asked));
        plain.resource_request_bytes.clear();
        encoded.resource_request.clear();
        let (plain_claim, encoded_claim) = (plain.node_claim.as_mut().unwrap(), encoded.node_claim.as_mut().unwrap());
        (plain_claim.node_affinity_bytes, plain_claim.tolerations_bytes) = Default::default();
        (encoded_claim.node_affinity, encoded_claim.tolerations) = Default::default();
        assert_eq!([plain, encoded].map(|form| read_requirements(form).unwrap()), [asked.clone(), asked]);
    }
}
