//! Where an object lives, and when it was written.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// A position in the store's log. Clients see it as `resourceVersion`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Revision(pub u64);

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::str::FromStr for Revision {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}

/// All stored objects of one kind, whatever version they are served in: `pods`, `deployments.apps`.
#[derive(Clone)]
pub struct Collection(Name);

#[derive(Clone)]
enum Name {
    BuiltIn(&'static str),
    Shared(Arc<str>),
}

impl Collection {
    pub fn new(name: &str) -> Self {
        Self(Name::Shared(name.into()))
    }

    pub const fn built_in(name: &'static str) -> Self {
        Self(Name::BuiltIn(name))
    }

    pub fn as_str(&self) -> &str {
        match &self.0 {
            Name::BuiltIn(name) => name,
            Name::Shared(name) => name,
        }
    }

    /// The key of an object here. `namespace` is empty for a cluster-scoped kind.
    pub fn key(&self, namespace: &str, name: &str) -> ObjectKey {
        ObjectKey { collection: self.clone(), namespace: namespace.into(), name: name.into() }
    }
}

impl PartialEq for Collection {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for Collection {}

impl PartialOrd for Collection {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Collection {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.as_str().cmp(other.as_str())
    }
}

impl Hash for Collection {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_str().hash(state);
    }
}

impl fmt::Display for Collection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Debug for Collection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

/// Names one object. No part holds a `/`. Clones are cheap.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectKey {
    pub collection: Collection,
    /// Empty for a cluster-scoped object.
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.namespace {
            "" => write!(f, "{} {}", self.collection, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.collection, self.name),
        }
    }
}
