//! A list over many clusters, a page at a time.
//!
//! All are asked at once for a small first page, which shows who is missing and fixes each one's version. The rest is
//! read as the caller takes it, at those versions, so memory does not grow with the size of the answer.

use std::collections::VecDeque;

use flotilla_api::error::ApiError;
use futures::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::page::Page;
use super::{Item, Missing, Position, Search, Source, position};

pub(super) const PAGE_SIZE: usize = 500;
/// Shared among the first pages of all sources.
const FIRST_ITEMS: usize = 2000;
const SMALLEST_FIRST_PAGE: usize = 20;
/// With this much in hand, [`Listing::take`] asks for no further page.
const ENOUGH_BYTES: usize = 16 << 20;

pub struct Listing {
    search: Search,
    parts: VecDeque<Part>,
    pub position: Position,
    pub missing: Vec<Missing>,
    /// The `columnDefinitions`, for rows.
    pub columns: Vec<Value>,
}

/// A source that has more to give.
struct Part {
    source: Source,
    /// The member's token for what comes next, whether that is `ready` or not.
    token: String,
    ready: Option<Page>,
}

/// The `continue` token.
#[derive(Serialize, Deserialize)]
struct Rest {
    position: Position,
    missing: Vec<Missing>,
    /// The key and the token of each part.
    parts: Vec<(String, String)>,
}

impl Listing {
    /// No call of [`Self::next`] will need more room than `limit`. Fails only if every source does.
    pub async fn start(search: Search, sources: &[Source], limit: usize) -> Result<Self, ApiError> {
        let (listing, failures) = Self::ask_all(search, sources, limit, &Position::default()).await;
        if failures > 0 && failures == sources.len() { Err(Missing::failure(&listing.missing)) } else { Ok(listing) }
    }

    /// The same, but it never fails, and a source that `position` has is read as of that version.
    pub async fn at(search: Search, sources: &[Source], limit: usize, position: &Position) -> Self {
        Self::ask_all(search, sources, limit, position).await.0
    }

    /// Also says how many sources failed.
    async fn ask_all(search: Search, sources: &[Source], limit: usize, position: &Position) -> (Self, usize) {
        let share = (FIRST_ITEMS / sources.len().max(1)).clamp(SMALLEST_FIRST_PAGE, PAGE_SIZE).min(limit);
        let first = |source| search.page(source, share, "", position.of(source).unwrap_or_default());
        let pages = join_all(sources.iter().map(first)).await;
        let mut listing = Self::empty(search);
        for (source, page) in sources.iter().zip(pages) {
            match page {
                Ok(page) => listing.begin(source, page),
                // The member lacks the object, or does not serve the kind.
                Err(error) if error.is_not_found() => {}
                Err(error) => listing.missing.push(Missing::new(source, error)),
            }
        }
        let failures = listing.missing.len();
        listing.missing.dedup_by(|one, other| one.cluster == other.cluster);
        (listing, failures)
    }

    /// The token only chooses among `sources`, so a forged one reaches nothing new.
    pub fn resume(search: Search, sources: &[Source], token: &str) -> Result<Self, ApiError> {
        let invalid = || ApiError::bad_request("the continue token is not valid: list again without it");
        let Rest { position, missing, parts } = position::decode(token).ok_or_else(invalid)?;
        position.check(sources)?;
        let part = |(key, token): (String, String)| {
            Some(Part { source: sources.iter().find(|source| source.key == key)?.clone(), token, ready: None })
        };
        let parts = parts.into_iter().take(sources.len()).map(part).collect::<Option<_>>().ok_or_else(invalid)?;
        Ok(Self { parts, position, missing, ..Self::empty(search) })
    }

    fn empty(search: Search) -> Self {
        Self { search, parts: VecDeque::new(), position: Position::default(), missing: Vec::new(), columns: Vec::new() }
    }

    fn begin(&mut self, source: &Source, page: Page) {
        self.position.set(source, &page.version);
        Page { columns: page.columns.clone(), ..Page::default() }.fitted(&source.cluster, &mut self.columns);
        if !page.items.is_empty() || !page.next.is_empty() {
            self.parts.push_back(Part { source: source.clone(), token: String::new(), ready: Some(page) });
        }
    }

    /// The clusters that have more to give. For a search by name, those that have the object.
    pub fn clusters(&self) -> Vec<String> {
        self.parts.iter().map(|part| part.source.cluster.clone()).collect()
    }

    /// Up to `limit` items, and more only if a member ignores limits.
    pub async fn take(&mut self, limit: usize) -> Result<Vec<Item>, Missing> {
        let (mut items, mut bytes) = (Vec::new(), 0);
        while let Some(room) = limit.checked_sub(items.len()).filter(|room| *room > 0 && bytes < ENOUGH_BYTES) {
            let waiting = self.parts.front().and_then(|part| part.ready.as_ref());
            if !items.is_empty() && waiting.is_some_and(|page| page.items.len() > room) {
                break;
            }
            let Some(page) = self.next(room).await else { break };
            items.extend(page?.into_iter().inspect(|item| bytes += item.text().len()));
        }
        Ok(items)
    }

    /// The next page of one cluster, or `None` at the end. After a failure it goes on with the next cluster.
    pub async fn next(&mut self, room: usize) -> Option<Result<Vec<Item>, Missing>> {
        let Part { source, token, ready } = self.parts.pop_front()?;
        let version = self.position.of(&source).unwrap_or_default();
        let page = match ready {
            Some(page) => Ok(page),
            None => self.search.page(&source, room.min(PAGE_SIZE), &token, version).await,
        };
        Some(page.map_err(|error| Missing::new(&source, error)).map(|page| {
            if !page.next.is_empty() {
                self.parts.push_front(Part { source: source.clone(), token: page.next.clone(), ready: None });
            }
            page.fitted(&source.cluster, &mut self.columns)
        }))
    }

    /// All that is left. A cluster that fails on the way is added to the missing ones.
    pub async fn rest(&mut self) -> Vec<Value> {
        let mut items = Vec::new();
        while let Some(page) = self.next(usize::MAX).await {
            match page {
                Ok(page) => items.extend(page.iter().map(Item::value)),
                Err(missing) => self.missing.push(missing),
            }
        }
        items
    }

    /// What [`Self::resume`] takes, or `None` at the end.
    pub fn token(&self) -> Option<String> {
        let parts = Vec::from_iter(self.parts.iter().map(|part| (part.source.key.clone(), part.token.clone())));
        let rest = Rest { position: self.position.clone(), missing: self.missing.clone(), parts };
        (!rest.parts.is_empty()).then(|| position::encode(&rest))
    }
}
