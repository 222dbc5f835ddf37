//! One Service as the Multi-Cluster Services API has it: whose exports count, what they add up to, and who imports that.
//!
//! A cluster's last answer counts for as long as it is joined, ready or not, so an outage changes no import. An import
//! that a user has written on the hub goes by policy, and there is then no automatic one.

mod imports;
mod inventory;
mod members;
mod merge;
mod publish;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use flotilla_api::karmada::endpoints::{Report, is_dns_label};
use flotilla_api::karmada::work::WorkStatus;
use flotilla_api::key::ObjectKey;
use flotilla_api::mcs::{self, Export, ImportSpec, Offer, Validity, Verdict};
use flotilla_api::object::Object;
use flotilla_api::time;
use flotilla_api::well_known::{SERVICE_EXPORTS, SERVICE_IMPORTS, cluster_of_namespace};
use jiff::Timestamp;
use serde::Deserialize;

use self::imports::Imports;
pub use self::inventory::{Inventories, ask_for_inventories};
pub use self::members::{import_version, namespace_moved_by, takes_part};
use self::merge::{Candidate, Merged};
use super::derived;
use super::exposure::Exposure;
use super::plan::Manifest;
use crate::Context;

/// How long an export on the hub waits for an import that is applied with it, before every member gets an automatic one.
const GRACE: Duration = Duration::from_secs(5);
const UNANSWERED: &str = "the hub has yet to hear of the Service";

pub struct Clusterset {
    service: ObjectKey,
    /// For each cluster that has an export of its own.
    pub verdicts: BTreeMap<String, Verdict>,
    /// The hub's own export, and what is to be said of it.
    on_hub: Option<(Arc<Object>, Validity, Verdict)>,
    /// The clusters with a valid export of either sort.
    exporters: BTreeSet<String>,
    import: Option<Arc<Object>>,
    /// What the automatic import is to be, if there is to be one.
    automatic: Option<Merged>,
    /// Why the hub's export can have none. It still serves the ingress and the proxy.
    unimported: Option<String>,
    pub imports: Imports,
    /// What is left of [`GRACE`].
    pub pause: Option<Duration>,
}

impl Clusterset {
    /// `announcers` have an export of their own, `answers` are by cluster, and `existing` has this Service's Works.
    /// `watch` is told of each other Work whose end may change the result.
    pub fn read(
        context: &Context,
        service: &ObjectKey,
        exposure: &Exposure,
        (announcers, answers): (&BTreeSet<String>, &BTreeMap<String, WorkStatus>),
        existing: &BTreeMap<ObjectKey, Arc<Object>>,
        watch: impl Fn(&ObjectKey),
    ) -> Self {
        let (cache, ObjectKey { namespace, name, .. }) = (context.registry.cache(), service);
        let export = cache.get(&SERVICE_EXPORTS.key(namespace, name)).filter(|export| !export.is_deleting());
        let import = cache.get(&SERVICE_IMPORTS.key(namespace, name));
        let is_by_policy = import.as_ref().is_some_and(|import| !mcs::is_automatic(import));
        let closed = members::why_closed(context, namespace);
        let unfit = closed.clone().or_else(|| why_no_import(context, service));
        let reserved = (is_by_policy && export.is_some())
            .then(|| "the hub has an export and an import of this name, so its policies say who exports".to_owned());
        let refusal = |cluster: &String| match exposure.exporters.contains(cluster) {
            true => None,
            false => unfit.clone().or_else(|| members::why_barred(exposure, cluster)).or(reserved.clone()),
        };

        let hubs = export.as_ref().map(|export| Export::of(&export.value()));
        let admitted = announcers.iter().filter(|cluster| refusal(cluster).is_none());
        let admitted: BTreeSet<_> = exposure.exporters.iter().chain(admitted).collect();
        let offer = |cluster: &String| {
            let Offer { service, export: own } = Offer::read(answers.get(cluster)?)?;
            Some((service, hubs.clone().filter(|_| exposure.exporters.contains(cluster)).or(own)?))
        };
        let offers: BTreeMap<_, _> = admitted.iter().filter_map(|it| Some((it.as_str(), offer(it)?))).collect();
        let valid = offers.iter().filter(|(_, (found, export))| found.validity(export) == Validity::Valid);
        let candidates = Vec::from_iter(
            valid.filter_map(|(cluster, (found, export))| Some(Candidate { cluster, export, spec: found.spec()? })),
        );
        let bare = |cluster: &String| Some((cluster.clone(), validity_without_offer(answers.get(cluster)?)?));
        let bare: BTreeMap<_, _> = exposure.exporters.iter().filter_map(bare).collect();
        let exporters = candidates.iter().map(|one| one.cluster.to_owned());
        let exporters: BTreeSet<_> = exporters.chain(bare.keys().cloned()).collect();
        let merged = merge::merge(candidates);
        let exported =
            merged.as_ref().and_then(|it| it.conflict.clone()).map_or(Verdict::Exported, Verdict::InConflict);

        let verdict = |cluster: &String| match refusal(cluster) {
            Some(why) => Verdict::Refused(why),
            None if exporters.contains(cluster) => exported.clone(),
            None => Verdict::Pending(UNANSWERED.into()),
        };
        let verdicts = announcers.iter().map(|cluster| (cluster.clone(), verdict(cluster))).collect();
        let on_hub = export.map(|export| {
            let sent = exposure.exporters.iter().filter_map(|cluster| offers.get(cluster.as_str()));
            let validities = sent.map(|(found, export)| found.validity(export)).chain(bare.into_values());
            let validity = validities.min_by_key(|it| (*it != Validity::Valid, *it != Validity::Unknown));
            let verdict = match (closed, &validity) {
                (Some(why), _) => Verdict::Refused(why),
                _ if exposure.exporters.is_empty() => Verdict::Pending("no policy has sent it to a cluster".into()),
                (None, None) => Verdict::Pending(UNANSWERED.into()),
                (None, Some(_)) => exported.clone(),
            };
            (export, validity.unwrap_or(Validity::Unknown), verdict)
        });

        // Between two answers, as when an export moves, the import stays, and so keeps its addresses.
        let is_in_doubt = offers.len() < admitted.len() || hubs.is_some() && exposure.exporters.is_empty();
        let automatic = merged.or_else(|| import.as_deref().filter(|_| is_in_doubt).and_then(as_it_is));
        let automatic = automatic.filter(|_| !is_by_policy && unfit.is_none());
        let is_first = automatic.is_some() && import.is_none() && announcers.is_empty();
        let pause = hubs.as_ref().filter(|_| is_first).and_then(rest_of_grace);
        let automatic = automatic.filter(|_| pause.is_none());
        let imports = automatic.as_ref().map(|merged| {
            let status_of = |key: &ObjectKey| existing.get(key).filter(|work| !work.is_deleting())?.status().ok();
            let present = admitted.iter().map(|cluster| (*cluster).clone()).collect();
            let importers = members::importers(context, service, exposure, &present, existing, watch);
            Imports::new(service, (merged, &exporters), &importers, status_of)
        });
        let imports = imports.unwrap_or_default();
        let unimported = unfit.filter(|_| !is_by_policy && !exporters.is_empty());
        Self { service: service.clone(), verdicts, on_hub, exporters, import, automatic, unimported, imports, pause }
    }

    /// Adds the clusters that offer and take endpoints with no policy.
    pub fn widen(&self, exposure: &mut Exposure) {
        exposure.volunteers = &self.exporters - &exposure.exporters;
        exposure.importers.extend(self.imports.served.iter().cloned());
    }

    /// The manifest of the Work that asks one cluster.
    pub fn query(&self, work: &ObjectKey) -> Arc<Manifest> {
        let verdict = cluster_of_namespace(&work.namespace).and_then(|cluster| self.verdicts.get(cluster));
        Manifest::new(mcs::service_query(&self.service.namespace, &self.service.name, verdict))
    }
}

/// An agent of an earlier release answers with endpoints alone, and those are exported all the same.
fn validity_without_offer(answer: &WorkStatus) -> Option<Validity> {
    let report = Report::read(answer).filter(|_| answer.manifest_statuses.len() == 1)?;
    Some(if report.groups().is_empty() { Validity::Unknown } else { Validity::Valid })
}

fn why_no_import(context: &Context, service: &ObjectKey) -> Option<String> {
    let derived = derived::key_of(service).name;
    if !is_dns_label(&derived) {
        return Some(format!("{derived} is too long for a Service: an import's name has at most 55 characters"));
    }
    derived::is_taken(context.registry.cache(), service)
        .then(|| format!("the hub has a Service {derived} that is no import's: delete or rename it"))
}

/// What an automatic import was made of.
fn as_it_is(import: &Object) -> Option<Merged> {
    let labels = import.meta.labels.iter().filter(|(key, _)| !flotilla_api::well_known::is_control_plane_mark(key));
    let labels = labels.map(|(key, value)| (key.into(), value.into())).collect();
    let export = Export { labels, annotations: import.annotations(), ..Export::default() };
    Some(Merged { spec: ImportSpec::deserialize(&import.value()["spec"]).ok()?, export, conflict: None })
}

fn rest_of_grace(export: &Export) -> Option<Duration> {
    let age = Duration::try_from(Timestamp::now().duration_since(time::parse(&export.created)?)).ok()?;
    GRACE.checked_sub(age)
}

#[cfg(test)]
mod tests {
    use flotilla_api::karmada::endpoints::{Endpoint, Group};
    use flotilla_api::mcs::Found;

    use super::*;

    #[test]
    fn endpoints_with_no_offer_are_exported() {
        let mut answer = WorkStatus::default();
        assert_eq!(validity_without_offer(&answer), None);
        Report::new(Vec::new()).write(&mut answer, "shop", "web");
        assert_eq!(validity_without_offer(&answer), Some(Validity::Unknown));
        let endpoints = vec![Endpoint::ready_at("10.0.0.1")];
        Report::new([Group { address_type: "IPv4".into(), endpoints, ..Group::default() }]).write(
            &mut answer,
            "shop",
            "web",
        );
        assert_eq!(validity_without_offer(&answer), Some(Validity::Valid));
        Offer { service: Found::Nothing, export: None }.write(&mut answer);
        assert_eq!(validity_without_offer(&answer), None);
    }
}
