//! The objects that set a team up.

use std::collections::BTreeMap;

use flotilla_api::json::Json;
use flotilla_api::quantity::Quantity;
use flotilla_api::selector::LabelSelector;
use flotilla_api::tenancy;
use flotilla_client::object_path;
use serde_json::{Value, json};

use crate::membership::RBAC;

pub struct Team {
    pub name: String,
    pub namespaces: Vec<String>,
    pub clusters: Vec<String>,
    pub cluster_selector: Option<LabelSelector>,
    pub reserves: bool,
    pub groups: Vec<String>,
    pub role: String,
    /// For each namespace.
    pub quota: BTreeMap<String, Quantity>,
}

impl Team {
    /// Each with its path. The Tenant comes first and the rights last, so that nothing goes where it should not.
    pub fn objects(&self) -> Vec<(String, Value)> {
        let placed = |api_version: &str, (kind, plural), namespace: &str, name: &str, mut object: Value| {
            object.set(&["apiVersion"], api_version);
            object.set(&["kind"], kind);
            object.set(&["metadata", "name"], name);
            object.set(&["metadata", "namespace"], Some(namespace).filter(|name| !name.is_empty()));
            (object_path(api_version, plural, namespace, name), object)
        };
        let mut spec = json!({"namespaces": {"names": self.namespaces}, "reserved": self.reserves});
        spec.set(&["clusters", "clusterNames"], Some(self.clusters.clone()).filter(|names| !names.is_empty()));
        spec.set(&["clusters", "labelSelector"], json!(self.cluster_selector));
        let mut objects =
            vec![placed(tenancy::API_VERSION, ("Tenant", "tenants"), "", &self.name, json!({"spec": spec}))];
        for namespace in &self.namespaces {
            objects.push(placed("v1", ("Namespace", "namespaces"), "", namespace, json!({})));
            if !self.quota.is_empty() {
                let (kind, quota) =
                    (("FederatedResourceQuota", "federatedresourcequotas"), json!({"spec": {"overall": self.quota}}));
                objects.push(placed("policy.karmada.io/v1alpha1", kind, namespace, &self.name, quota));
            }
            if !self.groups.is_empty() {
                let subjects = Vec::from_iter(self.groups.iter().map(|name| json!({"kind": "Group", "name": name})));
                let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": self.role});
                let (name, binding) =
                    (format!("tenant:{}:{}", self.name, self.role), json!({"roleRef": role, "subjects": subjects}));
                objects.push(placed(RBAC, ("RoleBinding", "rolebindings"), namespace, &name, binding));
            }
        }
        objects
    }
}
