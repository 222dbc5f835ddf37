//! What the ingress tells the hub: the readings of its meters.

use flotilla_api::karmada::front_door::Counts;

use super::meters::{BUCKETS, Reading};
use crate::report::Sighting;

impl Sighting for Reading {
    fn place(&self) -> [&str; 3] {
        self.names()
    }

    fn is_listed(&self) -> bool {
        self.is_listed
    }

    fn has_requests_in_flight(&self) -> bool {
        self.in_flight > 0
    }

    fn counts(&self, slow_after_milliseconds: Option<u32>) -> Counts {
        let (failures, buckets) = (self.failures(), self.buckets());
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
    use crate::ingress::meters::Meters;

    #[test]
    fn every_latency_that_a_gate_may_name_is_counted_exactly() {
        for limit in LATENCIES {
            let meters = Meters::new(1);
            let (listing, exactly) = (meters.list("shop", "web", "east"), Duration::from_millis(limit.into()));
            for took in [Duration::ZERO, exactly, exactly + Duration::from_micros(1), Duration::from_hours(1)] {
                listing.begin(0).count(took, took.is_zero());
            }
            assert_eq!(meters.read()[0].counts(Some(limit)), Counts { requests: 4, failures: 1, slow: 2 }, "{limit}");
        }
    }
}
