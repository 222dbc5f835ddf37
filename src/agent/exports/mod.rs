//! Answers the Works that ask for a Service's endpoints.
//!
//! Each answer is read afresh from the member. The watches only say when to read, so they hold no slices.

mod entrances;
mod watches;

use std::sync::Arc;
use std::time::Duration;

use flotilla_api::condition::{self, Condition};
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::endpoints::{COLLECT_LABEL, NAMESPACE_LABEL, Report, Via};
use flotilla_api::karmada::service::{BACKS_LABEL, COLLECTOR, DISPATCHER, MANAGER_LABEL};
use flotilla_api::karmada::work::{APPLIED, Work};
use flotilla_api::object::Object;
use flotilla_api::selector::Labels;
use flotilla_client::{collection_path, escape, object_path};
use serde_json::Value;

pub use self::watches::Watches;
use super::works::{is_about_the_member, not_applied};
use super::{Agent, Hub};

/// The pause after a report, for each endpoint in it: a large Service that rolls must not flood the hub.
const PACE: Duration = Duration::from_micros(200);

/// The namespace and name of the Service that a Work asks about, if it is such a Work.
pub fn asked_for(work: &Object) -> Option<(&str, &str)> {
    work.meta.labels.value_of(NAMESPACE_LABEL).zip(work.meta.labels.value_of(COLLECT_LABEL))
}

impl<H: Hub> Agent<H> {
    pub(super) async fn collect(
        &self,
        object: &Arc<Object>,
        work: &Work,
        (namespace, name): (&str, &str),
    ) -> Result<(), ApiError> {
        // Before the read, so that no change falls between the two.
        self.exports.add(&object.key.name, namespace, name);
        let mut status = work.status.clone();
        let read = self.read_endpoints(&object.key.name, namespace, name, Report::read(&status)).await;
        let applied = match &read {
            Ok((report, service)) => {
                let offer = self.offer(&status, (namespace, name), service);
                report.write(&mut status, namespace, name);
                offer.write(&mut status);
                Condition::new(APPLIED, true, "AppliedSuccessful", "The Service's endpoints are being collected")
            }
            Err(error) if is_about_the_member(error) => return read.map(drop),
            // The last report stays: a failure to read says nothing of the pods.
            Err(error) => not_applied(&error.message),
        };
        condition::set(&mut status.conditions, applied);
        if status != work.status {
            self.hub.report_work(object, status).await?;
            let groups = read.iter().flat_map(|(report, _)| report.groups());
            let endpoints: usize = groups.map(|group| group.endpoints.len()).sum();
            tokio::time::sleep(PACE * endpoints as u32).await;
        }
        let (_, service) = read?;
        self.pass_on_verdict(work, (namespace, name), &service).await
    }

    /// With the Service, or null.
    async fn read_endpoints(
        &self,
        work: &Arc<str>,
        namespace: &str,
        name: &str,
        last: Option<Report>,
    ) -> Result<(Report, Value), ApiError> {
        // Endpoints that came from other clusters are not this one's to export.
        let selector = format!("{BACKS_LABEL}={name},{MANAGER_LABEL} notin ({COLLECTOR},{DISPATCHER})");
        let slices = collection_path("discovery.k8s.io/v1", "endpointslices", namespace);
        let (slices, service) =
            (format!("{slices}?labelSelector={}", escape(&selector)), object_path("v1", "services", namespace, name));
        let (slices, service) = futures::try_join!(self.member.get(&slices), self.member.find(&service))?;
        let (slices, service): (&[Value], _) = (slices.items(&["items"]), service.unwrap_or_default());

        let mut groups = Vec::from_iter(entrances::load_balancers(&service));
        let has_node_ports = service.items(&["spec", "ports"]).iter().any(|port| port["nodePort"].is_i64());
        match self.exports.nodes(work, has_node_ports) {
            Some(nodes) => groups.extend(entrances::node_ports(&service, slices, &nodes)),
            // Until the nodes are listed, what was said of them stands.
            None => groups.extend(last.iter().flat_map(Report::groups).filter(|old| old.via == Via::NodePort).cloned()),
        }
        Ok((Report::of_slices(name, slices, groups), service))
    }
}
