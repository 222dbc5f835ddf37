//! Whether a copy that may go must first wait for its requests, and whether a cluster's traffic may be taken away.
//!
//! No wait outlasts the limit, whatever a front door says or fails to say.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use flotilla_api::generated_name::{ALPHABET, LONGEST_STEM, RANDOM_LETTERS};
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
pub struct Lane {
    /// The replica that is furthest behind, and what it says. None if it has yet to answer.
    pub door: String,
    pub flow: Option<Flow>,
    pub sharing: Option<Sharing>,
}

/// The Service has other pods in the cluster, so only the copy's own lose their traffic.
#[derive(Clone, Debug, PartialEq)]
pub struct Sharing {
    /// Whose those are, in words.
    pub with: String,
    /// If they all leave, the whole cluster is withdrawn, which also holds where the member chooses the pod.
    pub is_leaving: bool,
    pub own_pods: BTreeSet<IpAddr>,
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
    let why = services.iter().find_map(|(service, Lane { door, flow, sharing })| match (sharing, flow) {
        (Some(Sharing { with, is_leaving, .. }), _) if *is_leaving || !clock.has_passed(since, SETTLE) => {
            Some(format!("{with} is behind Service {service} too, and may leave with it"))
        }
        (Some(sharing), _) if sharing.own_pods.is_empty() => None,
        (_, None) => Some(format!("the front door {door} has yet to report on Service {service}")),
        (_, Some(Flow::Sending)) => Some(format!("the front door {door} still sends to Service {service} there")),
        (_, Some(Flow::Ending)) => Some(format!("requests from {door} to Service {service} have yet to end")),
        (_, Some(Flow::Alone)) if has_successor => Some(format!("no other cluster serves Service {service} yet")),
        (_, Some(Flow::Alone | Flow::Ended)) => None,
    });
    let Some(why) = why else { return Wait::Over };
    if clock.has_run_out(since, SignedDuration::try_from(limit).unwrap_or(SignedDuration::MAX), LISTEN) {
        return Wait::CutShort(why);
    }
    let names = services.keys().cloned().collect();
    let pods = services.into_iter().filter_map(|(name, lane)| Some((name, lane.sharing?.own_pods))).collect();
    Wait::For(Withdrawal { namespace, services: names, pods, since: time::format(since) }, why)
}

/// Whether a workload's controller gives its pods such names.
pub fn is_pod_of(pod: &str, kind: &str, workload: &str) -> bool {
    let is_random = |text: &str| text.bytes().all(|letter| ALPHABET.contains(&letter));
    let prefix = format!("{workload}-");
    match kind {
        "Pod" => return pod == workload,
        "StatefulSet" => return pod.strip_prefix(&prefix).is_some_and(|ordinal| ordinal.parse::<u32>().is_ok()),
        _ => {}
    }
    let parts = pod.split_at_checked(pod.len().saturating_sub(RANDOM_LETTERS));
    let Some((stem, _)) = parts.filter(|(_, end)| is_random(end)) else { return false };
    let is_cut = stem.len() == LONGEST_STEM;
    match (stem.strip_prefix(&prefix), kind) {
        // Its ReplicaSet's hash comes between.
        (Some(rest), "Deployment") if is_cut => is_random(rest.trim_end_matches('-')),
        (Some(rest), "Deployment") => rest.strip_suffix('-').is_some_and(|hash| hash.len() >= 5 && is_random(hash)),
        (Some(rest), _) => rest.is_empty(),
        (None, _) => is_cut && prefix.starts_with(stem),
    }
}

/// Winds down a Service's pods in the clusters that it is leaving, unless that leaves none that is ready.
/// Routes to the hub's Service cannot use the clusters that are `import_only`, so those stand in only for each other.
pub fn withdraw(reports: &mut BTreeMap<String, Report>, leaving: &[String], import_only: &BTreeSet<String>) {
    let staying = reports.iter().filter(|(cluster, report)| !leaving.contains(cluster) && report.ready_pods() > 0);
    let Some(is_service_served) = staying.map(|(cluster, _)| !import_only.contains(cluster)).max() else { return };
    for (cluster, report) in reports {
        if leaving.contains(cluster) && (is_service_served || import_only.contains(cluster)) {
            report.wind_down(|_| true);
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
        let own = |flow| Lane { door: "door-1".into(), flow, sharing: None };
        let shared = |is_leaving, pods, flow| {
            let own_pods = (0..pods).map(|host| IpAddr::from([10, 0, 0, host])).collect();
            Lane { sharing: Some(Sharing { with: "Deployment api".into(), is_leaving, own_pods }), ..own(flow) }
        };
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
            (shared(false, 1, Some(Flow::Ended)), true, 101, 0, "waits"),
            (shared(false, 1, Some(Flow::Ended)), true, 102, 0, "over"),
            (shared(false, 1, Some(Flow::Ending)), true, 159, 0, "waits"),
            (shared(false, 1, None), true, 159, 0, "waits"),
            (shared(false, 0, None), true, 102, 0, "over"),
            (shared(true, 1, Some(Flow::Ended)), true, 159, 0, "waits"),
            (shared(true, 1, Some(Flow::Ended)), true, 160, 0, "cut short"),
        ] {
            let services = vec!["done".into(), "web".into()];
            let pods = lane.sharing.iter().map(|sharing| ("web".into(), sharing.own_pods.clone())).collect();
            let earlier = Withdrawal { namespace: "shop".into(), services, pods, since: time::format(at(100)) };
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
    fn a_pod_is_known_by_its_name_also_beside_a_workload_whose_name_begins_alike() {
        let (long, longer) = ("a".repeat(52), "b".repeat(70));
        let workloads = [
            ("Deployment", "web", "web-7d9f8b6c54-x2k4q".to_owned()),
            ("Deployment", "web-canary", "web-canary-5b4c7d9f8-zzk4q".into()),
            ("DaemonSet", "web-db", "web-db-x2k4q".into()),
            ("ReplicaSet", "web", "web-x2k4q".into()),
            ("StatefulSet", "web", "web-10".into()),
            ("StatefulSet", "web-1", "web-1-0".into()),
            ("Pod", "web", "web".into()),
            ("Deployment", &long, format!("{long}-7d9f8x2k4q")),
            ("Deployment", &longer, format!("{}x2k4q", &longer[..58])),
        ];
        for (kind, name, own) in &workloads {
            for (.., pod) in &workloads {
                assert_eq!(is_pod_of(pod, kind, name), pod == own, "{pod} of {kind} {name}");
            }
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
