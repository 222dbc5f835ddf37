//! What the proxy tells the hub: which clusters its pools lead to, and to which it still has connections.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use flotilla_api::karmada::front_door::Counts;
use flotilla_api::karmada::service::DERIVED_PREFIX;
use parking_lot::Mutex;

use super::hub::Answers;
use super::plan::Plan;
use super::pool::Server;
use crate::report::Sighting;

/// A namespace, a Service and a cluster.
type Place = [String; 3];

#[derive(Clone, Default)]
pub struct Sightings(Arc<Mutex<BTreeMap<Place, Servers>>>);

#[derive(Default)]
struct Servers {
    is_listed: bool,
    /// By their place in memory. One that has left its pool lives as long as its connections.
    all: HashMap<usize, Weak<Server>>,
}

pub struct Seen {
    place: Place,
    is_listed: bool,
    has_connections: bool,
}

impl Sightings {
    /// `plan` was made from `answers`.
    pub fn follow(&self, plan: &Plan, answers: &Answers) {
        let mut places = self.0.lock();
        for servers in places.values_mut() {
            servers.is_listed = false;
            servers.all.retain(|_, server| server.strong_count() > 0);
        }
        for pool in &plan.pools {
            let (Some(target), Some(Ok(groups))) = (pool.config.target(), answers.get(&pool.config.name.value)) else {
                continue;
            };
            let members: HashMap<_, _> = pool.members.iter().map(|it| (it.server.address, &it.server)).collect();
            // A derived Service stands for the one that it imports, which is the one that the hub asks about.
            let names = [&*target.service].into_iter().chain(target.service.strip_prefix(DERIVED_PREFIX));
            for (service, group) in names.flat_map(|name| groups.iter().map(move |group| (name, group))) {
                let place = [&*target.namespace, service, &group.cluster].map(String::from);
                let servers = places.entry(place).or_default();
                servers.is_listed = true;
                let own = group.addresses.iter().filter_map(|address| members.get(address));
                servers.all.extend(own.map(|server| (Arc::as_ptr(server).addr(), Arc::downgrade(server))));
            }
        }
        places.retain(|_, servers| !servers.all.is_empty());
    }

    pub fn read(&self) -> Vec<Seen> {
        let seen = |(place, servers): (&Place, &Servers)| Seen {
            place: place.clone(),
            is_listed: servers.is_listed,
            has_connections: servers.all.values().filter_map(Weak::upgrade).any(|it| it.open.load(Relaxed) > 0),
        };
        self.0.lock().iter().map(seen).collect()
    }
}

impl Sighting for Seen {
    fn place(&self) -> [&str; 3] {
        self.place.each_ref().map(String::as_str)
    }

    fn is_listed(&self) -> bool {
        self.is_listed
    }

    fn has_requests_in_flight(&self) -> bool {
        self.has_connections
    }

    /// It sees no requests.
    fn counts(&self, _: Option<u32>) -> Counts {
        Counts::default()
    }
}
