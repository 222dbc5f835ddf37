//! The back ends that routes lead to, and the endpoints that each has now.
//!
//! A route holds a handle, and a request looks the endpoints up at each attempt. So pods come and go without touching a
//! route, and a back end is followed for as long as any request may still need it.

mod pick;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use flotilla_api::traffic::AUTH_FOR;

pub use self::pick::Pick;
use super::meters::{Listing, Meters, Reading};
use crate::backends::{Changes, Fault, Follower, Group, Target};
use crate::compact::exactly;

#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Destination {
    Service {
        target: Target,
        /// Clusters that get none of its traffic.
        blocked: Box<[String]>,
        /// For sticky sessions: what keeps a cookie from giving an address away. The same on every replica.
        salt: Option<Box<str>>,
    },
    /// A ServiceImport, with the name of its port. The hub need not have its Service.
    Import(Target),
    /// A Service that a namespace asks about its visitors.
    Auth {
        target: Target,
        asker: String,
    },
    Outside {
        host: String,
        port: u16,
    },
}

pub struct Backend {
    pub destination: Arc<Destination>,
    index: usize,
}

#[derive(Default)]
pub struct Endpoints {
    pub groups: Box<[Group]>,
    /// One for each group, or none for what is not a Service.
    pub listings: Box<[Listing]>,
    /// If there is one, waiting for an endpoint is no use.
    pub fault: Option<Box<Fault>>,
    pub is_exported: bool,
    pub wants_http2: bool,
    tokens: Option<Box<Tokens>>,
}

/// What cookies hold in place of addresses.
#[derive(Default)]
struct Tokens {
    addresses: HashMap<u64, Pick>,
    tokens: HashMap<SocketAddr, u64>,
}

/// The endpoints of every back end, at one moment.
#[derive(Clone, Default)]
pub struct Directory(Vec<Option<(Arc<Destination>, Arc<Endpoints>)>>);

pub struct Backends {
    handles: HashMap<Arc<Destination>, Arc<Backend>>,
    directory: Directory,
    free: Vec<usize>,
    /// Those that have never been resolved.
    new: Vec<usize>,
    meters: Meters,
}

impl Destination {
    pub fn service(target: Target) -> Self {
        Self::Service { target, blocked: Box::default(), salt: None }
    }

    pub fn target(&self) -> Option<&Target> {
        match self {
            Self::Service { target, .. } | Self::Import(target) | Self::Auth { target, .. } => Some(target),
            Self::Outside { .. } => None,
        }
    }
}

impl Backends {
    pub fn new(meters: Meters) -> Self {
        Self { handles: HashMap::new(), directory: Directory::default(), free: Vec::new(), new: Vec::new(), meters }
    }

    /// A new one has endpoints after the next [`Self::resolve`].
    pub fn get(&mut self, destination: Destination) -> Arc<Backend> {
        if let Some(known) = self.handles.get(&destination) {
            return known.clone();
        }
        let (destination, slots) = (Arc::new(destination), &mut self.directory.0);
        let index = self.free.pop().unwrap_or(slots.len());
        slots.resize(slots.len().max(index + 1), None);
        slots[index] = Some((destination.clone(), Arc::default()));
        self.new.push(index);
        self.handles.entry(destination.clone()).or_insert(Arc::new(Backend { destination, index })).clone()
    }

    /// Says whether there was any to resolve.
    pub fn resolve(&mut self, follower: &Follower, changes: Option<&Changes>) -> bool {
        let (mut new, mut any) = (std::mem::take(&mut self.new), false);
        new.sort_unstable();
        for (index, slot) in self.directory.0.iter_mut().enumerate() {
            let Some((destination, endpoints)) = slot else { continue };
            let has_changed =
                |target: &Target| changes.is_some_and(|it| it.concern(&target.namespace, &target.service));
            if matches!(changes, Some(Changes::All))
                || new.binary_search(&index).is_ok()
                || destination.target().is_some_and(has_changed)
            {
                *endpoints = Arc::new(Endpoints::of(destination, follower, &self.meters));
                any = true;
            }
        }
        any
    }

    /// Stops following those that no route and no request holds. Says whether there were any.
    pub fn forget_unused(&mut self) -> bool {
        let before = self.free.len();
        for (_, backend) in self.handles.extract_if(|_, backend| Arc::strong_count(backend) == 1) {
            self.directory.0[backend.index] = None;
            self.free.push(backend.index);
        }
        self.meters.forget_unused();
        self.free.len() > before
    }

    pub fn directory(&self) -> Directory {
        self.directory.clone()
    }
}

impl Directory {
    /// `None` if this is older than the handle.
    pub fn of(&self, backend: &Backend) -> Option<&Endpoints> {
        let (destination, endpoints) = self.0.get(backend.index)?.as_ref()?;
        Arc::ptr_eq(destination, &backend.destination).then_some(endpoints)
    }

    pub fn groups_of(&self, meter: &Reading) -> impl Iterator<Item = &Group> {
        let all = self.0.iter().flatten().flat_map(|(_, endpoints)| endpoints.groups.iter().zip(&endpoints.listings));
        all.filter(|(_, listing)| meter.is_of(listing)).map(|(group, _)| group)
    }

    pub fn groups(&self) -> impl Iterator<Item = &Group> {
        self.0.iter().flatten().flat_map(|(_, endpoints)| &endpoints.groups)
    }
}

impl Endpoints {
    fn of(destination: &Destination, follower: &Follower, meters: &Meters) -> Self {
        match destination {
            Destination::Service { target, blocked, salt } => {
                let mut endpoints = Self::of_service(target, follower.resolve(target), blocked, follower, meters);
                endpoints.tokens = salt.as_ref().map(|salt| Tokens::of(salt, target, &endpoints).into());
                endpoints
            }
            Destination::Import(target) => {
                let endpoints = Self::of_service(target, follower.resolve_import(target), &[], follower, meters);
                Self { is_exported: follower.is_imported(target), ..endpoints }
            }
            Destination::Auth { target, asker } if follower.authenticates_for(target, asker) => {
                Self::of_service(target, follower.resolve(target), &[], follower, meters)
            }
            Destination::Auth { target, asker } => {
                let Target { namespace, service: name, .. } = target;
                let detail =
                    format!("the hub has no Service {namespace}/{name} with the annotation {AUTH_FOR}: {asker}");
                Self::faulty(Fault { cause: "its Service is missing, or is not open to this namespace", detail })
            }
            Destination::Outside { host, port } => {
                let addresses = exactly(follower.outside_addresses(host).into_iter().map(|ip| (ip, *port).into()));
                let group = Group { cluster: Arc::default(), weight: 1, standby: false, addresses };
                let groups = exactly(Some(group).filter(|group| !group.addresses.is_empty()));
                Self { groups, ..Self::default() }
            }
        }
    }

    fn of_service(
        target: &Target,
        groups: Result<Vec<Group>, Fault>,
        blocked: &[String],
        follower: &Follower,
        meters: &Meters,
    ) -> Self {
        let mut groups = match groups {
            Ok(groups) => groups,
            Err(fault) => return Self::faulty(fault),
        };
        groups.retain(|group| blocked.iter().all(|name| **name != *group.cluster));
        Self {
            listings: groups
                .iter()
                .map(|group| meters.list(&target.namespace, follower.exported_name(target), &group.cluster))
                .collect(),
            groups: exactly(groups),
            is_exported: follower.is_exported(target),
            wants_http2: follower.wants_http2(target),
            ..Self::default()
        }
    }

    fn faulty(fault: Fault) -> Self {
        Self { fault: Some(fault.into()), ..Self::default() }
    }

    pub fn by_token(&self, token: u64) -> Option<Pick> {
        self.tokens.as_ref()?.addresses.get(&token).copied()
    }

    pub fn token(&self, address: SocketAddr) -> Option<u64> {
        self.tokens.as_ref()?.tokens.get(&address).copied()
    }
}

impl Tokens {
    fn of(salt: &str, target: &Target, endpoints: &Endpoints) -> Self {
        let mut all = Self::default();
        for pick in endpoints.all() {
            let token = fingerprint(format!("{salt} {target} {}", pick.address).as_bytes());
            all.addresses.insert(token, pick);
            all.tokens.insert(pick.address, token);
        }
        all
    }
}

/// The same in every process and every release.
pub fn fingerprint(bytes: &[u8]) -> u64 {
    digest(&SHA256, bytes).as_ref().iter().take(8).fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}
