//! The members' events, for `kubectl describe`: all of a pod's, and the warnings about a template's copies and pods.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use flotilla_api::digest;
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::{ObjectReference, ResourceBinding};
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::work::Health;
use flotilla_api::key::Revision;
use flotilla_api::object::Object;
use flotilla_api::selector::{FieldRequirement, FieldSelector};
use flotilla_api::well_known::{BINDINGS, EVENTS, PODS};
use flotilla_search::{Form, Listing, Missing, Search};
use serde_json::json;

use super::list::{PAGE, next_page};
use super::selection::Selection;
use super::sent::Held;
use super::{Found, Pods, sources};
use crate::views::made_up;

const MAX_READ: usize = 10_000;
const MAX_CLUSTERS: usize = 10;
const MAX_FOR_A_CLUSTER: usize = 10;

impl Pods {
    /// Those of the pod that is shown under this name, if one is.
    pub async fn events_of_pod(&self, namespace: &str, name: &str) -> Vec<Arc<Object>> {
        let found = self.shown_as(&PODS.key(namespace, name)).await.unwrap_or_default();
        let Some((pod, _)) = found.pods.first() else { return Vec::new() };
        let (events, _) =
            self.events(&[pod.cluster.clone()].into(), namespace, ("involvedObject.uid", &pod.meta.uid)).await;
        let renamed = events.into_iter().filter_map(|mut event| {
            event.value.set(&["involvedObject", "name"], name);
            event.into_event()
        });
        renamed.collect()
    }

    /// From the clusters in which it does worst. Also returns those that did not answer.
    pub async fn warnings_of(&self, binding: &ResourceBinding) -> (Vec<Arc<Object>>, Vec<Missing>) {
        let (cache, namespace) = (self.registry.cache(), &*binding.metadata.namespace);
        let held = cache.get(&BINDINGS.key(namespace, &binding.metadata.name)).and_then(|binding| Held::of(&binding));
        let Some(Held { template, clusters }) = held else { return Default::default() };
        let mut items =
            Vec::from_iter(binding.status.aggregated_status.iter().filter(|it| clusters.contains(&it.cluster_name)));
        items.sort_by_key(|item| (item.health != Some(Health::Unhealthy), item.health == Some(Health::Healthy)));
        let clusters = items.iter().take(MAX_CLUSTERS).map(|item| item.cluster_name.clone()).collect();
        let (mut events, missing) = self.events(&clusters, namespace, ("type", "Warning")).await;

        let with_pods = events.iter().filter(|event| event.value["involvedObject"]["kind"] == "Pod");
        let parts = self.parts_of(&template, &with_pods.map(|event| event.cluster.clone()).collect()).await;
        events.retain(|event| {
            let about = &event.value["involvedObject"];
            parts.contains(about.text(&["uid"])) || is_part(&template, about.text(&["kind"]), about.text(&["name"]))
        });
        let time = |event: &Found| ["lastTimestamp", "eventTime"].map(|field| event.value.text(&[field]).to_owned());
        events.sort_by_cached_key(|event| (event.cluster.clone(), std::cmp::Reverse(time(event))));
        let by_cluster = events.chunk_by_mut(|one, other| one.cluster == other.cluster);
        let newest = by_cluster.flat_map(|events| events.iter_mut().take(MAX_FOR_A_CLUSTER));
        let retold = newest.filter_map(|Found { cluster, meta, value }| {
            let (about, message) = (&value["involvedObject"], value.text(&["message"]));
            let message = format!("cluster {cluster}: {} {}: {message}", about.text(&["kind"]), about.text(&["name"]));
            value.set(&["message"], message);
            value.set(&["involvedObject"], json!(*template));
            Found { cluster: cluster.clone(), meta: meta.clone(), value: value.take() }.into_event()
        });
        (retold.collect(), missing)
    }

    async fn events(
        &self,
        clusters: &BTreeSet<String>,
        namespace: &str,
        (field, value): (&str, &str),
    ) -> (Vec<Found>, Vec<Missing>) {
        let fields = FieldSelector(vec![FieldRequirement { field: field.into(), equal: true, value: value.into() }]);
        let search = Search { fields: fields.to_string(), ..self.search("v1", ("Event", "events"), "", Form::Object) };
        let mut listing = Listing::at(search, &sources(clusters, namespace), PAGE, &Default::default()).await;
        let mut events = Vec::new();
        while let Some(page) = next_page(&mut listing).await.filter(|_| events.len() < MAX_READ) {
            events.extend(page.into_iter().map(Found::new));
        }
        (events, listing.missing)
    }

    /// The UIDs of a template's pods, and of their owners.
    async fn parts_of(&self, template: &ObjectReference, clusters: &BTreeSet<String>) -> HashSet<String> {
        let sources = sources(clusters, &template.namespace);
        let mut listing = Listing::at(self.pods("", Form::Metadata), &sources, PAGE, &Default::default()).await;
        let ours = self.all_ours(&Selection::default(), &mut listing).await;
        let its = ours.into_iter().filter(|(_, owner)| Identity::of(owner) == Identity::of(template));
        its.flat_map(|(pod, _)| pod.meta.owner_references.into_iter().map(|it| it.uid).chain([pod.meta.uid])).collect()
    }
}

impl Found {
    fn into_event(mut self) -> Option<Arc<Object>> {
        let key = EVENTS.key(&self.meta.namespace, &digest::name(&self.meta.name, &self.cluster));
        self.value.set(&["metadata", "name"], &*key.name);
        self.value.unset(&["metadata", "resourceVersion"]);
        self.value.unset(&["related"]);
        made_up(key, Revision(1), &self.value)
    }
}

/// Whether a member's object is a template's copy, or what that makes its pods through. It may have made none.
fn is_part(template: &ObjectReference, kind: &str, name: &str) -> bool {
    let is_made_by = [("Deployment", "ReplicaSet"), ("CronJob", "Job")].contains(&(&template.kind, kind));
    (kind, name) == (&template.kind, &template.name)
        || is_made_by && name.rsplit_once('-').is_some_and(|(stem, suffix)| stem == template.name && suffix.len() >= 6)
}
