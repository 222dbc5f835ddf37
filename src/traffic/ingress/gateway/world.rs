//! All that Gateway API's objects say at one moment, and what follows from them alone: whose they are, what they may
//! refer to, and which hosts they claim. No I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use flotilla_api::traffic::hosts::Claim;

use super::follow::Name;
use super::spec::{
    Class, Fault, Gateway, Grant, Import, Listener, Namespace, Parent, Protocol, Reference, RouteSpec, TlsPolicy,
    digest,
};
use super::status::Siblings;
use crate::ingress::secrets::{Key, Kind};

/// Each in the order of their namespaces and names.
#[derive(Default)]
pub struct Objects {
    pub classes: Vec<Arc<Class>>,
    pub gateways: Vec<Arc<Gateway>>,
    pub routes: Vec<Arc<RouteSpec>>,
    pub grants: Vec<Arc<Grant>>,
    pub policies: Vec<Arc<TlsPolicy>>,
    pub namespaces: Vec<Arc<Namespace>>,
    pub imports: Vec<Arc<Import>>,
    /// Differs whenever the grants, the policies or the imports do.
    pub references_version: u64,
}

#[derive(Default)]
pub struct World {
    /// With only this ingress's Gateways. They, the routes and the policies are in the order of precedence.
    pub objects: Objects,
    pub class: Option<Arc<Class>>,
    /// Why no Gateway is served.
    pub class_fault: Option<Fault>,
    pub siblings: Siblings,
    /// Those that may be read, and that a Gateway or a policy in use refers to.
    pub secrets: BTreeSet<Key>,
    gateways: HashMap<Name, usize>,
}

/// What a reference is for, with the reasons that the standard has for its faults there.
#[derive(Clone, Copy)]
pub struct Purpose {
    kind: Kind,
    wrong_kind: &'static str,
    pub unusable: &'static str,
}

pub const CERTIFICATE: Purpose =
    Purpose { kind: Kind::Secret, wrong_kind: "InvalidCertificateRef", unusable: "InvalidCertificateRef" };
pub const CLIENT_CERTIFICATE: Purpose =
    Purpose { kind: Kind::Secret, wrong_kind: "InvalidClientCertificateRef", unusable: "InvalidClientCertificateRef" };
pub const CA_OF_CLIENTS: Purpose =
    Purpose { kind: Kind::ConfigMap, wrong_kind: "InvalidCACertificateKind", unusable: "InvalidCACertificateRef" };
pub const CA_OF_BACKENDS: Purpose =
    Purpose { kind: Kind::ConfigMap, wrong_kind: "InvalidKind", unusable: "InvalidCACertificateRef" };

impl World {
    pub fn new(class_name: &str, mut objects: Objects) -> Self {
        let class = |name: &str| objects.classes.iter().find(|class| *class.meta.name.name == *name);
        let is_sibling = |it: &&Arc<Gateway>| *it.class != *class_name && class(&it.class).is_some_and(|it| it.is_ours);
        let siblings = objects.gateways.iter().filter(is_sibling).map(|it| digest(&it.meta.name)).collect();
        let named = class(class_name).cloned();
        let class_fault = match &named {
            Some(class) => class.fault.as_ref().map(|it| Fault::new(it.reason, "its GatewayClass is not accepted")),
            None => Some(Fault::new("Pending", format!("the hub has no GatewayClass {class_name}"))),
        };
        objects.gateways.retain(|it| *it.class == *class_name && named.as_ref().is_none_or(|class| class.is_ours));
        objects.gateways.sort_by(|a, b| a.meta.cmp(&b.meta));
        objects.routes.sort_by(|a, b| a.meta.cmp(&b.meta));
        objects.policies.sort_by(|a, b| a.meta.cmp(&b.meta));
        let gateways = objects.gateways.iter().enumerate().map(|(at, it)| (it.meta.name.clone(), at)).collect();
        let class = named.filter(|class| class.is_ours);
        let mut world = Self { objects, class, class_fault, siblings, secrets: BTreeSet::new(), gateways };
        world.secrets = world.keys_of_gateways().chain(world.keys_of_policies()).collect();
        world
    }

    /// Its place among the Gateways, if it is ours.
    pub fn gateway_of(&self, parent: &Parent) -> Option<usize> {
        self.gateways.get(&parent.gateway).copied()
    }

    pub fn is_ours(&self, route: &RouteSpec) -> bool {
        route.parents.iter().any(|parent| self.gateway_of(parent).is_some())
    }

    /// A route brings hosts of its own only to a listener that names none.
    pub fn claims(&self) -> impl Iterator<Item = Claim<'_>> {
        let brings_hosts = |route: &&Arc<RouteSpec>| {
            route.parents.iter().any(|parent| {
                let Some(gateway) = self.gateway_of(parent).map(|at| &self.objects.gateways[at]) else { return false };
                let mut open = gateway.listeners.iter().filter(|it| it.host.is_empty() && parent.selects(it));
                open.any(|listener| self.admits(gateway, listener, route))
            })
        };
        let of_routes = self.objects.routes.iter().filter(brings_hosts).flat_map(|route| route.claims());
        self.objects.gateways.iter().flat_map(|gateway| gateway.claimant.claims()).chain(of_routes)
    }

    pub fn admits(&self, gateway: &Gateway, listener: &Listener, route: &RouteSpec) -> bool {
        let namespace = &route.meta.name.namespace;
        listener.kinds.contains(&route.kind)
            && listener.namespaces.include(*namespace == gateway.meta.name.namespace, |selector| {
                self.labels(namespace).is_some_and(|labels| selector.matches(labels))
            })
    }

    fn labels(&self, namespace: &str) -> Option<&BTreeMap<String, String>> {
        let all = &self.objects.namespaces;
        all.binary_search_by(|it| (*it.name).cmp(namespace)).ok().map(|at| &all[at].labels)
    }

    pub fn import(&self, name: &Name) -> Option<&Import> {
        let all = &self.objects.imports;
        all.binary_search_by(|it| it.name.cmp(name)).ok().map(|at| &*all[at])
    }

    /// `from` is one of Gateway API's kinds and a namespace, and `to` a group and a kind.
    pub fn permit(&self, from: (&str, &str), (group, kind): (&str, &str), name: &Name) -> Result<(), Fault> {
        let (all, namespace) = (&self.objects.grants, &*name.namespace);
        let grants = || all[all.partition_point(|it| *it.namespace < *namespace)..].iter();
        let allows = |grant: &Arc<Grant>| grant.allows(from, (group, kind, &name.name));
        if from.1 == namespace || grants().take_while(|it| it.namespace == namespace).any(allows) {
            return Ok(());
        }
        let why = format!("no ReferenceGrant in {namespace} lets a {} in {} use {kind} {}", from.0, from.1, name.name);
        Err(Fault::new("RefNotPermitted", why))
    }

    /// `from` is the referrer's kind and namespace.
    pub fn key(&self, from: (&str, &str), reference: &Reference, purpose: Purpose) -> Result<Key, Fault> {
        let (wanted, kind) = (format!("{:?}", purpose.kind), reference.kind.as_deref().unwrap_or("Secret"));
        let name = Name::new(reference.namespace.as_deref().unwrap_or(from.1), &reference.name);
        self.permit(from, (&reference.group, kind), &name)?;
        if !reference.group.is_empty() || kind != wanted {
            let why = format!("{} must be a {wanted}, not a {kind} of the group {:?}", name.name, reference.group);
            return Err(Fault::new(purpose.wrong_kind, why));
        }
        Ok(Key { kind: purpose.kind, namespace: name.namespace.to_string(), name: reference.name.clone() })
    }

    fn keys_of_gateways(&self) -> impl Iterator<Item = Key> {
        self.objects.gateways.iter().flat_map(move |gateway| {
            let secured = || gateway.listeners.iter().filter(|listener| listener.protocol == Some(Protocol::Https));
            let certificates = secured().flat_map(|it| &it.certificates).map(|it| (it, CERTIFICATE));
            let validations = secured().filter_map(|listener| gateway.validation(listener));
            let authorities = validations.flat_map(|it| &it.ca_certificate_refs).map(|it| (it, CA_OF_CLIENTS));
            let own = gateway.tls.backend.client_certificate_ref.iter().map(|it| (it, CLIENT_CERTIFICATE));
            let all = certificates.chain(authorities).chain(own);
            all.filter_map(move |(reference, purpose)| self.key(gateway.referrer(), reference, purpose).ok())
        })
    }

    /// Not of those that are meant for members.
    fn keys_of_policies(&self) -> Vec<Key> {
        if self.objects.policies.is_empty() {
            return Vec::new();
        }
        let ours = self.objects.routes.iter().filter(|route| self.is_ours(route));
        let used: HashSet<_> = ours.flat_map(|route| route.backends()).map(|backend| &backend.name).collect();
        let in_use = self.objects.policies.iter().filter(|it| it.targets.iter().any(|it| used.contains(&it.name)));
        let keys = in_use.flat_map(|policy| {
            let references = policy.validation.iter().flat_map(|validation| &validation.ca_certificate_refs);
            references.filter_map(|reference| self.key(policy.referrer(), reference, CA_OF_BACKENDS).ok())
        });
        keys.collect()
    }
}
