//! One of the hub's collections, as a list and then its changes, in order and without a gap.
//!
//! When the hub can no longer give that, the feed ends, and whoever read it starts again from nothing.

use flotilla_api::json::Json;
use flotilla_api::key::Collection;
use flotilla_api::object::Object;
use flotilla_client::{Event, Follow};
use serde_json::Value;

use super::contact::Contact;

/// Small, since a page is in memory whole, and a CRD or a Work can be large.
const PAGE_SIZE: usize = 50;

pub struct Feed<'a> {
    contact: &'a Contact,
    collection: Collection,
    follow: Follow,
    has_begun: bool,
}

pub enum News {
    Present(Object),
    Gone(Object),
    /// All that existed at the start has been `Present`.
    Synced,
}

impl<'a> Feed<'a> {
    pub fn new(contact: &'a Contact, collection: Collection, path: &str) -> Self {
        Self { contact, collection, follow: contact.hub.follow(path).in_pages_of(PAGE_SIZE), has_begun: false }
    }

    pub async fn next(&mut self) -> Option<News> {
        loop {
            let read = |json: &[u8]| object(&self.collection, serde_json::from_slice(json).ok()?);
            let news = match self.follow.next().await {
                Event::Listing if std::mem::replace(&mut self.has_begun, true) => return None,
                Event::Listing => continue,
                Event::Present(json) => read(&json).map(News::Present),
                Event::Gone(json) => read(&json).map(News::Gone),
                Event::Synced => Some(News::Synced),
                Event::Failed(error) => {
                    tracing::debug!(collection = %self.collection, %error, "cannot follow the hub; will retry");
                    self.contact.doubt();
                    continue;
                }
            };
            if news.is_none() {
                tracing::error!(collection = %self.collection, "the hub sent an object that cannot be read");
            }
            return news;
        }
    }
}

/// What the hub sent, in the form that its own cache has.
pub fn object(collection: &Collection, mut value: Value) -> Option<Object> {
    let revision = value.unset(&["metadata", "resourceVersion"])?.as_str()?.parse().ok()?;
    value.unset(&["metadata", "managedFields"]);
    Object::new(collection.key(value.namespace(), value.name()), revision, &serde_json::to_vec(&value).ok()?).ok()
}
