//! Watches, as lines of JSON. A stream ends only between events, so a client can always resume from the last one.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;
use std::{mem, vec};

use bytes::Bytes;
use flotilla_api::error::{ApiError, FieldError};
use flotilla_api::key::Revision;
use flotilla_api::object::Object;
use flotilla_api::well_known::PODS;
use flotilla_store::registry::{EventType, Freshness, Target, WatchStart};
use futures::future::BoxFuture;
use futures::stream;
use tokio::time::{Instant, Sleep, sleep_until};

use super::chunks::Chunks;
use super::read::{self, MATCH, invalid};
use super::view::View;
use crate::pipeline::Request;
use crate::query::Query;
use crate::response::{self, JSON, Response};
use crate::views::pods::{self, Feed};
use crate::{ApiServer, events};

const BOOKMARK_EVERY: Duration = Duration::from_secs(60);
/// Less than a list's, since there are many more watches.
const CHUNK_BYTES: usize = 16 * 1024;
/// The most that its `resourceVersion` adds to an object.
const STAMP_BYTES: usize = 41;

pub(super) async fn watch(server: &ApiServer, request: &Request, target: Target) -> Result<Response, ApiError> {
    let query = &request.query;
    let view = View::of_watch(request, &target)?;
    let (filter, lifetime) = (read::filter(query)?, events::lifetime(query)?);
    let bookmarks = query.flag("allowWatchBookmarks").unwrap_or_default();

    let interruption = Box::pin(events::interruption(server));
    let watcher = if target.resource.collection != PODS {
        server.registry.watch(target, filter, start(query)?).await.map(Feed::stored)
    } else if let Some(version) = query.get("resourceVersion").filter(|version| pods::is_of_members(version)) {
        let (start, is_resumed) =
            (start(&query.without(&["resourceVersion"]))?, query.flag("sendInitialEvents") != Some(true));
        Box::pin(server.pods.watch(target, filter, start, is_resumed.then_some(version))).await
    } else {
        Box::pin(server.pods.watch(target, filter, start(query)?, None)).await
    };
    let mut watcher = match watcher {
        Ok(watcher) => watcher,
        Err(error) => return events::refusal(error),
    };
    let (now, warnings) = (Instant::now(), mem::take(&mut watcher.warnings));
    // Boxed, since the stream moves it for each chunk.
    let events = Box::new(Events {
        watcher,
        view,
        batch: vec::IntoIter::default(),
        chunks: Chunks::new(CHUNK_BYTES),
        bookmarks,
        owes_initial_end: bookmarks && query.flag("sendInitialEvents") == Some(true),
        is_first: true,
        has_ended: false,
        deadline: now + lifetime,
        tick: Box::pin(sleep_until(now + lifetime.min(BOOKMARK_EVERY))),
        interruption,
    });
    let lines = stream::unfold(events, async |mut events| Some((events.next().await?, events)));
    let mut response = response::streamed(JSON, lines);
    response::warn(&mut response, &warnings);
    Ok(response)
}

fn start(query: &Query) -> Result<WatchStart, ApiError> {
    let forbidden = |why| Err(invalid(FieldError::forbidden(MATCH, why)));
    let revision = query.parsed("resourceVersion")?;
    let state = WatchStart::State(revision.map_or(Freshness::Latest, Freshness::NotOlderThan));
    match (query.flag("sendInitialEvents"), query.get(MATCH), revision) {
        (None, Some(_), _) => {
            forbidden("resourceVersionMatch is forbidden for watch unless sendInitialEvents is provided")
        }
        (Some(_), other, _) if other != Some("NotOlderThan") => {
            forbidden("sendInitialEvents requires setting resourceVersionMatch to NotOlderThan")
        }
        (Some(_), ..) if query.get("continue").is_some() => {
            forbidden("resourceVersionMatch is forbidden when continue is provided")
        }
        (Some(true), ..) => Ok(state),
        (_, _, Some(revision @ Revision(1..))) => Ok(WatchStart::After(revision)),
        (Some(false), ..) => Ok(WatchStart::Now),
        (None, ..) => Ok(state),
    }
}

struct Events {
    watcher: Feed,
    view: View,
    /// Taken from the watcher, and not yet written.
    batch: vec::IntoIter<(EventType, Arc<Object>)>,
    chunks: Chunks,
    bookmarks: bool,
    /// Whether the bookmark that follows the objects that existed at the start is still to be sent.
    owes_initial_end: bool,
    is_first: bool,
    has_ended: bool,
    deadline: Instant,
    /// The next bookmark or the deadline, whichever is first.
    tick: Pin<Box<Sleep>>,
    interruption: BoxFuture<'static, ()>,
}

impl Events {
    /// The next bytes to send, or `None` at the end.
    async fn next(&mut self) -> Option<Bytes> {
        loop {
            let chunk = self.chunk_of_batch();
            if chunk.is_some() || self.has_ended {
                return chunk;
            }
            if self.owes_initial_end
                && let Some(bookmark) = self.bookmark()
            {
                self.owes_initial_end = false;
                return Some(bookmark);
            }
            tokio::select! {
                biased;
                () = &mut self.interruption => self.has_ended = true,
                () = &mut self.tick => {
                    self.has_ended = self.tick.deadline() >= self.deadline;
                    self.tick.as_mut().reset(self.deadline.min(Instant::now() + BOOKMARK_EVERY));
                    if self.bookmarks && !self.owes_initial_end && let Some(bookmark) = self.bookmark() {
                        return Some(bookmark);
                    }
                }
                batch = self.watcher.next() => match batch {
                    Ok(batch) => self.batch = batch.into_iter(),
                    Err(error) => {
                        self.has_ended = true;
                        return Some(events::failure(&error));
                    }
                },
            }
        }
    }

    fn chunk_of_batch(&mut self) -> Option<Bytes> {
        let size = |(kind, object): &(EventType, Arc<Object>)| opening(*kind).len() + object.size() + STAMP_BYTES + 2;
        self.chunks.next(self.batch.as_slice().iter().map(size).sum(), |out| {
            let Some((kind, object)) = self.batch.next() else { return false };
            out.add_text(opening(kind));
            self.view.write_object(out, &object, mem::take(&mut self.is_first));
            out.add_text("}\n");
            true
        })
    }

    /// `None` while events that come before it are still to be sent.
    fn bookmark(&mut self) -> Option<Bytes> {
        Some(events::line("BOOKMARK", &self.view.bookmark(self.watcher.bookmark()?, self.owes_initial_end)))
    }
}

fn opening(kind: EventType) -> &'static str {
    match kind {
        EventType::Added => r#"{"type":"ADDED","object":"#,
        EventType::Modified => r#"{"type":"MODIFIED","object":"#,
        EventType::Deleted => r#"{"type":"DELETED","object":"#,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_resource_version_rule_of_a_watch_holds() {
        use WatchStart::*;
        let since = |revision| State(Freshness::NotOlderThan(Revision(revision)));
        let cases = [
            ("", Ok(State(Freshness::Latest))),
            ("resourceVersion=0", Ok(since(0))),
            ("resourceVersion=7", Ok(After(Revision(7)))),
            ("sendInitialEvents=true&resourceVersionMatch=NotOlderThan", Ok(State(Freshness::Latest))),
            ("sendInitialEvents=true&resourceVersionMatch=NotOlderThan&resourceVersion=7", Ok(since(7))),
            ("sendInitialEvents=false&resourceVersionMatch=NotOlderThan", Ok(Now)),
            ("sendInitialEvents=false&resourceVersionMatch=NotOlderThan&resourceVersion=7", Ok(After(Revision(7)))),
            ("sendInitialEvents=true", Err(422)),
            ("sendInitialEvents=true&resourceVersionMatch=NotOlderThan&continue=x", Err(422)),
            ("sendInitialEvents=true&resourceVersionMatch=Exact&resourceVersion=7", Err(422)),
            ("resourceVersionMatch=NotOlderThan&resourceVersion=7", Err(422)),
        ];
        for (query, expected) in cases {
            assert_eq!(start(&Query::parse(query)).map_err(|error| error.code), expected, "{query}");
        }
    }
}
