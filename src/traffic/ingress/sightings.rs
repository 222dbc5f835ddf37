//! What the ingress tells the hub: the readings of its meters.

use std::net::IpAddr;
use std::sync::{Arc, Weak};

use flotilla_api::karmada::front_door::Counts;
use parking_lot::Mutex;

use super::Snapshot;
use super::meters::{BUCKETS, Meters, Reading};
use crate::report::Sighting;

pub struct Lookout {
    meters: Meters,
    /// A worker may still choose from one that is not the latest.
    snapshots: Mutex<Vec<Weak<Snapshot>>>,
}

pub struct Seen {
    reading: Reading,
    lookout: Arc<Lookout>,
}

impl Lookout {
    pub fn new(meters: Meters) -> Arc<Self> {
        Arc::new(Self { meters, snapshots: Mutex::default() })
    }

    /// Before any worker gets it.
    pub(super) fn follow(&self, snapshot: &Arc<Snapshot>) {
        let mut snapshots = self.snapshots.lock();
        snapshots.retain(|old| old.strong_count() > 0);
        snapshots.push(Arc::downgrade(snapshot));
    }

    pub fn look(self: &Arc<Self>) -> Vec<Seen> {
        self.meters.read().into_iter().map(|reading| Seen { reading, lookout: self.clone() }).collect()
    }
}

impl Sighting for Seen {
    fn place(&self) -> [&str; 3] {
        self.reading.names()
    }

    fn is_listed(&self) -> bool {
        self.reading.is_listed
    }

    fn has_requests_in_flight(&self) -> bool {
        self.reading.in_flight > 0
    }

    fn listed_addresses(&self) -> Vec<IpAddr> {
        let snapshots = Vec::from_iter(self.lookout.snapshots.lock().iter().filter_map(Weak::upgrade));
        let groups = snapshots.iter().flat_map(|snapshot| snapshot.directory.groups_of(&self.reading));
        groups.flat_map(|group| &group.addresses).map(|address| address.ip()).collect()
    }

    fn busy_addresses(&self) -> Vec<IpAddr> {
        self.lookout.meters.busy_addresses(&self.reading)
    }

    fn counts(&self, slow_after_milliseconds: Option<u32>) -> Counts {
        let (failures, buckets) = (self.reading.failures(), self.reading.buckets());
        let slow = slow_after_milliseconds.map_or(0, |limit| {
            let quick = BUCKETS.partition_point(|bound| *bound <= u64::from(limit) * 1000);
            buckets[quick..].iter().sum()
        });
        Counts { requests: buckets.iter().sum(), failures, slow }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use flotilla_api::karmada::traffic_gate::LATENCIES;

    use super::*;

    #[test]
    fn every_latency_that_a_gate_may_name_is_counted_exactly() {
        for limit in LATENCIES {
            let meters = Meters::new(1);
            let (listing, exactly) = (meters.list("shop", "web", "east"), Duration::from_millis(limit.into()));
            for took in [Duration::ZERO, exactly, exactly + Duration::from_micros(1), Duration::from_hours(1)] {
                listing.begin(&meters.flights_of(0), [10, 0, 0, 1].into()).count(took, took.is_zero());
            }
            let counts = Lookout::new(meters).look()[0].counts(Some(limit));
            assert_eq!(counts, Counts { requests: 4, failures: 1, slow: 2 }, "{limit}");
        }
    }
}
