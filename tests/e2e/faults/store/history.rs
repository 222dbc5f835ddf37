//! What clients asked and saw. Each write stores its own number, so each version names the write that made it.

use std::collections::BTreeMap;
use std::time::Instant;

use serde_json::Value;

#[derive(Default)]
pub struct History {
    pub operations: Vec<Operation>,
    pub listings: Vec<Listing>,
    pub streams: Vec<Stream>,
}

/// The numbers of an object's last create or update, and of its last patch since then, or 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Content {
    pub base: u64,
    pub patch: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Version {
    pub content: Content,
    pub revision: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum Request {
    Get,
    Create(u64),
    /// On condition of that version.
    Update(u64, Version),
    Patch(u64),
    Delete(Option<Version>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    Object(Content),
    Deleted,
    Missing,
    Conflict,
}

#[derive(Clone, Debug)]
pub struct Operation {
    pub name: String,
    pub request: Request,
    pub began: Instant,
    pub ended: Instant,
    /// `None` if the outcome is unknown: the write may happen at any later time, or never.
    pub answer: Option<Answer>,
    /// Of the object in the answer.
    pub revision: u64,
}

#[derive(Clone, Debug)]
pub struct Listing {
    pub began: Instant,
    pub ended: Instant,
    pub revision: u64,
    pub items: BTreeMap<String, Version>,
}

/// A list, and one watch from it that was resumed, on any replica, until it got 410.
pub struct Stream {
    pub start: Listing,
    pub events: Vec<Event>,
    pub resumptions: usize,
}

#[derive(Clone, Debug)]
pub enum Event {
    Change { kind: String, name: String, version: Version },
    Bookmark(u64),
}

impl Version {
    pub fn of(object: &Value) -> Self {
        let number = |key: &str| object["data"][key].as_str().map_or(0, |text| text.parse().unwrap());
        Self { content: Content { base: number("base"), patch: number("patch") }, revision: super::revision(object) }
    }
}

impl Operation {
    pub fn version(&self) -> Option<Version> {
        let Some(Answer::Object(content)) = self.answer else { return None };
        Some(Version { content, revision: self.revision })
    }

    pub fn is_write(&self) -> bool {
        !matches!(self.request, Request::Get)
    }
}

impl History {
    /// Each version that a reply held, with its object's name.
    pub fn versions(&self) -> impl Iterator<Item = (&str, Version)> {
        let listed = self.listings.iter().flat_map(|listing| &listing.items).map(|(name, it)| (name.as_str(), *it));
        self.operations.iter().filter_map(|it| Some((it.name.as_str(), it.version()?))).chain(listed)
    }

    pub fn figures(&self) -> String {
        let unknown = self.operations.iter().filter(|it| it.answer.is_none()).count();
        let sum = |count: fn(&Stream) -> usize| self.streams.iter().map(count).sum::<usize>();
        let (events, resumptions) = (sum(|it| it.events.len()), sum(|it| it.resumptions));
        format!(
            "{} operations, {unknown} of unknown outcome, {} lists, {events} events in {} watches, {resumptions} resumptions",
            self.operations.len(),
            self.listings.len(),
            self.streams.len(),
        )
    }
}
