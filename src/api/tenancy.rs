//! Which clusters a namespace may use.
//!
//! One that is in Tenants may use their clusters, and one that is in none may use any. Either way, a reserved cluster is
//! only for the Tenants that reserve it, and for those that ignore reservations.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::Deserialize;

use crate::karmada::binding::ObjectReference;
use crate::karmada::cluster::Cluster;
use crate::karmada::placement::ClusterAffinity;
use crate::object::ObjectMeta;
use crate::selector::LabelSelector;

pub const GROUP: &str = "policy.flotilla.io";
pub const API_VERSION: &str = "policy.flotilla.io/v1alpha1";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Tenant {
    pub metadata: ObjectMeta,
    pub spec: TenantSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TenantSpec {
    namespaces: Namespaces,
    clusters: ClusterAffinity,
    pub reserved: bool,
    ignores_reservations: bool,
}

/// Those that are named, and those that match.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Namespaces {
    names: Vec<String>,
    label_selector: Option<LabelSelector>,
}

type Labels = BTreeMap<String, String>;

/// Cloned in constant time.
#[derive(Clone, Default)]
pub struct Tenancy {
    tenants: imbl::OrdMap<String, Arc<Tenant>>,
    namespaces: imbl::HashMap<String, Arc<Labels>>,
}

/// What holds for one namespace. The default allows everything.
#[derive(Default)]
pub struct Allowance<'a> {
    own: Vec<&'a Tenant>,
    reserving: Vec<&'a Tenant>,
}

/// It names a Tenant, and reads on from a cluster's name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bar<'a> {
    Outside(&'a str),
    Reserved(&'a str),
}

impl Tenancy {
    pub fn set_tenant(&mut self, name: &str, tenant: Option<Tenant>) {
        match tenant {
            Some(tenant) => self.tenants.insert(name.into(), tenant.into()),
            None => self.tenants.remove(name),
        };
    }

    pub fn set_namespace(&mut self, name: &str, labels: Option<Labels>) {
        match labels {
            Some(labels) => self.namespaces.insert(name.into(), labels.into()),
            None => self.namespaces.remove(name),
        };
    }

    pub fn is_empty(&self) -> bool {
        self.tenants.is_empty()
    }

    /// With no name, it allows everything.
    pub fn of(&self, namespace: &str) -> Allowance<'_> {
        let all = || self.tenants.values().map(|tenant| &**tenant).filter(|_| !namespace.is_empty());
        let labels = self.namespaces.get(namespace).map(|labels| &**labels);
        Allowance {
            own: all().filter(|tenant| tenant.spec.has(namespace, labels)).collect(),
            reserving: all().filter(|tenant| tenant.spec.reserved).collect(),
        }
    }

    /// For the template of a binding in `home`. A Namespace is bound by its own Tenants.
    pub fn of_template(&self, home: &str, template: &ObjectReference) -> Allowance<'_> {
        let is_namespace = home.is_empty() && template.api_version == "v1" && template.kind == "Namespace";
        self.of(if is_namespace { &template.name } else { home })
    }
}

impl TenantSpec {
    pub fn has(&self, namespace: &str, labels: Option<&Labels>) -> bool {
        let Namespaces { names, label_selector } = &self.namespaces;
        names.iter().any(|name| name == namespace)
            || label_selector.as_ref().zip(labels).is_some_and(|(selector, labels)| selector.matches(labels))
    }
}

impl<'a> Allowance<'a> {
    pub fn bar(&self, cluster: &Cluster) -> Option<Bar<'a>> {
        let mut granting = self.own.iter().filter(|tenant| tenant.spec.clusters.matches(cluster)).peekable();
        if granting.peek().is_none()
            && let Some(tenant) = self.own.first()
        {
            return Some(Bar::Outside(&tenant.metadata.name));
        }
        if granting.any(|tenant| tenant.spec.reserved || tenant.spec.ignores_reservations) {
            return None;
        }
        self.reserving
            .iter()
            .find(|tenant| tenant.spec.clusters.matches(cluster))
            .map(|it| Bar::Reserved(&it.metadata.name))
    }
}

impl fmt::Display for Bar<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Outside(tenant) => write!(f, "is not among the clusters of the tenant {tenant}"),
            Self::Reserved(tenant) => write!(f, "is reserved for the tenant {tenant}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_namespace_has_its_tenants_clusters_less_those_that_others_reserve() {
        let mut tenancy = Tenancy::default();
        for (name, spec) in [
            (
                "bank",
                json!({"namespaces": {"names": ["bank", "both"]}, "clusters": {"clusterNames": ["vault"]}, "reserved": true}),
            ),
            (
                "shop",
                json!({"namespaces": {"labelSelector": {"matchLabels": {"team": "shop"}}}, "clusters": {"exclude": ["west"]}}),
            ),
            (
                "ops",
                json!({"namespaces": {"names": ["logs"]}, "clusters": {"labelSelector": {}}, "ignoresReservations": true}),
            ),
        ] {
            tenancy.set_tenant(name, Tenant::deserialize(json!({"metadata": {"name": name}, "spec": spec})).ok());
        }
        for name in ["cart", "both"] {
            tenancy.set_namespace(name, Some([("team".into(), "shop".into())].into()));
        }
        let (outside, reserved) = (|name| Some(Bar::Outside(name)), Some(Bar::Reserved("bank")));
        for (namespace, expected) in [
            ("bank", [outside("bank"), outside("bank"), None]),
            ("cart", [None, outside("shop"), reserved]),
            ("both", [None, outside("bank"), None]),
            ("logs", [None, None, None]),
            ("other", [None, None, reserved]),
            ("", [None, None, None]),
        ] {
            let clusters = ["east", "west", "vault"]
                .map(|name| Cluster::deserialize(json!({"metadata": {"name": name}})).unwrap());
            assert_eq!(clusters.map(|cluster| tenancy.of(namespace).bar(&cluster)), expected, "{namespace}");
        }
    }
}
