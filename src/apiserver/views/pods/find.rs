//! Finds the one pod that a name means: `NAME.CLUSTER`, a name that only one member has, or a Pod template's.

use std::collections::BTreeSet;
use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::karmada::binding::ObjectReference;
use flotilla_api::key::ObjectKey;
use flotilla_api::well_known::BINDINGS;
use flotilla_search::{Form, Missing, Source};
use futures::future::join_all;

use super::sent::{self, Held, Sent};
use super::{Found, Pods, failure};

/// Kubernetes cuts a longer name before it adds to it.
const KEPT_OF_A_NAME: usize = 52;

#[derive(Default)]
pub(super) struct Matches {
    pub pods: Vec<(Found, Arc<ObjectReference>)>,
    /// The clusters that may have one too.
    pub missing: Vec<Missing>,
}

impl Pods {
    /// The pod that is shown under this name.
    pub(super) async fn shown_as(&self, key: &ObjectKey) -> Result<Matches, ApiError> {
        let Some((name, cluster)) = key.name.rsplit_once('.') else { return Ok(Matches::default()) };
        let mut matches = self.among(&key.namespace, name, |held| held.clusters.contains(cluster), Some(cluster)).await;
        matches.missing.pop().map_or(Ok(matches), |missing| Err(failure(missing)))
    }

    /// The pods that have this name in their members. The copies of a Pod template do not stand in for it.
    pub(super) async fn named(&self, key: &ObjectKey) -> Matches {
        let may_own = |Held { template, .. }: &Held| {
            let stem = &template.name[..template.name.floor_char_boundary(KEPT_OF_A_NAME)];
            template.kind != "Pod" && (key.name.starts_with(stem) || sent::is_custom(template))
        };
        let mut matches = self.among(&key.namespace, &key.name, may_own, None).await;
        matches.pods.retain(|(_, template)| template.kind != "Pod");
        matches
    }

    pub(super) async fn copies_of(&self, key: &ObjectKey) -> Matches {
        let is_it = |Held { template, .. }: &Held| template.kind == "Pod" && *template.name == *key.name;
        self.among(&key.namespace, &key.name, is_it, None).await
    }

    /// Asks the clusters of the templates that `may_own` it, or `only` one of them.
    async fn among(&self, namespace: &str, name: &str, may_own: impl Fn(&Held) -> bool, only: Option<&str>) -> Matches {
        let mut sent = Sent::new(&self.registry, self.registry.cache().snapshot(&BINDINGS));
        let clusters: BTreeSet<String> = match only {
            Some(cluster) => sent.workloads(namespace).filter(may_own).take(1).map(|_| cluster.into()).collect(),
            None => sent.workloads(namespace).filter(may_own).flat_map(|held| held.clusters).collect(),
        };
        let (search, mut matches) = (&self.pods(name, Form::Object), Matches::default());
        let asked = clusters.iter().filter(|_| !["", ".", ".."].contains(&name));
        for answer in join_all(asked.map(async |cluster| search.one(&Source::new(cluster, namespace)).await)).await {
            let proven = async {
                let Some(pod) = answer?.map(Found::new) else { return Ok(None) };
                let Some(template) = self.template_of(&mut sent, &pod.cluster, &pod.meta).await? else {
                    return Ok(None);
                };
                Ok(self.is_proven(&pod, &template).await?.then_some((pod, template)))
            };
            match proven.await {
                Ok(pod) => matches.pods.extend(pod),
                Err(missing) => matches.missing.push(missing),
            }
        }
        matches
    }
}

impl Matches {
    /// Their names on the hub.
    pub fn names(&self) -> String {
        let names = self.pods.iter().take(10).map(|(pod, _)| format!("{}.{}", pod.meta.name, pod.cluster));
        Vec::from_iter(names).join(", ")
    }
}
