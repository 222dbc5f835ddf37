//! Whether a copy that may go must first wait for its requests, and whether a cluster's traffic may be taken away.
//!
//! No wait outlasts the limit, whatever a front door says or fails to say.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use flotilla_api::karmada::endpoints::Report;
use flotilla_api::karmada::front_door::Flow;
use flotilla_api::karmada::removal::Withdrawal;
use flotilla_api::time;
use jiff::SignedDuration;

use crate::Clock;
use crate::handover::LISTEN;

/// One drain or edit reaches its bindings one by one. The first waits this long for the others to show that they leave.
const SETTLE: SignedDuration = SignedDuration::from_secs(2);

/// The ways by which a front door's requests reach a copy.
#[derive(Clone, Debug, Default)]
pub struct Lanes {
    pub namespace: String,
    /// By Service.
    pub services: BTreeMap<String, Lane>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Lane {
    /// With another workload, in words. A front door can leave out a cluster, but not some of its pods.
    Shared { with: String, is_leaving: bool },
    /// What the replica that is furthest behind says. None if it has yet to answer.
    Own { door: String, flow: Option<Flow> },
}

#[derive(Debug, PartialEq)]
pub(crate) enum Wait {
    Over,
    For(Withdrawal, String),
    /// The time is up, though this was still so.
    CutShort(String),
}

/// `has_successor` says whether another cluster is to serve before this copy goes.
pub(crate) fn wait(
    Lanes { namespace, services }: Lanes,
    earlier: Option<&Withdrawal>,
    has_successor: bool,
    limit: Duration,
    clock: &mut Clock,
) -> Wait {
    let since = earlier.and_then(|earlier| time::parse(&earlier.since)).unwrap_or(clock.now);
    let why = services.iter().find_map(|(service, lane)| match lane {
        Lane::Shared { with, is_leaving } => (*is_leaving || !clock.has_passed(since, SETTLE))
            .then(|| format!("{with} is behind Service {service} too, and may leave with it")),
        Lane::Own { door, flow } => match flow {
            None => Some(format!("the front door {door} has yet to report on Service {service}")),
            Some(Flow::Sending) => Some(format!("the front door {door} still sends to Service {service} there")),
            Some(Flow::Ending) => Some(format!("requests from {door} to Service {service} have yet to end")),
            Some(Flow::Alone) if has_successor => Some(format!("no other cluster serves Service {service} yet")),
            Some(Flow::Alone | Flow::Ended) => None,
        },
    });
    let Some(why) = why else { return Wait::Over };
    if clock.has_run_out(since, SignedDuration::try_from(limit).unwrap_or(SignedDuration::MAX), LISTEN) {
        return Wait::CutShort(why);
    }
    Wait::For(Withdrawal { namespace, services: services.into_keys().collect(), since: time::format(since) }, why)
}

/// Winds down a Service's pods in the clusters that it is leaving, unless that leaves none that is ready.
/// Routes to the hub's Service cannot use the clusters that are `import_only`, so those stand in only for each other.
pub fn withdraw(reports: &mut BTreeMap<String, Report>, leaving: &[String], import_only: &BTreeSet<String>) {
    let staying = reports.iter().filter(|(cluster, report)| !leaving.contains(cluster) && report.ready_pods() > 0);
    let Some(is_service_served) = staying.map(|(cluster, _)| !import_only.contains(cluster)).max() else { return };
    for (cluster, report) in reports {
        if leaving.contains(cluster) && (is_service_served || import_only.contains(cluster)) {
            report.wind_down();
        }
    }
}

#[cfg(test)]
mod tests {
    use flotilla_api::karmada::endpoints::{Endpoint, Group};
    use jiff::Timestamp;

    use super::*;

    #[test]
    fn a_copy_waits_only_for_what_can_still_end_and_never_beyond_the_limit() {
        let own = |flow| Lane::Own { door: "door-1".into(), flow };
        let shared = |is_leaving| Lane::Shared { with: "Deployment api".into(), is_leaving };
        let at = |seconds| Timestamp::UNIX_EPOCH + SignedDuration::from_secs(seconds);
        // The wait began at 100.
        for (lane, has_successor, now, leading_since, expected) in [
            (own(Some(Flow::Ended)), true, 100, 0, "over"),
            (own(None), false, 159, 0, "waits"),
            (own(None), false, 160, 0, "cut short"),
            (own(Some(Flow::Sending)), false, 159, 0, "waits"),
            (own(Some(Flow::Ending)), true, 159, 150, "waits"),
            (own(Some(Flow::Ending)), true, 160, 159, "cut short"),
            (own(Some(Flow::Ending)), true, 504, 500, "waits"),
            (own(Some(Flow::Ending)), true, 505, 500, "cut short"),
            (own(Some(Flow::Alone)), true, 101, 0, "waits"),
            (own(Some(Flow::Alone)), false, 101, 0, "over"),
            (shared(false), true, 101, 0, "waits"),
            (shared(false), true, 102, 0, "over"),
            (shared(true), true, 159, 0, "waits"),
            (shared(true), true, 160, 0, "cut short"),
        ] {
            let services = vec!["done".into(), "web".into()];
            let earlier = Withdrawal { namespace: "shop".into(), services, since: time::format(at(100)) };
            let services = [("done".into(), own(Some(Flow::Ended))), ("web".into(), lane.clone())].into();
            let (lanes, mut clock) =
                (Lanes { namespace: "shop".into(), services }, Clock::new(at(now), at(leading_since)));
            let found = match wait(lanes, Some(&earlier), has_successor, Duration::from_secs(60), &mut clock) {
                Wait::Over => "over",
                Wait::CutShort(_) => "cut short",
                Wait::For(withdrawal, _) => {
                    assert_eq!(withdrawal, earlier);
                    assert!(clock.wake.is_some_and(|wake| wake > at(now)));
                    "waits"
                }
            };
            assert_eq!(found, expected, "{lane:?} at {now}");
        }
    }

    #[test]
    fn the_last_cluster_that_serves_is_never_withdrawn() {
        for (pods, leaving, import_only, expected) in [
            ([2, 1], vec!["a"], vec![], [0, 1]),
            ([2, 0], vec!["a"], vec![], [2, 0]),
            ([2, 1], vec!["a", "b"], vec![], [2, 1]),
            ([2, 1], vec![], vec![], [2, 1]),
            ([2, 1], vec!["a"], vec!["b"], [2, 1]),
            ([2, 1], vec!["a"], vec!["a"], [0, 1]),
            ([2, 1], vec!["a"], vec!["a", "b"], [0, 1]),
        ] {
            let report = |count| {
                let endpoints = (0..count).map(|host| Endpoint::ready_at(format!("10.0.0.{host}"))).collect();
                Report::new([Group { address_type: "IPv4".into(), endpoints, ..Group::default() }])
            };
            let mut reports = BTreeMap::from([("a".into(), report(pods[0])), ("b".into(), report(pods[1]))]);
            let import_only = import_only.into_iter().map(String::from).collect();
            withdraw(&mut reports, &Vec::from_iter(leaving.into_iter().map(String::from)), &import_only);
            assert_eq!(["a", "b"].map(|cluster| reports[cluster].ready_pods()), expected);
        }
    }
}
