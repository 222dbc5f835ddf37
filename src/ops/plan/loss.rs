//! Rehearses the loss of some clusters on what the hub holds now, and words the result. It only reads.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use anyhow::{Result, ensure};
use flotilla_api::karmada::binding::TargetCluster;
use flotilla_api::karmada::cluster::Cluster;
use flotilla_client::{Client, collection_path};
use flotilla_plan::loss::{Facts, Finding, Outcome, Rehearsal};
use flotilla_scheduler::Fleet;
use serde::Serialize;

use crate::forecast::{removals, tenancy};
use crate::text::{columns, counted, title};

const HEADINGS: [(Outcome, &str); 6] = [
    (Outcome::Moves, "Would move"),
    (Outcome::RunsElsewhere, "Would go on running elsewhere"),
    (Outcome::Stays, "Would stay down until someone acts"),
    (Outcome::DoesNotFit, "Would not fit"),
    (Outcome::NowhereToGo, "Would have nowhere to go"),
    (Outcome::LosesData, "Would lose data"),
];

/// A cluster's name, or `KEY=VALUE` terms that must all hold.
#[derive(Clone, Debug)]
pub struct Selector {
    text: String,
    terms: Vec<(String, String)>,
}

#[derive(Serialize)]
pub struct Report {
    lost: BTreeSet<String>,
    survives: bool,
    findings: Vec<Finding>,
}

pub async fn rehearse(hub: &Client, selectors: &[Selector]) -> Result<Report> {
    let (clusters, mut lost) = (removals::clusters(hub).await?, BTreeSet::new());
    for selector in selectors {
        let mut matching = clusters.iter().filter(|cluster| selector.matches(cluster)).peekable();
        // A misspelt region must not pass for one whose loss does no harm.
        ensure!(matching.peek().is_some(), "no cluster matches {}: see `kubectl get clusters -o yaml`", selector.text);
        lost.extend(matching.map(|cluster| cluster.metadata.name.clone()));
    }
    let policies = collection_path("policy.karmada.io/v1alpha1", "clustertaintpolicies", "");
    let (taint_policies, tenancy) = (removals::list(hub, &policies).await?, tenancy(hub, "").await?);
    let bindings = removals::bindings(hub).await?;
    let world = removals::world(Fleet::default(), removals::works(hub, None, "").await?);
    let facts = Facts {
        taint_policies,
        tenancy,
        works: &|cluster, name| world.work(cluster, name).cloned(),
        vitals: world.vitals.clone(),
        config: world.config.clone(),
        now: world.clock.now,
    };
    let mut rehearsal = Rehearsal::new(clusters, facts);
    for binding in &bindings {
        rehearsal.note(binding);
    }
    let findings = rehearsal.lose(&lost, &bindings);
    Ok(Report { lost, survives: findings.iter().all(|finding| !finding.outcome.is_a_loss()), findings })
}

impl FromStr for Selector {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let term = |term: &str| {
            let (key, value) = term.split_once('=').or((term == text).then_some(("cluster", term)))?;
            let is_plain = !key.is_empty() && !key.ends_with('!') && !value.is_empty() && !value.contains('=');
            is_plain.then(|| (key.to_owned(), value.to_owned()))
        };
        let terms = text.split(',').map(term).collect::<Option<_>>();
        let terms =
            terms.ok_or("expected a cluster's name, or terms such as region=eu,env=prod; repeat the flag for more")?;
        Ok(Self { text: text.into(), terms })
    }
}

impl Selector {
    /// Fleets record a region as a field or as a label, so either will do.
    fn matches(&self, Cluster { metadata, spec, .. }: &Cluster) -> bool {
        self.terms.iter().all(|(key, value)| {
            metadata.labels.get(key) == Some(value)
                || match key.as_str() {
                    "cluster" => metadata.name == *value,
                    "provider" => spec.provider == *value,
                    "region" => spec.region == *value,
                    "zone" => spec.zones.contains(value),
                    _ => false,
                }
        })
    }
}

impl Report {
    pub fn losses(&self) -> usize {
        self.findings.iter().filter(|finding| finding.outcome.is_a_loss()).count()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = Vec::from_iter(self.lost.iter().map(String::as_str)).join(", ");
        writeln!(f, "Losing {}: {names}\n", counted(self.lost.len(), "cluster", "clusters"))?;
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for finding in &self.findings {
            groups.entry(finding.outcome).or_default().push(row(finding));
        }
        for (outcome, heading) in HEADINGS {
            let Some(rows) = groups.remove(&outcome) else { continue };
            writeln!(f, "{heading}:")?;
            columns(f, "  ", rows)?;
            writeln!(f)?;
        }
        let verdict = if self.survives { "Nothing would be lost. " } else { "" };
        writeln!(f, "{verdict}Nothing was changed.")
    }
}

fn row(finding: &Finding) -> [String; 3] {
    let list = |shares: &[TargetCluster], sign: &str| {
        let word = |share: &TargetCluster| match share.replicas {
            0 => share.name.clone(),
            replicas => format!("{} ({sign}{replicas})", share.name),
        };
        Vec::from_iter(shares.iter().map(word)).join(", ")
    };
    let mut route = list(&finding.from, "");
    if !finding.to.is_empty() {
        route += &format!(" -> {}", list(&finding.to, "+"));
        route.extend(finding.after_seconds.filter(|seconds| *seconds > 0).map(|seconds| format!(" after {seconds} s")));
    }
    [title(&finding.kind, &finding.namespace, &finding.name), route, finding.reason.clone()]
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_selector_names_a_cluster_its_place_or_its_labels() {
        let spec = json!({"provider": "aws", "region": "eu", "zones": ["a", "b"]});
        let east = from_value(json!({"metadata": {"name": "east", "labels": {"env": "prod"}}, "spec": spec})).unwrap();
        for (text, expected) in [
            ("east", Some(true)),
            ("cluster=west", Some(false)),
            ("region=eu,env=prod,zone=b,provider=aws", Some(true)),
            ("region=eu,env=test", Some(false)),
            ("east,west", None),
            ("region!=eu", None),
            ("region=", None),
            ("", None),
        ] {
            assert_eq!(text.parse::<Selector>().ok().map(|it| it.matches(&east)), expected, "{text}");
        }
    }
}
