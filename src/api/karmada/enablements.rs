//! The APIs that a cluster serves. They are most of a Cluster, and most clusters of a fleet serve the same.

use std::collections::HashSet;
use std::ops::Deref;

use serde::{Deserialize, Serialize, Serializer};

use super::cluster::APIEnablement;
use crate::shared::{Pool, Shared};

#[derive(Clone, PartialEq, Deserialize)]
#[serde(from = "Vec<APIEnablement>")]
pub struct Enablements(Shared<Served>);

#[derive(PartialEq)]
struct Served {
    list: Vec<APIEnablement>,
    /// As `API_VERSION/KIND`.
    kinds: HashSet<String>,
}

impl Enablements {
    /// `kind` is `API_VERSION/KIND`.
    pub fn serves(&self, kind: &str) -> bool {
        self.0.kinds.contains(kind)
    }
}

impl From<Vec<APIEnablement>> for Enablements {
    fn from(list: Vec<APIEnablement>) -> Self {
        static POOL: Pool<Served> = Pool::new();
        let index = |list: Vec<APIEnablement>| {
            let kinds = list.iter().flat_map(|api| {
                api.resources.iter().map(|resource| format!("{}/{}", api.group_version, resource.kind))
            });
            Served { kinds: kinds.collect(), list }
        };
        Self(POOL.share(list, |held, list| held.list == *list, index))
    }
}

impl Default for Enablements {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl Deref for Enablements {
    type Target = [APIEnablement];

    fn deref(&self) -> &[APIEnablement] {
        &self.0.list
    }
}

impl Serialize for Enablements {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.list.serialize(serializer)
    }
}

impl std::fmt::Debug for Enablements {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.list.fmt(f)
    }
}
