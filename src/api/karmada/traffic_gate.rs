//! What a rollout's stage asks of the requests that the ingress sends to each of its clusters. Not in Karmada.

use serde::{Deserialize, Serialize};

use super::front_door::{Counts, Question, Topic};
use super::rollout::ClusterProgress;

/// The latencies that the ingress counts exactly, in milliseconds. A guess between two could undo a good release.
pub const LATENCIES: [u32; 12] = [5, 10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 30_000];
const DEFAULT_MIN_REQUESTS: u64 = 100;
const DEFAULT_PERCENTILE: u32 = 99;
const MILLION: u32 = 1_000_000;
const PER_PERCENT: u32 = MILLION / 100;

wire_structs! {
    TrafficGate {
        required {
            /// In the template's namespace.
            service: String,
        }
        optional {
            /// Such as `0.5%`.
            max_error_rate: String,
            max_latency_milliseconds: Option<u32>,
            latency_percentile: Option<u32>,
            min_requests: Option<u64>,
        }
    }

    /// Of one cluster, since it became healthy on the revision.
    TrafficProgress {
        required { verdict: TrafficVerdict }
        optional { counts: Counts }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum TrafficVerdict {
    #[default]
    TooFewRequests,
    /// So far.
    WithinLimits,
    /// And so it was when its stage passed.
    Passed,
    Exceeded,
}

impl TrafficGate {
    pub fn least_requests(&self) -> u64 {
        self.min_requests.unwrap_or(DEFAULT_MIN_REQUESTS).max(1)
    }

    /// Which limit the requests are beyond, in words. A malformed rate, as a binding written by hand may have, is 0.
    pub fn breach(&self, Counts { requests, failures, slow }: Counts) -> Option<String> {
        let exceeds =
            |part: u64, most: u32| u128::from(part) * u128::from(MILLION) > u128::from(requests) * u128::from(most);
        let Self { service, max_error_rate: rate, .. } = self;
        if !rate.is_empty() && exceeds(failures, per_million(rate).unwrap_or(0)) {
            return Some(format!("{failures} of {requests} requests to Service {service} failed, and {rate} may"));
        }
        let latency = self.max_latency_milliseconds?;
        let may = 100u32.saturating_sub(self.latency_percentile.unwrap_or(DEFAULT_PERCENTILE));
        exceeds(slow, may * PER_PERCENT).then(|| {
            format!("{slow} of {requests} requests to Service {service} took over {latency} ms, and {may}% may")
        })
    }

    /// What the hub asks the ingress, for as long as it counts the requests to `cluster`.
    pub fn question(&self, namespace: &str, cluster: &ClusterProgress) -> Option<Question> {
        let since =
            cluster.since.as_ref().filter(|_| cluster.traffic.as_ref().is_some_and(TrafficProgress::is_open))?;
        Some(Question {
            pods: None,
            namespace: namespace.into(),
            service: self.service.clone(),
            cluster: cluster.name.clone(),
            round: format!("{}@{since}", cluster.revision),
            topic: Topic::Counts { slow_after_milliseconds: self.max_latency_milliseconds },
        })
    }
}

impl TrafficProgress {
    pub fn is_open(&self) -> bool {
        matches!(self.verdict, TrafficVerdict::TooFewRequests | TrafficVerdict::WithinLimits)
    }
}

/// Reads a percentage below 100%, with up to four decimals.
pub fn per_million(text: &str) -> Option<u32> {
    let number = text.strip_suffix('%')?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, "0"));
    let is_plain = |part: &str, most| (1..=most).contains(&part.len()) && part.bytes().all(|it| it.is_ascii_digit());
    (is_plain(whole, 2) && is_plain(fraction, 4)).then(|| format!("{whole}{fraction:0<4}").parse().ok())?
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_rate_is_read_exactly_or_not_at_all() {
        for (text, expected) in [("0%", 0), ("1%", 10_000), ("0.05%", 500), ("99.9999%", 999_999)] {
            assert_eq!(per_million(text), Some(expected), "{text}");
        }
        for text in ["", "%", "1", "0.01", "100%", "-1%", "+1%", ".5%", "1.%", "1,5%", "1 %", "0.00001%", "1e1%"] {
            assert_eq!(per_million(text), None, "{text}");
        }
    }

    #[test]
    fn a_limit_may_be_reached_but_not_passed() {
        for (gate, failures, slow, expected) in [
            (json!({"maxErrorRate": "0.5%"}), 5, 1000, None),
            (json!({"maxErrorRate": "0.5%"}), 6, 0, Some("6 of 1000 requests to Service  failed, and 0.5% may")),
            (json!({"maxErrorRate": "much"}), 1, 0, Some("1 of 1000")),
            (json!({"maxLatencyMilliseconds": 250}), 1000, 10, None),
            (json!({"maxLatencyMilliseconds": 250}), 0, 11, Some("took over 250 ms, and 1% may")),
            (json!({"maxLatencyMilliseconds": 250, "latencyPercentile": 50}), 0, 500, None),
        ] {
            let breach = from_value::<TrafficGate>(gate).unwrap().breach(Counts { requests: 1000, failures, slow });
            assert_eq!(breach.is_some(), expected.is_some(), "{breach:?}");
            assert!(breach.as_ref().zip(expected).is_none_or(|(said, part)| said.contains(part)), "{breach:?}");
        }
    }
}
