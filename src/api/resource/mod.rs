//! The catalog of what is served. A kind is a row of data: nothing else in the write path is written for each kind.

use std::collections::HashMap;
use std::sync::Arc;

use super::extension::crd::Custom;
use super::key::Collection;
use super::schema::{self, Schema};

/// One kind in one version.
#[derive(Debug)]
pub struct Resource {
    /// Empty for the core group.
    pub group: String,
    pub version: String,
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub singular: String,
    pub short_names: Vec<String>,
    pub categories: Vec<String>,
    pub collection: Collection,
    pub origin: Origin,
    pub namespaced: bool,
    /// Whether `status` is a subresource, which only writes to it can change.
    pub has_status: bool,
    pub scale: Option<ScalePaths>,
    pub counts_generation: bool,
    /// Whether it is a question to the server, which is answered and never stored.
    pub is_review: bool,
    /// Whether an update of a missing object creates it.
    pub create_on_update: bool,
    /// Set if, and only if, the origin is [`Origin::Custom`].
    pub custom: Option<Custom>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Kubernetes,
    Karmada,
    /// Defined by a CustomResourceDefinition.
    Custom,
}

/// Where the `scale` subresource finds its fields, as JSON pointers.
#[derive(Clone, Debug, PartialEq)]
pub struct ScalePaths {
    pub spec_replicas: String,
    pub status_replicas: String,
    pub selector: Option<String>,
}

impl Resource {
    pub fn schema(&self) -> &Schema {
        match &self.custom {
            Some(custom) => custom.version().schema(),
            None => schema::of(&self.api_version, &self.kind).unwrap_or(Schema::any()),
        }
    }

    pub fn list_kind(&self) -> String {
        self.custom.as_ref().map_or_else(|| format!("{}List", self.kind), |custom| custom.list_kind().to_owned())
    }

    /// A definition may store its objects in a version that clients cannot ask for.
    pub fn is_served(&self) -> bool {
        self.custom.as_ref().is_none_or(|custom| custom.version().is_served())
    }

    /// Whether this is the kind `kind` of `group`, in any version.
    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.kind == kind && self.group == group
    }
}

/// Splits `apps/v1` into its group and version. The core group is empty.
pub fn group_and_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}

/// An immutable set of resources. A change to the CRDs makes a new one.
#[derive(Debug)]
pub struct Catalog {
    all: Vec<Arc<Resource>>,
    by_group: HashMap<String, Vec<Arc<Resource>>>,
    versions: HashMap<Collection, Vec<Arc<Resource>>>,
}

impl Catalog {
    pub fn built_in() -> Self {
        let rows = include_str!("built_in.txt").lines().filter(|line| !line.starts_with('#'));
        Self::new(rows.map(|row| Arc::new(parse_row(row))).collect())
    }

    /// Of the resources of one collection, the first must be the version that is stored.
    pub fn new(mut all: Vec<Arc<Resource>>) -> Self {
        let (mut by_group, mut versions) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for resource in &all {
            versions.entry(resource.collection.clone()).or_default().push(resource.clone());
        }
        all.retain(|resource| resource.is_served());
        for resource in &all {
            by_group.entry(resource.group.clone()).or_default().push(resource.clone());
        }
        Self { all, by_group, versions }
    }

    /// Every resource, in the order of discovery.
    pub fn all(&self) -> &[Arc<Resource>] {
        &self.all
    }

    pub fn by_plural(&self, group: &str, version: &str, plural: &str) -> Option<&Arc<Resource>> {
        self.by_group.get(group)?.iter().find(|resource| resource.plural == plural && resource.version == version)
    }

    pub fn by_kind(&self, api_version: &str, kind: &str) -> Option<&Arc<Resource>> {
        let (group, version) = group_and_version(api_version);
        self.by_group.get(group)?.iter().find(|resource| resource.kind == kind && resource.version == version)
    }

    /// The version in which a collection's objects are stored.
    pub fn stored(&self, collection: &Collection) -> Option<&Arc<Resource>> {
        self.versions(collection).first()
    }

    /// Every version of a collection, served or not.
    pub fn versions(&self, collection: &Collection) -> &[Arc<Resource>] {
        self.versions.get(collection).map_or(&[], Vec::as_slice)
    }

    /// The served resources of a group.
    pub fn in_group(&self, group: &str) -> impl Iterator<Item = &Arc<Resource>> {
        self.by_group.get(group).into_iter().flatten()
    }
}

fn parse_row(row: &'static str) -> Resource {
    let words: Vec<_> = row.split_whitespace().collect();
    let [api_version, kind, plural, short_names, ref traits @ ..] = words[..] else {
        panic!("a row of built_in.txt has fewer than four columns: {row:?}");
    };
    let (group, version) = group_and_version(api_version);
    let has = |name| traits.contains(&name);
    let shared = traits.iter().find_map(|word| word.strip_prefix("stored="));
    Resource {
        group: group.into(),
        version: version.into(),
        api_version: api_version.into(),
        kind: kind.into(),
        plural: plural.into(),
        singular: kind.to_lowercase(),
        short_names: short_names.split(',').filter(|name| *name != "-").map(Into::into).collect(),
        categories: ["all", "karmada-io"].into_iter().filter(|name| has(name)).map(Into::into).collect(),
        collection: Collection::new(shared.unwrap_or(format!("{plural}.{group}").trim_end_matches('.'))),
        origin: if group.ends_with(".karmada.io") || group == crate::tenancy::GROUP {
            Origin::Karmada
        } else {
            Origin::Kubernetes
        },
        namespaced: has("namespaced"),
        has_status: has("status"),
        scale: has("scale").then(|| ScalePaths {
            spec_replicas: "/spec/replicas".into(),
            status_replicas: "/status/replicas".into(),
            selector: Some("/spec/selector".into()),
        }),
        counts_generation: has("generation"),
        is_review: has("review"),
        create_on_update: has("put"),
        custom: None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_of_one_kind_share_a_collection() {
        let catalog = Catalog::built_in();
        for (api_version, kind, stored) in
            [("autoscaling/v1", "HorizontalPodAutoscaler", "autoscaling/v2"), ("events.k8s.io/v1", "Event", "v1")]
        {
            let served = catalog.by_kind(api_version, kind).unwrap();
            assert_eq!(catalog.stored(&served.collection).unwrap().api_version, stored);
        }
    }
}
