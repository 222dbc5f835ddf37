//! Reads what the ingress has counted for the clusters of the stages that have a gate on requests.

use flotilla_plan::rollout::{Observed, Site};

use super::sites::Survey;
use crate::front_door;

impl Survey<'_> {
    pub fn read_traffic(&self, sites: &mut [Site]) {
        if self.is_idle() || self.terms.stages.iter().all(|stage| stage.traffic.is_none()) {
            return;
        }
        self.renderer.watches.watch(&front_door::key(), self.key);
        let (doors, namespace) = (&self.renderer.context.front_doors, &*self.key.namespace);
        for site in sites {
            let cluster = self.status.cluster(&site.name);
            let stage = cluster.map_or(&site.stage, |cluster| &cluster.stage);
            let Some(gate) = self.terms.traffic_gate_of(stage) else { continue };
            let obstacle = if namespace.is_empty() {
                Some("an object outside namespaces has no Service: give it a policy with no traffic gate".into())
            } else {
                let why = || format!("no ingress that reports to the hub sends to Service {}", gate.service);
                (!doors.route_to(namespace, &gate.service)).then(why)
            };
            let question = cluster.and_then(|cluster| gate.question(namespace, cluster));
            site.traffic = Observed {
                obstacle,
                since: cluster.and_then(|cluster| cluster.since.clone()),
                counts: question.map(|question| doors.counts(&question)).unwrap_or_default(),
            };
        }
    }
}
