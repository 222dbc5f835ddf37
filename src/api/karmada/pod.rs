//! What a replica asks of a node, counted as the Kubernetes scheduler counts it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::resources::ResourceList;
use super::taint::Toleration;
use crate::json::Json;
use crate::object::is_default;
use crate::quantity::Quantity;
use crate::selector::Requirement;

wire_structs! {
    ReplicaRequirements {
        optional {
            node_claim: Option<NodeClaim>,
            resource_request: ResourceList,
            /// Empty within a component.
            namespace: String,
            priority_class_name: String,
        }
    }

    /// The pods of one template, in a workload that may have several.
    Component {
        required { name: String, replicas: i32 }
        optional { replica_requirements: Option<ReplicaRequirements> }
    }

    NodeClaim {
        optional {
            hard_node_affinity: Option<NodeSelector>,
            node_selector: BTreeMap<String, String>,
            tolerations: Vec<Toleration>,
        }
    }

    NodeSelector {
        required { node_selector_terms: Vec<NodeSelectorTerm> }
    }

    NodeSelectorTerm {
        optional { match_expressions: Vec<Requirement>, match_fields: Vec<Requirement> }
    }
}

impl ReplicaRequirements {
    /// Reads the `spec` of a pod or of a pod template. A part that is malformed asks for nothing.
    pub fn of_pod(spec: &Value, namespace: &str) -> Self {
        let affinity = spec.at(&["affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"]);
        let claim = NodeClaim {
            hard_node_affinity: Deserialize::deserialize(affinity).unwrap_or_default(),
            node_selector: Deserialize::deserialize(&spec["nodeSelector"]).unwrap_or_default(),
            tolerations: Deserialize::deserialize(&spec["tolerations"]).unwrap_or_default(),
        };
        Self {
            node_claim: (!is_default(&claim)).then_some(claim),
            resource_request: PodSpec::deserialize(spec).unwrap_or_default().requests(),
            namespace: namespace.into(),
            priority_class_name: spec.text(&["priorityClassName"]).into(),
        }
    }
}

/// The part of a pod's `spec` that says what room it takes, and where.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: String,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resources: Resources,
    overhead: ResourceList,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    resources: Resources,
    restart_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources {
    requests: ResourceList,
    limits: ResourceList,
}

impl PodSpec {
    /// The most that the pod asks for at any time. Init containers run one by one, beside the sidecars before them.
    pub fn requests(&self) -> ResourceList {
        let (mut running, mut peak) = (ResourceList::new(), ResourceList::new());
        for container in &self.init_containers {
            if container.restart_policy == "Always" {
                container.resources.add_to(&mut running);
            } else {
                let mut beside_sidecars = running.clone();
                container.resources.add_to(&mut beside_sidecars);
                raise(&mut peak, beside_sidecars);
            }
        }
        self.containers.iter().for_each(|container| container.resources.add_to(&mut running));
        raise(&mut peak, running);
        for (name, limit) in &self.resources.limits {
            peak.entry(name.clone()).or_insert(*limit);
        }
        peak.extend(self.resources.requests.clone());
        add(&mut peak, self.overhead.iter());
        peak
    }
}

/// The highest limits of any pod that a template describes, wherever its kind keeps them.
pub fn limits_in(part: &Value) -> ResourceList {
    if part["containers"].is_array() {
        let mut pod = PodSpec::deserialize(part).unwrap_or_default();
        let containers = pod.containers.iter_mut().chain(&mut pod.init_containers).map(|it| &mut it.resources);
        containers.chain([&mut pod.resources]).for_each(|resources| resources.requests.clone_from(&resources.limits));
        return pod.requests();
    }
    let (fields, mut peak) = (part.as_object().into_iter().flat_map(|all| all.values()), ResourceList::new());
    fields.chain(part.as_array().into_iter().flatten()).for_each(|inner| raise(&mut peak, limits_in(inner)));
    peak
}

impl Resources {
    /// A limit without a request is the request too. A member defaults that in a pod, but not in a template.
    fn add_to(&self, sum: &mut ResourceList) {
        let implied = self.limits.iter().filter(|(name, _)| !self.requests.contains_key(*name));
        add(sum, self.requests.iter().chain(implied));
    }
}

fn add<'a>(sum: &mut ResourceList, amounts: impl Iterator<Item = (&'a String, &'a Quantity)>) {
    for (name, amount) in amounts {
        let held = sum.entry(name.clone()).or_default();
        *held = *held + *amount;
    }
}

fn raise(peak: &mut ResourceList, amounts: ResourceList) {
    for (name, amount) in amounts {
        peak.entry(name).and_modify(|held| *held = amount.max(*held)).or_insert(amount);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_asks_for_its_peak() {
        let plain = |cpu: &str| json!({"resources": {"requests": {"cpu": cpu}}});
        let sidecar = |cpu: &str| json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": cpu}}});
        for (spec, cpu) in [
            (json!({"containers": [plain("1"), plain("500m")]}), "1500m"),
            (json!({"containers": [plain("1")], "initContainers": [plain("3"), plain("2")]}), "3"),
            (json!({"containers": [plain("1")], "initContainers": [sidecar("2")]}), "3"),
            (json!({"containers": [plain("1")], "initContainers": [sidecar("2"), plain("4")]}), "6"),
            (json!({"containers": [plain("1")], "initContainers": [plain("4"), sidecar("2")]}), "4"),
            (json!({"containers": [plain("1")], "overhead": {"cpu": "100m"}}), "1100m"),
            (json!({"containers": [{"resources": {"limits": {"cpu": "2"}}}]}), "2"),
            (json!({"containers": [plain("1")], "resources": {"requests": {"cpu": "5"}}}), "5"),
        ] {
            assert_eq!(ReplicaRequirements::of_pod(&spec, "n").resource_request["cpu"].to_string(), cpu, "{spec}");
        }
    }
}
