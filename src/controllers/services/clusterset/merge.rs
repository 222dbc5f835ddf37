//! Makes one import of the exports of a Service. Pure.
//!
//! Where they disagree the oldest wins, and ports are united as far as one Service can hold them.

use std::collections::BTreeSet;

use flotilla_api::karmada::endpoints::{MAX_PORTS, Port};
use flotilla_api::mcs::{Conflict, Export, ImportSpec};
use flotilla_api::time;
use jiff::Timestamp;

pub struct Candidate<'a> {
    pub cluster: &'a str,
    pub export: &'a Export,
    pub spec: &'a ImportSpec,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Merged {
    pub spec: ImportSpec,
    /// The oldest, whose labels and annotations the import gets.
    pub export: Export,
    pub conflict: Option<Conflict>,
}

type Differs = fn(&Candidate, &Candidate) -> bool;

/// Each with the standard's reason, and its name in a message.
const PROPERTIES: [(&str, &str, Differs); 9] = [
    ("PortConflict", "ports", |a, b| a.spec.ports != b.spec.ports),
    ("TypeConflict", "headlessness", |a, b| a.spec.kind != b.spec.kind),
    ("SessionAffinityConflict", "sessionAffinity", |a, b| a.spec.session_affinity != b.spec.session_affinity),
    ("SessionAffinityConfigConflict", "sessionAffinityConfig", |a, b| {
        a.spec.session_affinity == b.spec.session_affinity
            && a.spec.session_affinity_config != b.spec.session_affinity_config
    }),
    ("LabelsConflict", "exportedLabels", |a, b| a.export.labels != b.export.labels),
    ("AnnotationsConflict", "exportedAnnotations", |a, b| a.export.annotations != b.export.annotations),
    ("InternalTrafficPolicyConflict", "internalTrafficPolicy", |a, b| {
        a.spec.internal_traffic_policy != b.spec.internal_traffic_policy
    }),
    ("TrafficDistributionConflict", "trafficDistribution", |a, b| {
        a.spec.traffic_distribution != b.spec.traffic_distribution
    }),
    ("IPFamilyConflict", "ipFamilies", |a, b| {
        BTreeSet::from_iter(&a.spec.ip_families) != BTreeSet::from_iter(&b.spec.ip_families)
    }),
];

pub fn merge(mut candidates: Vec<Candidate>) -> Option<Merged> {
    candidates.sort_by_cached_key(|one| (time::parse(&one.export.created).unwrap_or(Timestamp::MAX), one.cluster));
    let oldest = candidates.first()?;
    let mut ports = Vec::<Port>::new();
    for port in candidates.iter().flat_map(|one| &one.spec.ports) {
        if ports.len() < MAX_PORTS && ports.iter().all(|held| go_together(held, port)) {
            ports.push(port.clone());
        }
    }
    let spec = ImportSpec { ports, ..oldest.spec.clone() };
    Some(Merged { spec, export: oldest.export.clone(), conflict: conflict(oldest, &candidates) })
}

/// A Service with a port that has no name can have no other.
fn go_together(one: &Port, other: &Port) -> bool {
    !one.name.is_empty()
        && !other.name.is_empty()
        && one.name != other.name
        && (one.port, &one.protocol) != (other.port, &other.protocol)
}

fn conflict(oldest: &Candidate, all: &[Candidate]) -> Option<Conflict> {
    let dissenter = all.iter().find(|other| PROPERTIES.iter().any(|(_, _, differs)| differs(oldest, other)))?;
    let disputed = PROPERTIES.iter().filter(|(_, _, differs)| all.iter().any(|other| differs(oldest, other)));
    let (reasons, names): (Vec<_>, Vec<_>) = disputed.map(|(reason, name, _)| (*reason, *name)).unzip();
    let message = format!(
        "the exports differ in {}, first in cluster {}; the oldest, in cluster {}, decides",
        names.join(", "),
        dissenter.cluster,
        oldest.cluster
    );
    Some(Conflict { reason: reasons.join(","), message })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn spec(ports: &str, mut rest: Value) -> ImportSpec {
        let port = |text: &str| {
            let (name, port) = text.split_once(':').unwrap();
            json!({"name": name, "port": port.parse::<i64>().unwrap(), "protocol": "TCP"})
        };
        rest["ports"] = ports.split(' ').map(port).collect();
        serde_json::from_value(rest).unwrap()
    }

    #[test]
    fn the_oldest_decides_and_the_others_add_the_ports_that_fit() {
        let export = |year: u32| Export { created: format!("{year}-01-01T00:00:00Z"), ..Export::default() };
        let (old, young) = (export(2020), export(2021));
        let sticky =
            json!({"sessionAffinity": "ClientIP", "sessionAffinityConfig": {"clientIP": {"timeoutSeconds": 5}}});
        for (first, second, rest, ports, reason) in [
            ("a:1", "a:1", json!({}), "a:1", None),
            ("a:1", "a:1 b:2", json!({}), "a:1 b:2", Some("PortConflict")),
            ("a:1", "a:2 b:1 c:3", json!({}), "a:1 c:3", Some("PortConflict")),
            (":1", "b:2", json!({}), ":1", Some("PortConflict")),
            ("a:1", ":2", json!({"type": "Headless"}), "a:1", Some("PortConflict,TypeConflict")),
            ("a:1", "a:1", sticky, "a:1", Some("SessionAffinityConflict")),
            ("a:1", "a:1", json!({"ipFamilies": ["IPv6"]}), "a:1", Some("IPFamilyConflict")),
        ] {
            let specs = [spec(second, rest), spec(first, json!({}))];
            let merged = merge(vec![
                Candidate { cluster: "a", export: &young, spec: &specs[0] },
                Candidate { cluster: "b", export: &old, spec: &specs[1] },
            ]);
            let Merged { spec: found, conflict, .. } = merged.unwrap();
            assert_eq!(found, spec(ports, json!({})), "{first} and {second}");
            assert_eq!(conflict.as_ref().map(|it| it.reason.as_str()), reason);
            assert!(conflict.is_none_or(|it| it.message.ends_with("in cluster b, decides")));
        }
    }
}
