//! Finds out whose maintenance window is open, each on its own cluster's clock.

use std::collections::HashMap;

use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::rollout::UNRECORDED;
use flotilla_api::karmada::window::{self, TIME_ZONE};
use flotilla_api::well_known::CLUSTERS;
use flotilla_plan::rollout::Site;
use jiff::Timestamp;

use super::sites::Survey;

impl Survey<'_> {
    pub fn read_clocks(&self, sites: &mut [Site], now: Timestamp) {
        if self.terms.windows.is_empty() || self.is_idle() {
            return;
        }
        // A thousand sites share a few zones.
        let mut by_zone = HashMap::new();
        for site in sites.iter_mut().filter(|site| !self.has_nothing_to_run(&site.name)) {
            let member = self.renderer.context.clusters.get(&CLUSTERS.key("", &site.name));
            let name = member.as_ref().map_or("", |member| self.terms.time_zone_of(member));
            let opening = by_zone.entry(name.to_owned()).or_insert_with(|| match flotilla_api::time::zone(name) {
                Some(zone) => Ok(window::opening(&self.terms.windows, &zone, now)),
                None => Err(format!(
                    "its time zone is unknown: annotate the Cluster with {TIME_ZONE}, or set defaultTimeZone"
                )),
            });
            site.window = Some(opening.clone());
        }
    }

    /// With no stable revision to give it, holding such a cluster would hold up a failover.
    fn has_nothing_to_run(&self, cluster: &str) -> bool {
        self.status.stable_revision == UNRECORDED
            && self.work(cluster, Identity::of(&self.binding.spec.resource)).is_none()
    }
}
