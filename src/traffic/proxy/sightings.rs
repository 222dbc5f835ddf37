//! What the proxy tells the hub: which clusters its pools lead to, and to which it still has connections.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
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
    listed: Arc<Vec<IpAddr>>,
    /// By their place in memory. One that has left its pool lives as long as its connections.
    all: HashMap<usize, Weak<Server>>,
}

pub struct Seen {
    place: Place,
    listed: Arc<Vec<IpAddr>>,
    busy: Vec<IpAddr>,
}

impl Sightings {
    /// `plan` was made from `answers`.
    pub fn follow(&self, plan: &Plan, answers: &Answers) {
        let mut places = self.0.lock();
        for servers in places.values_mut() {
            servers.listed = Arc::default();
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
                Arc::make_mut(&mut servers.listed).extend(group.addresses.iter().map(|address| address.ip()));
                let own = group.addresses.iter().filter_map(|address| members.get(address));
                servers.all.extend(own.map(|server| (Arc::as_ptr(server).addr(), Arc::downgrade(server))));
            }
        }
        places.retain(|_, servers| !servers.all.is_empty());
    }

    pub fn read(&self) -> Vec<Seen> {
        let seen = |(place, servers): (&Place, &Servers)| {
            let busy = servers.all.values().filter_map(Weak::upgrade).filter(|it| it.open.load(Relaxed) > 0);
            Seen {
                place: place.clone(),
                listed: servers.listed.clone(),
                busy: busy.map(|it| it.address.ip()).collect(),
            }
        };
        self.0.lock().iter().map(seen).collect()
    }
}

impl Sighting for Seen {
    fn place(&self) -> [&str; 3] {
        self.place.each_ref().map(String::as_str)
    }

    fn is_listed(&self) -> bool {
        !self.listed.is_empty()
    }

    fn has_requests_in_flight(&self) -> bool {
        !self.busy.is_empty()
    }

    fn listed_addresses(&self) -> Vec<IpAddr> {
        self.listed.to_vec()
    }

    fn busy_addresses(&self) -> Vec<IpAddr> {
        self.busy.clone()
    }

    /// It sees no requests.
    fn counts(&self, _: Option<u32>) -> Counts {
        Counts::default()
    }
}
