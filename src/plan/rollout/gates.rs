//! Approvals. One that a revision or a cluster has come to need stays needed, whatever happens to labels or stages.

use std::collections::HashSet;

use flotilla_api::karmada::rollout::{Gate, Phase, Rollout, RolloutStatus, Stage, State};

use super::{Facts, Planner, Site, Verdict};

pub(super) fn note_gates(status: &mut RolloutStatus, terms: &Rollout) {
    note(&mut status.gates, terms, status.clusters.iter().map(|cluster| (&cluster.name, &cluster.stage)));
}

/// Puts each cluster behind the approval that its stage needs.
fn note<'a>(gates: &mut Vec<Gate>, terms: &Rollout, clusters: impl Iterator<Item = (&'a String, &'a String)>) {
    let noted = gates.iter().flat_map(|gate| gate.clusters.iter().map(|cluster| (&*gate.stage, cluster)));
    let noted: HashSet<_> = noted.collect();
    let gated = clusters.filter_map(|(cluster, stage)| Some((terms.gate_of(stage)?, cluster)));
    let new = gated.filter(|pair| !noted.contains(pair)).map(|(stage, cluster)| (stage.to_owned(), cluster.clone()));
    for (stage, cluster) in Vec::from_iter(new) {
        match gates.iter_mut().find(|gate| gate.stage == stage) {
            Some(gate) => gate.clusters.push(cluster),
            None => gates.push(Gate { stage, clusters: vec![cluster] }),
        }
    }
}

impl Planner<'_> {
    /// The revision needs each approval behind which it changes a copy: one that is there, or one that may come to be.
    pub(super) fn demand_approvals(&mut self) {
        let Facts { terms, sites, exposed, .. } = self.facts;
        let status = &mut self.status;
        note_gates(status, terms);
        note(&mut status.gates, terms, sites.iter().map(|site| (&site.name, &site.stage)));
        let waiting = status.clusters.iter().filter(|one| one.state == State::Waiting).map(|one| &one.name);
        let waiting: HashSet<_> = waiting.filter(|name| self.sites[name.as_str()].is_affected).collect();
        let waits = |name: &String| waiting.contains(name);
        let holding = status.gates.iter().filter(|gate| gate.clusters.iter().any(waits)).map(|gate| &*gate.stage);
        let needed = holding.chain(exposed.iter().filter_map(|stage| terms.gate_of(stage)));
        for gate in Vec::from_iter(needed.map(String::from)) {
            if !status.unapproved_stages.contains(&gate) {
                status.unapproved_stages.push(gate);
            }
        }
        status.unapproved_stages.retain(|gate| !status.approved_stages.contains(gate));
    }

    /// An approval that a cluster still waits for, though it may be in another stage by now.
    pub(super) fn gate_before(&self, site: &Site) -> Option<String> {
        let mut closed = self.status.gates.iter().filter(|gate| self.status.unapproved_stages.contains(&gate.stage));
        closed.find(|gate| gate.clusters.contains(&site.name)).map(|gate| gate.stage.clone())
    }

    pub(super) fn awaits_approval(&self, stage: &Stage) -> bool {
        self.status.unapproved_stages.contains(&stage.name)
    }

    pub(super) fn await_approval(&mut self, stage: String) -> Verdict {
        let message = format!("stage {stage} needs approval");
        self.awaited = Some(stage);
        (Phase::AwaitingApproval, message)
    }
}
