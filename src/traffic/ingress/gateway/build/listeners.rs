//! Gives each listener its place on one of the process's ports, with its certificates, or says why it has none.
//!
//! All Gateways share those ports. Of two listeners for one host, that of the Gateway which had the host first stays.

use std::collections::HashMap;
use std::sync::Arc;

use flotilla_api::traffic::hosts::Owners;
use jiff::Timestamp;
use rustls::sign::CertifiedKey;

use super::materials::Materials;
use crate::ingress::Settings;
use crate::ingress::gateway::doors::{Door, Doors, Port, covers, spelled};
use crate::ingress::gateway::spec::{Address, Fault, Gateway, Listener, Protocol, ValidationMode, digest};
use crate::ingress::gateway::status::{GatewayVerdict, ListenerVerdict};
use crate::ingress::gateway::world::{CA_OF_CLIENTS, CERTIFICATE, CLIENT_CERTIFICATE, World};
use crate::ingress::routes::Stock;
use crate::ingress::tls::ClientCheck;

pub struct Plan {
    pub verdict: GatewayVerdict,
    /// One for each listener.
    pub places: Vec<Option<Place>>,
    pub client: Client,
}

#[derive(Clone, Copy)]
pub struct Place {
    pub port: usize,
    pub door: usize,
    /// Whether this process serves it. What it would serve counts either way, so that replicas judge alike.
    pub is_served: bool,
}

/// How a Gateway shows itself to back ends that speak TLS.
pub struct Client {
    pub identity: Option<Arc<CertifiedKey>>,
    /// It is to have one, and has none.
    pub is_missing: bool,
    /// 0 if it is to have none.
    pub version: u64,
}

/// One plan for each of the world's Gateways. The doors have no sites yet.
pub fn place(world: &World, owners: Owners, stock: &Stock) -> (Doors, Vec<Plan>) {
    let gateways = &world.objects.gateways;
    let materials = |at: usize| Materials { world, secrets: &stock.secrets, from: gateways[at].referrer() };
    let mut plans = Vec::from_iter((0..gateways.len()).map(|at| Plan::new(&gateways[at], &materials(at))));
    let published = Vec::from_iter(stock.settings.publish_addresses.iter().map(|it| Address::published(it)));
    let mut doors = Doors { owners, ..Doors::default() };

    let mut turns = Vec::new();
    for (at, gateway) in gateways.iter().enumerate() {
        let since = |listener: &Listener| gateway.claimant.since.get(&spelled(&listener.host)).copied();
        turns.extend(gateway.listeners.iter().enumerate().map(|(own, listener)| (since(listener), at, own)));
    }
    turns.sort_by_key(|(since, ..)| since.unwrap_or(Timestamp::MAX));
    for (since, at, own) in turns {
        let (gateway, Plan { verdict, places, .. }) = (&gateways[at], &mut plans[at]);
        let (listener, judged) = (&gateway.listeners[own], &mut verdict.listeners[own]);
        let door = judged.equip(gateway, listener, &materials(at), &doors.owners);
        match doors.admit(door, (gateway, listener), since.is_some(), &stock.settings) {
            Ok((port, door)) => {
                let is_here = gateway.addresses.is_empty() || published.iter().any(|it| gateway.accepts_address(it));
                let is_equipped =
                    listener.protocol == Some(Protocol::Http) || !doors.doors[door].certificates.is_empty();
                let is_served = is_here && is_equipped && verdict.refused.is_none() && judged.refused.is_none();
                places[own] = Some(Place { port, door, is_served });
            }
            Err(fault) => {
                judged.conflict = Some(fault.clone()).filter(|fault| fault.reason == "HostnameConflict");
                judged.refused.get_or_insert(fault);
            }
        }
    }
    plans.iter_mut().for_each(Plan::note_overlaps);
    (doors, plans)
}

impl Plan {
    fn new(gateway: &Arc<Gateway>, materials: &Materials) -> Self {
        let reference = gateway.tls.backend.client_certificate_ref.as_ref();
        let (identity, unresolved) = reference.map(|it| materials.identity(it, CLIENT_CERTIFICATE)).unwrap_or_default();
        let version = reference.map_or(0, |_| digest(&identity.as_ref().map(|it| &it.cert)) | 1);
        let client = Client { is_missing: reference.is_some() && identity.is_none(), identity, version };
        let refused = materials.world.class_fault.clone().or(gateway.fault.clone());
        let listeners = gateway.listeners.iter().map(|_| ListenerVerdict::default()).collect();
        let verdict = GatewayVerdict { spec: gateway.clone(), refused, unresolved, listeners };
        Self { verdict, places: vec![None; gateway.listeners.len()], client }
    }

    fn note_overlaps(&mut self) {
        let listeners = &self.verdict.spec.listeners;
        let secured = listeners.iter().zip(&self.places).enumerate().filter_map(|(own, (listener, place))| {
            (listener.protocol == Some(Protocol::Https)).then_some((own, place.as_ref()?.port, &*listener.host))
        });
        let secured = Vec::from_iter(secured);
        for &(own, port, host) in &secured {
            let mut others = secured.iter().filter(|other| other.0 != own && other.1 == port);
            self.verdict.listeners[own].overlaps = others.any(|(.., other)| covers(host, other) || covers(other, host));
        }
    }
}

impl ListenerVerdict {
    /// Judges what a listener refers to, and makes its door of that.
    fn equip(&mut self, gateway: &Gateway, listener: &Listener, materials: &Materials, owners: &Owners) -> Door {
        let namespace = gateway.meta.name.namespace.clone();
        let sharer = owners.owner(&listener.host).filter(|it| !listener.host.is_empty() && it.welcomes(&namespace));
        let sharer = sharer.map(|owner| owner.namespace.clone());
        let mut door = Door { namespace, host: listener.host.clone(), sharer, ..Door::default() };
        self.refused.clone_from(&listener.fault);
        if listener.protocol == Some(Protocol::Https) && listener.fault.is_none() {
            if listener.certificates.is_empty() {
                self.idle = Some(Fault::new("InvalidCertificateRef", "an HTTPS listener needs tls.certificateRefs"));
            }
            for reference in &listener.certificates {
                let (certificate, fault) = materials.identity(reference, CERTIFICATE);
                door.certificates.extend(certificate);
                self.idle = self.idle.take().or(fault);
            }
            self.unresolved.clone_from(&self.idle);
            match self.client_check(gateway, listener, materials) {
                Ok(check) => door.client_check = check.map(Arc::new),
                Err(fault) => self.refused = Some(fault),
            }
        }
        if let Some(kind) = &listener.unknown_kind {
            let why = format!("only HTTPRoutes and GRPCRoutes are supported, and no {kind}");
            self.unresolved.get_or_insert(Fault::new("InvalidRouteKinds", why));
        }
        door
    }

    fn client_check(
        &mut self,
        gateway: &Gateway,
        listener: &Listener,
        materials: &Materials,
    ) -> Result<Option<ClientCheck>, Fault> {
        let Some(validation) = gateway.validation(listener) else { return Ok(None) };
        if validation.mode != ValidationMode::AllowValidOnly {
            return Err(Fault::unsupported("the mode AllowInsecureFallback is not supported: use AllowValidOnly"));
        }
        let (authorities, fault) = materials.authorities(&validation.ca_certificate_refs, CA_OF_CLIENTS);
        self.unresolved = self.unresolved.take().or(fault.clone());
        let missing = || fault.map_or_else(|| "it has no caCertificateRefs".into(), |it| it.message.to_string());
        let check = authorities.ok_or_else(missing).and_then(|authorities| ClientCheck::new(&authorities, false));
        check.map(Some).map_err(|why| Fault::new("NoValidCACertificate", why))
    }
}

impl Doors {
    /// Gives the indexes of its port and of the door. `is_granted` is whether the hub has given its Gateway its host.
    fn admit(
        &mut self,
        door: Door,
        (gateway, listener): (&Gateway, &Listener),
        is_granted: bool,
        settings: &Settings,
    ) -> Result<(usize, usize), Fault> {
        let conflict = |why: &str| Err(Fault::new("HostnameConflict", why));
        let number = socket(listener, settings).ok_or_else(|| no_port(listener))?;
        let is_twin = |other: &&Listener| other.host == listener.host && socket(other, settings) == Some(number);
        if gateway.listeners.iter().filter(is_twin).count() > 1 {
            return conflict("another of the Gateway's listeners has this hostname, on the same port of the ingress");
        }
        let refusal = self.owners.refusal_to(&door.namespace, &spelled(&door.host), is_granted);
        let known = self.ports.iter().position(|port| port.number == number);
        let at = known.unwrap_or_else(|| {
            self.ports.push(Port { number, named: HashMap::new(), open: None, brought: HashMap::new() });
            self.ports.len() - 1
        });
        let (port, index) = (&mut self.ports[at], self.doors.len());
        match refusal {
            // Without the hosts that nobody names, it still has those that its routes bring.
            refusal if door.host.is_empty() => port.open = port.open.or(refusal.is_none().then_some(index)),
            Some(why) => return gateway.fault.clone().map_or_else(|| conflict(&why), Err),
            None if port.named.contains_key(&door.host) => {
                return conflict("another Gateway had this hostname first, on the same port of the ingress");
            }
            None => drop(port.named.insert(door.host.clone(), index)),
        }
        self.doors.push(door);
        Ok((at, index))
    }
}

/// The first port of each protocol also stands for its usual one, which a Service or a balancer maps to it.
fn socket(listener: &Listener, settings: &Settings) -> Option<u16> {
    let (addresses, others, usual) = match listener.protocol? {
        Protocol::Http => (&settings.http, &settings.https, 80),
        Protocol::Https => (&settings.https, &settings.http, 443),
    };
    let own = addresses.iter().find(|address| address.port() == listener.port);
    let number = own.or(addresses.first().filter(|_| listener.port == usual))?.port();
    // Requests are told apart by the number alone, so one with both protocols would let plain ones past TLS.
    others.iter().all(|other| other.port() != number).then_some(number)
}

/// It names none of this process's ports, which another replica's need not be.
fn no_port(listener: &Listener) -> Fault {
    let (flag, usual) = if listener.protocol == Some(Protocol::Https) { ("--https", 443) } else { ("--http", 80) };
    let why = format!("the ingress has no {flag} on port {}: add one, or use {usual} for its first", listener.port);
    Fault::new("PortUnavailable", why)
}
