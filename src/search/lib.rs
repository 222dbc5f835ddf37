//! One list or watch over many clusters, for the search API and for `flotilla get`.
//!
//! Nothing is cached: the members are asked when someone asks. A cluster that gives no answer is always reported as
//! [`Missing`], and never passes for an empty one.

mod ask;
mod coverage;
mod item;
mod list;
mod page;
mod position;
mod source_watch;
#[cfg(test)]
mod tests;
mod watch;

use std::fmt;
use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_client::Chunks;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};

pub use self::coverage::{Wanted, coverage};
pub use self::item::Item;
pub use self::list::Listing;
pub use self::position::Position;
pub use self::watch::{Update, Watch};

/// The annotation that names an object's cluster.
pub const SOURCE: &str = "resource.karmada.io/cached-from-cluster";

/// The way to the members, with the rights of whoever searches.
pub trait Reach: Send + Sync {
    /// The body of the reply to a GET. A code of 400 or more is an error.
    fn get<'a>(&'a self, cluster: &'a str, path: &'a str, accept: &'a str) -> BoxFuture<'a, Result<Chunks, ApiError>>;
}

/// What to ask each member. Text that is empty narrows nothing.
#[derive(Clone)]
pub struct Search {
    pub reach: Arc<dyn Reach>,
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub name: String,
    pub labels: String,
    pub fields: String,
    pub form: Form,
}

/// What an item of the answer is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Object,
    Metadata,
    /// A row of a table, whose last cell is the cluster. It holds the value of `includeObject`.
    Row(&'static str),
}

/// One place to ask.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub cluster: String,
    /// Empty for all.
    pub namespace: String,
    /// Its name in a [`Position`].
    key: String,
}

/// A cluster that should be in an answer, and is not, or not all of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Missing {
    #[serde(rename = "name")]
    pub cluster: String,
    pub code: u16,
    pub message: String,
}

impl Source {
    pub fn new(cluster: &str, namespace: &str) -> Self {
        Self { cluster: cluster.into(), namespace: namespace.into(), key: cluster.into() }
    }

    /// One of several namespaces that are asked for one by one.
    fn share(cluster: &str, namespace: &str) -> Self {
        Self { key: format!("{cluster}/{namespace}"), ..Self::new(cluster, namespace) }
    }
}

impl Missing {
    fn new(source: &Source, error: ApiError) -> Self {
        Self { cluster: source.cluster.clone(), code: error.code, message: error.message }
    }

    /// The error for a request that cannot be answered without these clusters.
    pub fn failure(all: &[Self]) -> ApiError {
        let message = Vec::from_iter(all.iter().map(Self::to_string)).join("; ");
        match all.first().map(|first| first.code).filter(|code| all.iter().all(|one| one.code == *code)) {
            Some(400 | 422) => ApiError::bad_request(message),
            Some(403) => ApiError::forbidden(message),
            Some(410) => ApiError::expired(message),
            // A member's 401 is about the hub's credential, and must not make the caller doubt their own.
            _ => ApiError::unavailable(message),
        }
    }
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cluster {}: {}", self.cluster, self.message)
    }
}
