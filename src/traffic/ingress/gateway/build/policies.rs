//! Which BackendTLSPolicy governs a port, and on what terms. One that cannot be obeyed closes its back ends, which are
//! never reached in clear text instead.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::materials::Materials;
use super::{Services, port_name};
use crate::backends::Port;
use crate::ingress::gateway::follow::Name;
use crate::ingress::gateway::spec::{BackendKind, Fault, Parent, PolicyTarget, TlsPolicy, digest};
use crate::ingress::gateway::status::Entry;
use crate::ingress::gateway::world::{CA_OF_BACKENDS, World};
use crate::ingress::secrets::Secrets;
use crate::ingress::tls::{Terms, Trust};

pub struct Policies<'a> {
    world: &'a World,
    /// Those for each back end, the oldest first.
    by_target: HashMap<(BackendKind, &'a Name), Vec<Aim<'a>>>,
    judged: Vec<Judged>,
    /// Differs whenever a CA does.
    pub version: u64,
}

/// A policy's place in the world, and the port that it names.
type Aim<'a> = (usize, Option<&'a str>);

struct Judged {
    terms: Result<Terms, Fault>,
    unresolved: Option<Fault>,
}

impl<'a> Policies<'a> {
    pub fn new(world: &'a World, secrets: &Secrets) -> Self {
        let mut by_target: HashMap<_, Vec<_>> = HashMap::new();
        for (at, policy) in world.objects.policies.iter().enumerate() {
            for PolicyTarget { kind, name, section } in &policy.targets {
                by_target.entry((*kind, name)).or_default().push((at, section.as_deref()));
            }
        }
        let judge = |it: &Arc<TlsPolicy>| Judged::new(it, &Materials { world, secrets, from: it.referrer() });
        let judged = Vec::from_iter(world.objects.policies.iter().map(judge));
        let version = digest(&Vec::from_iter(judged.iter().map(|it| it.terms.as_ref().ok().map(|terms| &terms.trust))));
        Self { world, by_target, judged, version }
    }

    /// Whether or not they prevail.
    pub fn targeting(&self, kind: BackendKind, name: &'a Name) -> impl Iterator<Item = usize> {
        self.by_target.get(&(kind, name)).into_iter().flatten().map(|(at, _)| *at)
    }

    /// One that names the port beats one for the whole Service.
    pub fn terms(&self, kind: BackendKind, name: &'a Name, port: &str) -> Option<&Result<Terms, Fault>> {
        let at = self.oldest(kind, name, Some(port)).or_else(|| self.oldest(kind, name, None))?;
        Some(&self.judged[at].terms)
    }

    fn oldest(&self, kind: BackendKind, name: &'a Name, section: Option<&str>) -> Option<usize> {
        self.by_target.get(&(kind, name))?.iter().find(|(_, own)| *own == section).map(|(at, _)| *at)
    }

    /// `ancestors` has, for each, the Gateways whose routes lead to one of its targets.
    pub fn verdicts(
        &self,
        ancestors: Vec<BTreeSet<usize>>,
        services: &dyn Services,
    ) -> Vec<(Arc<TlsPolicy>, Arc<[Entry]>)> {
        let verdict = |(at, gateways): (usize, BTreeSet<usize>)| {
            let (policy, Judged { terms, unresolved }) = (&self.world.objects.policies[at], &self.judged[at]);
            let entry = |gateway: usize| {
                let gateway = self.world.objects.gateways[gateway].meta.name.clone();
                let misaimed = || policy.targets.iter().find_map(|target| self.misaimed(at, target, services));
                Entry {
                    parent: Parent { gateway, names_namespace: true, section: None, port: None },
                    refused: terms.as_ref().err().cloned().or_else(misaimed),
                    unresolved: unresolved.clone(),
                    dropped: None,
                }
            };
            (policy.clone(), gateways.into_iter().map(entry).collect())
        };
        ancestors.into_iter().enumerate().map(verdict).collect()
    }

    fn misaimed(&self, at: usize, target: &'a PolicyTarget, services: &dyn Services) -> Option<Fault> {
        let PolicyTarget { kind, name, section } = target;
        if let Some(oldest) = self.oldest(*kind, name, section.as_deref()).filter(|oldest| *oldest != at) {
            let oldest = &self.world.objects.policies[oldest].meta.name.name;
            return Some(Fault::new("Conflicted", format!("the older policy {oldest} governs {}", name.name)));
        }
        let found = port_name(self.world, services, (*kind, name), &Port::Name(section.clone()?));
        found.err().map(|why| Fault::new("TargetNotFound", why))
    }
}

impl Judged {
    fn new(policy: &TlsPolicy, materials: &Materials) -> Self {
        let validation = match &policy.validation {
            Ok(validation) => validation,
            Err(why) => return Self { terms: Err(Fault::new("Invalid", why)), unresolved: None },
        };
        let (authorities, unresolved) = materials.authorities(&validation.ca_certificate_refs, CA_OF_BACKENDS);
        let trust = match (authorities, &unresolved) {
            (Some(authorities), _) => Ok(Trust::Only(authorities.into())),
            (None, Some(fault)) => Err(Fault::new("NoValidCACertificate", &fault.message)),
            (None, None) => Ok(Trust::System),
        };
        let (name, alternatives) = (validation.hostname.clone(), validation.alt_names());
        Self {
            terms: trust.map(|trust| Terms { trust, name, sends_name: true, alternatives, identity: None }),
            unresolved,
        }
    }
}
