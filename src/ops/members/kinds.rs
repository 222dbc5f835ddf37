//! What the words of a command name: `pods`, `po,svc`, `deploy web api`, `deployment.apps/web`, `all`.

use anyhow::{Result, bail};
use flotilla_api::json::Json;
use flotilla_api::resource::{Catalog, Origin, Resource, group_and_version};
use flotilla_client::within;
use futures::future::join_all;
use serde_json::Value;

use super::{Clusters, HUB, proxied};

const DISCOVERY_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq)]
pub struct Kind {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
    /// Whether it is one of the control plane's own, which no member has.
    pub is_the_hubs: bool,
    short_names: Vec<String>,
    categories: Vec<String>,
}

/// The kind that a word names, or the kinds of a category. Those that only members serve are found there.
pub async fn resolve(clusters: &Clusters, word: &str, wanted: &[String]) -> Result<Vec<Kind>> {
    let word = word.to_lowercase();
    if let Some(kinds) = choose(built_in(), &word) {
        return Ok(kinds);
    }
    if let Some(kinds) = choose(discover(clusters, HUB).await?, &word) {
        return Ok(kinds);
    }
    let names = clusters.names(wanted).await?;
    let served = join_all(names.iter().map(|name| discover(clusters, name))).await;
    let silent = Vec::from_iter(names.iter().zip(&served).filter(|(_, it)| it.is_err()).map(|(name, _)| name.as_str()));
    match choose(served.into_iter().flatten().flatten().collect(), &word) {
        Some(kinds) => Ok(kinds),
        None if silent.is_empty() => bail!("no cluster has a resource type {word:?}"),
        None => bail!("no cluster that answered has a resource type {word:?}; {} did not", silent.join(", ")),
    }
}

pub fn built_in() -> Vec<Kind> {
    let kind = |resource: &Resource| Kind {
        api_version: resource.api_version.clone(),
        kind: resource.kind.clone(),
        plural: resource.plural.clone(),
        namespaced: resource.namespaced,
        is_the_hubs: resource.origin == Origin::Karmada,
        short_names: resource.short_names.clone(),
        categories: resource.categories.clone(),
    };
    Catalog::built_in().all().iter().map(|resource| kind(resource)).collect()
}

/// Of the kinds that answer to a word, and of the versions of a kind, the first wins.
pub fn choose(served: Vec<Kind>, word: &str) -> Option<Vec<Kind>> {
    if let Some(kind) = served.iter().find(|kind| kind.answers_to(word)) {
        return Some(vec![kind.clone()]);
    }
    let mut kinds = Vec::<Kind>::new();
    for kind in served.into_iter().filter(|kind| kind.categories.iter().any(|category| category == word)) {
        if kinds.iter().all(|known| known.label() != kind.label()) {
            kinds.push(kind);
        }
    }
    (!kinds.is_empty()).then_some(kinds)
}

/// Uses the form of discovery that every version of Kubernetes has. A group that does not answer is left out.
async fn discover(clusters: &Clusters, cluster: &str) -> Result<Vec<Kind>> {
    let get = |path: String| async move { within(DISCOVERY_TIMEOUT, clusters.hub.get(&proxied(cluster, &path))).await };
    let index = get("/apis".into()).await?;
    let versions = index.items(&["groups"]).iter().flat_map(|group| group.items(&["versions"]));
    let paths = versions.map(|version| format!("/apis/{}", version.text(&["groupVersion"])));
    let mut kinds = Vec::new();
    for list in join_all(paths.chain(["/api/v1".into()]).map(get)).await.into_iter().flatten() {
        let resources = list.items(&["resources"]).iter().filter(|resource| !resource.text(&["name"]).contains('/'));
        kinds.extend(resources.map(|resource| {
            let texts = |key| resource.items(&[key]).iter().filter_map(Value::as_str).map(String::from).collect();
            Kind {
                api_version: list.text(&["groupVersion"]).into(),
                kind: resource.text(&["kind"]).into(),
                plural: resource.text(&["name"]).into(),
                namespaced: resource["namespaced"] == true,
                is_the_hubs: false,
                short_names: texts("shortNames"),
                categories: texts("categories"),
            }
        }));
    }
    Ok(kinds)
}

impl Kind {
    /// `NAME`, `NAME.GROUP` or `NAME.VERSION.GROUP`, in lower case.
    fn answers_to(&self, word: &str) -> bool {
        let (group, version) = group_and_version(&self.api_version);
        let (name, qualifier) = word.split_once('.').unwrap_or((word, group));
        (name == self.plural || name == self.kind.to_lowercase() || self.short_names.iter().any(|short| short == name))
            && (qualifier == group || qualifier.split_once('.') == Some((version, group)))
    }

    /// As kubectl writes it before a name: `pod`, `deployment.apps`.
    pub fn label(&self) -> String {
        format!("{}.{}", self.kind.to_lowercase(), group_and_version(&self.api_version).0).trim_end_matches('.').into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_names_what_it_names_to_kubectl() {
        let cases = [
            ("po", "v1 pods"),
            ("deployment.apps", "apps/v1 deployments"),
            ("hpa", "autoscaling/v2 horizontalpodautoscalers"),
            ("hpa.v1.autoscaling", "autoscaling/v1 horizontalpodautoscalers"),
            ("events.events.k8s.io", "events.k8s.io/v1 events"),
            ("clusters.cluster.x-k8s.io", ""),
            ("", ""),
        ];
        for (word, expected) in cases {
            let found = choose(built_in(), word).map(|kinds| format!("{} {}", kinds[0].api_version, kinds[0].plural));
            assert_eq!(found.unwrap_or_default(), expected, "{word}");
        }
        let all = choose(built_in(), "all").unwrap();
        assert_eq!(all.iter().filter(|kind| kind.kind == "HorizontalPodAutoscaler").count(), 1);
    }
}
