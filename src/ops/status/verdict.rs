//! Turns what the replicas said into a report, with a list of what is wrong.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_api::json::Json;
use flotilla_api::replica::Report as ReplicaReport;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::report::{CertificateRow, EtcdRow, MemberRow, ReplicaRow, Report};

/// Leaves are renewed months before this, so it means that renewal fails or that a CA is near its end.
const EXPIRY_WARNING: SignedDuration = SignedDuration::from_hours(30 * 24);
const MAX_CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(30);

pub struct Survey {
    pub replicas: Vec<Replica>,
    pub members: Result<Value, String>,
    /// Otherwise there may be more replicas, and the leader among them.
    pub sees_all: bool,
}

pub struct Replica {
    pub name: String,
    pub url: String,
    pub report: Result<ReplicaReport, String>,
    pub answered: Timestamp,
    /// None if it has no proxy.
    pub proxy: Option<Result<(), String>>,
}

impl Survey {
    pub fn judge(&self) -> Report {
        let mut problems = Vec::new();
        Report {
            replicas: self.replica_rows(&mut problems),
            etcd: self.etcd_rows(&mut problems),
            members: self.member_rows(&mut problems),
            certificates: self.certificate_rows(&mut problems),
            problems,
        }
    }

    fn reports(&self) -> impl Iterator<Item = (&Replica, &ReplicaReport)> {
        self.replicas.iter().filter_map(|replica| Some((replica, replica.report.as_ref().ok()?)))
    }

    fn replica_rows(&self, problems: &mut Vec<String>) -> Vec<ReplicaRow> {
        let mut rows = Vec::new();
        for Replica { name, url, report, answered, proxy } in &self.replicas {
            let (state, leads, version) = match report {
                Err(error) => {
                    problems.push(format!("replica {name} does not answer: {error}"));
                    ("down", None, None)
                }
                Ok(report) => {
                    problems.extend(report.trouble.iter().map(|why| format!("replica {name} is not ready: {why}")));
                    let skew = report.time.duration_since(*answered).abs();
                    if skew > MAX_CLOCK_SKEW {
                        problems.push(format!("the clock of {name} is {} s from this machine's", skew.as_secs()));
                    }
                    let state = if report.trouble.is_some() { "not ready" } else { "ready" };
                    (state, Some(report.store.leads), Some(report.version.clone()))
                }
            };
            if let Some(Err(error)) = proxy {
                problems.push(format!("the proxy of {name} does not serve: {error}"));
            }
            let proxy = proxy.as_ref().map_or("none", |proxy| if proxy.is_ok() { "up" } else { "down" });
            rows.push(ReplicaRow { name: name.clone(), url: url.clone(), state, leads, proxy, version });
        }
        let keys = BTreeSet::from_iter(self.reports().filter_map(|(_, report)| report.keys.as_ref()));
        if keys.len() > 1 {
            problems.push("the nodes have different keys: take the last `flotilla certs rotate-ca` to them all".into());
        }
        if self.sees_all && self.replicas.len() > 1 && self.reports().count() * 2 <= self.replicas.len() {
            problems.push("no replica can serve until etcd runs on most of the nodes: start those that are off".into());
        }
        if self.sees_all && !self.reports().any(|(_, report)| report.store.leads) {
            problems.push("no replica leads, so nothing propagates".into());
        }
        rows
    }

    /// Each member as the first replica that reaches it sees it.
    fn etcd_rows(&self, problems: &mut Vec<String>) -> Vec<EtcdRow> {
        let mut members = BTreeMap::<_, Vec<_>>::new();
        for (replica, report) in self.reports() {
            for (url, seen) in &report.store.etcd {
                members.entry(url).or_default().push((&replica.name, seen));
            }
        }
        let mut rows = Vec::new();
        for (url, views) in members {
            let failures = Vec::from_iter(views.iter().filter_map(|(name, seen)| Some((*name, seen.as_ref().err()?))));
            if let Some((_, error)) = failures.first() {
                let names = Vec::from_iter(failures.iter().map(|(name, _)| name.as_str())).join(", ");
                problems.push(format!("etcd at {url} does not answer {names}: {error}"));
            }
            let member = views.iter().find_map(|(_, seen)| seen.as_ref().ok());
            let errors = member.iter().flat_map(|member| &member.errors);
            problems.extend(errors.map(|error| format!("etcd at {url} reports: {error}")));
            rows.push(EtcdRow {
                url: url.clone(),
                state: member.map_or("down", |member| if member.errors.is_empty() { "healthy" } else { "unhealthy" }),
                leads: member.map(|member| member.leads),
                bytes: member.map(|member| member.bytes),
                version: member.map(|member| member.version.clone()),
            });
        }
        rows
    }

    fn member_rows(&self, problems: &mut Vec<String>) -> Vec<MemberRow> {
        let list = self.members.as_ref().map_err(|error| problems.push(format!("cannot list the members: {error}")));
        let mut rows = Vec::new();
        for member in list.iter().flat_map(|list| list.items(&["items"])) {
            let name = member.text(&["metadata", "name"]);
            let ready = member.items(&["status", "conditions"]).iter().find(|condition| condition["type"] == "Ready");
            let (status, why) = ready.map_or(("Unknown", "it has not reported yet"), |ready| {
                (ready.text(&["status"]), ready.text(&["message"]))
            });
            if status != "True" {
                problems.push(format!("member {name} is not ready: {why}"));
            }
            rows.push(MemberRow {
                name: name.into(),
                mode: member.text(&["spec", "syncMode"]).into(),
                ready: status.into(),
                version: member["status"]["kubernetesVersion"].as_str().map(Into::into),
            });
        }
        rows
    }

    fn certificate_rows(&self, problems: &mut Vec<String>) -> Vec<CertificateRow> {
        let mut first = BTreeMap::new();
        for (Replica { name, answered, .. }, report) in self.reports() {
            for (file, expires) in &report.certificates {
                // The bridge is meant to end, with the overlap of a rotation.
                if *expires < *answered + EXPIRY_WARNING && file != "ca-bridge.crt" {
                    problems
                        .push(format!("{file} on {name} is valid only until {expires}: see `flotilla certs --help`"));
                }
                let earliest = first.entry(file).or_insert((expires, name));
                *earliest = (expires, name).min(*earliest);
            }
        }
        first
            .into_iter()
            .map(|(file, (expires, name))| CertificateRow {
                file: file.clone(),
                expires: *expires,
                replica: name.clone(),
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn problems(report_patch: &Value, ready: &str) -> Vec<String> {
        let etcd = json!({"Ok": {"version": "3.5.0", "bytes": 1, "leads": true, "errors": []}});
        let mut report = json!({
            "version": "1", "time": "2030-01-01T00:00:00Z", "trouble": null,
            "store": {"leads": true, "etcd": {"e": etcd}}, "certificates": {"ca.crt": "2031-01-01T00:00:00Z"},
        });
        json_patch::merge(&mut report, report_patch);
        let (report, answered) = (Ok(serde_json::from_value(report).unwrap()), "2030-01-01T00:00:00Z".parse().unwrap());
        let replicas = vec![Replica { name: "a".into(), url: "u".into(), report, answered, proxy: Some(Ok(())) }];
        let member = json!({"metadata": {"name": "m"}, "status": {"conditions": [{"type": "Ready", "status": ready}]}});
        Survey { replicas, members: Ok(json!({"items": [member]})), sees_all: true }.judge().problems
    }

    #[test]
    fn each_fault_is_one_problem() {
        assert_eq!(problems(&json!({}), "True"), [""; 0]);
        let cases = [
            (json!({}), "False", "member m is not ready"),
            (json!({"trouble": "it is stopping"}), "True", "replica a is not ready"),
            (json!({"time": "2029-12-31T23:59:00Z"}), "True", "60 s from"),
            (json!({"store": {"leads": false}}), "True", "no replica leads"),
            (json!({"store": {"etcd": {"f": {"Err": "refused"}}}}), "True", "etcd at f does not answer a"),
            (json!({"store": {"etcd": {"e": {"Ok": {"errors": ["NOSPACE"]}}}}}), "True", "NOSPACE"),
            (json!({"certificates": {"ca.crt": "2030-01-20T00:00:00Z"}}), "True", "ca.crt on a"),
        ];
        for (patch, ready, expected) in cases {
            let found = problems(&patch, ready);
            assert!(found.len() == 1 && found[0].contains(expected), "{expected}: {found:?}");
        }
    }
}
