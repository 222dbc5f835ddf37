//! What the ingress sees of each Service in each cluster: requests in flight, failures and latency.
//!
//! A request begins only under a listing. So a meter that is not listed and has nothing in flight stays quiet.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use parking_lot::Mutex;
use slab::Slab;

use super::shards::{Seat, Shards};
use crate::compact::{Id, shared};

/// Upper bounds, in microseconds. One more bucket has the rest.
pub const BUCKETS: [u64; 15] = [
    500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 2_500_000, 5_000_000,
    10_000_000, 30_000_000,
];

#[derive(Clone)]
pub struct Meters {
    workers: Arc<[Arc<Flights>]>,
    /// By the namespace and the name of the Service together with the cluster.
    all: Arc<Mutex<HashMap<Id, Arc<Meter>>>>,
}

/// The counts start again from 0 when a meter comes back after a time with no listing.
pub struct Reading {
    meter: Arc<Meter>,
    /// Whether some worker can still choose it.
    pub is_listed: bool,
    pub in_flight: u64,
}

/// Held by every set of endpoints that has the cluster.
pub struct Listing(Arc<Meter>);

/// One request, for as long as it uses the cluster.
pub struct Flight {
    meter: Arc<Meter>,
    flights: Arc<Flights>,
    key: usize,
}

/// One worker's. Only a question about single pods makes another thread take the lock.
pub struct Flights {
    pub seat: Seat,
    /// For each, where its meter is in memory, and its endpoint.
    all: Mutex<Slab<(usize, IpAddr)>>,
}

struct Meter {
    namespace: Arc<str>,
    service: Box<str>,
    cluster: Arc<str>,
    listings: AtomicUsize,
    shards: Shards<COUNTERS>,
}

const BEGUN: usize = 0;
const ENDED: usize = 1;
const FAILURES: usize = 2;
const FIRST_BUCKET: usize = 3;
const COUNTERS: usize = FIRST_BUCKET + BUCKETS.len() + 1;

impl Flights {
    pub fn count(&self) -> usize {
        self.all.lock().len()
    }
}

impl Meters {
    pub fn new(workers: usize) -> Self {
        let flights = |index| Arc::new(Flights { seat: Seat { index, among: workers }, all: Mutex::default() });
        Self { workers: (0..workers).map(flights).collect(), all: Arc::default() }
    }

    pub fn flights_of(&self, worker: usize) -> Arc<Flights> {
        self.workers[worker].clone()
    }

    /// The endpoint of each of its requests in flight.
    pub fn busy_addresses(&self, reading: &Reading) -> Vec<IpAddr> {
        let (wanted, mut found) = (Arc::as_ptr(&reading.meter).addr(), Vec::new());
        for flights in &*self.workers {
            found.extend(flights.all.lock().iter().filter_map(|(_, (meter, ip))| (*meter == wanted).then_some(*ip)));
        }
        found
    }

    pub fn list(&self, namespace: &str, service: &str, cluster: &str) -> Listing {
        let new = || Meter {
            namespace: shared(namespace),
            service: service.into(),
            cluster: shared(cluster),
            listings: 0.into(),
            shards: Shards::default(),
        };
        let id = Id::of(namespace, &format!("{service}/{cluster}"));
        let meter = self.all.lock().entry(id).or_insert_with(|| new().into()).clone();
        meter.listings.fetch_add(1, Relaxed);
        Listing(meter)
    }

    /// One that has no reading is not listed, and has nothing in flight.
    pub fn read(&self) -> Vec<Reading> {
        self.all.lock().values().map(Reading::of).collect()
    }

    pub fn forget_unused(&self) {
        self.all.lock().retain(|_, meter| Arc::strong_count(meter) > 1);
    }
}

impl Reading {
    fn of(meter: &Arc<Meter>) -> Self {
        // First, so that all that began under a listing that has ended is counted as in flight.
        let is_listed = meter.listings.load(Acquire) > 0;
        let ended = meter.shards.sum(ENDED);
        Self { is_listed, in_flight: meter.shards.sum(BEGUN).saturating_sub(ended), meter: meter.clone() }
    }

    pub fn is_of(&self, listing: &Listing) -> bool {
        Arc::ptr_eq(&self.meter, &listing.0)
    }

    pub fn names(&self) -> [&str; 3] {
        [&self.meter.namespace, &self.meter.service, &self.meter.cluster]
    }

    /// Answers from 500 up, gRPC's server errors, and answers that broke off or never came.
    pub fn failures(&self) -> u64 {
        self.meter.shards.sum(FAILURES)
    }

    /// How many had the head of their answer within each of [`BUCKETS`], and not within the one before.
    pub fn buckets(&self) -> [u64; BUCKETS.len() + 1] {
        std::array::from_fn(|at| self.meter.shards.sum(FIRST_BUCKET + at))
    }
}

impl Listing {
    pub fn begin(&self, flights: &Arc<Flights>, endpoint: IpAddr) -> Flight {
        self.0.shards.add(flights.seat, BEGUN, 1);
        let key = flights.all.lock().insert((Arc::as_ptr(&self.0).addr(), endpoint));
        Flight { meter: self.0.clone(), flights: flights.clone(), key }
    }
}

impl Flight {
    pub fn count(&self, took: Duration, has_failed: bool) {
        self.meter.shards.add(self.flights.seat, FIRST_BUCKET + bucket(took), 1);
        self.meter.shards.add(self.flights.seat, FAILURES, has_failed.into());
    }
}

pub fn bucket(took: Duration) -> usize {
    BUCKETS.partition_point(|bound| u128::from(*bound) < took.as_micros())
}

impl Drop for Listing {
    fn drop(&mut self) {
        self.0.listings.fetch_sub(1, Release);
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.meter.shards.add(self.flights.seat, ENDED, 1);
        self.flights.all.lock().remove(self.key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_meter_outlasts_its_listings_for_as_long_as_a_request_is_in_flight() {
        let meters = Meters::new(2);
        let state = || {
            meters.read().pop().map(|it| (it.is_listed, it.in_flight, it.buckets().iter().sum::<u64>(), it.failures()))
        };
        let listings = [(); 2].map(|()| meters.list("shop", "web", "east"));
        let pod = |worker: usize| IpAddr::from([10, 0, 0, worker as u8]);
        let begin = |worker: usize| listings[worker].begin(&meters.flights_of(worker), pod(worker));
        let flight = begin(1);
        begin(0).count(Duration::from_millis(3), true);
        assert_eq!(meters.busy_addresses(&meters.read()[0]), [pod(1)]);
        assert_eq!(state(), Some((true, 1, 1, 1)));
        drop(listings);
        meters.forget_unused();
        assert_eq!(state(), Some((false, 1, 1, 1)));
        drop(flight);
        meters.forget_unused();
        assert_eq!(state(), None);
    }
}
