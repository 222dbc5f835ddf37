//! Watches, as lines of JSON. A stream ends only between events, so a client can always resume from the last one.

use std::pin::Pin;
use std::time::Duration;

use bytes::Bytes;
use futures::stream;
use tokio::time::{Instant, Sleep, sleep_until};
use tokio_util::sync::WaitForCancellationFutureOwned;

use super::read::{self, MATCH, invalid};
use super::view::View;
use crate::api::error::{ApiError, FieldError};
use crate::api::key::Revision;
use crate::apiserver::ApiServer;
use crate::apiserver::pipeline::Request;
use crate::apiserver::query::Query;
use crate::apiserver::response::{self, JSON, Response};
use crate::registry::{EventType, Freshness, Target, WatchStart, Watcher};

const BOOKMARK_EVERY: Duration = Duration::from_secs(60);
/// A watch is authorized only when it starts, so this is also how long one can outlive its credentials.
const LONGEST_SECONDS: u64 = 3600;

pub(super) async fn watch(server: &ApiServer, request: &Request, target: Target) -> Result<Response, ApiError> {
    let query = &request.query;
    let view = View::of_watch(request, &target)?;
    let start = start(query)?;
    // At random, so that the clients of a restarted server do not all come back at once for ever after.
    let seconds = query.parsed::<u64>("timeoutSeconds")?.filter(|seconds| *seconds > 0);
    let seconds = seconds.unwrap_or_else(|| rand::random_range(LONGEST_SECONDS / 2..LONGEST_SECONDS));
    let bookmarks = query.flag("allowWatchBookmarks").unwrap_or_default();

    let cut_off = server.registry.store().cut_off();
    let watcher = match server.registry.watch(target, read::filter(query)?, start).await {
        Ok(watcher) => watcher,
        // Clients look for this one in the stream, and list again.
        Err(error) if error.code == 410 => return Ok(response::streamed(JSON, stream::iter([error_event(&error)]))),
        Err(error) => return Err(error),
    };
    let now = Instant::now();
    let deadline = now + Duration::from_secs(seconds.min(LONGEST_SECONDS));
    let events = Events {
        watcher,
        view,
        bookmarks,
        owes_initial_end: bookmarks && query.flag("sendInitialEvents") == Some(true),
        is_first: true,
        has_ended: false,
        deadline,
        tick: Box::pin(sleep_until(deadline.min(now + BOOKMARK_EVERY))),
        stopping: Box::pin(server.stopping.clone().cancelled_owned()),
        cut_off: Box::pin(cut_off.cancelled_owned()),
    };
    Ok(response::streamed(JSON, stream::unfold(events, async |mut events| Some((events.next().await?, events)))))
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
        (Some(true), ..) => Ok(state),
        (_, _, Some(revision @ Revision(1..))) => Ok(WatchStart::After(revision)),
        (Some(false), ..) => Ok(WatchStart::Now),
        (None, ..) => Ok(state),
    }
}

struct Events {
    watcher: Watcher,
    view: View,
    bookmarks: bool,
    /// Whether the bookmark that follows the objects that existed at the start is still to be sent.
    owes_initial_end: bool,
    is_first: bool,
    has_ended: bool,
    deadline: Instant,
    /// The next bookmark or the deadline, whichever is first.
    tick: Pin<Box<Sleep>>,
    stopping: Pin<Box<WaitForCancellationFutureOwned>>,
    /// Without the store, silence would pass for "nothing has changed".
    cut_off: Pin<Box<WaitForCancellationFutureOwned>>,
}

impl Events {
    /// The next lines to send, or `None` at the end.
    async fn next(&mut self) -> Option<Bytes> {
        let mut lines = Vec::new();
        while lines.is_empty() && !self.has_ended {
            if self.owes_initial_end && self.bookmark(&mut lines) {
                self.owes_initial_end = false;
                break;
            }
            tokio::select! {
                biased;
                () = &mut self.stopping => self.has_ended = true,
                () = &mut self.cut_off => self.has_ended = true,
                () = &mut self.tick => {
                    self.has_ended = self.tick.deadline() >= self.deadline;
                    self.tick.as_mut().reset(self.deadline.min(Instant::now() + BOOKMARK_EVERY));
                    if self.bookmarks && !self.owes_initial_end {
                        self.bookmark(&mut lines);
                    }
                }
                events = self.watcher.next() => match events {
                    Ok(events) => for (kind, object) in events {
                        let columns = std::mem::take(&mut self.is_first);
                        event(&mut lines, name(kind), |out| self.view.write_object(out, &object, columns));
                    },
                    Err(error) => {
                        self.has_ended = true;
                        return Some(error_event(&error));
                    }
                },
            }
        }
        (!lines.is_empty()).then(|| lines.into())
    }

    /// Writes a bookmark, unless events that come before it are still to be sent.
    fn bookmark(&mut self, lines: &mut Vec<u8>) -> bool {
        let Some(revision) = self.watcher.bookmark() else { return false };
        let object = self.view.bookmark(revision, self.owes_initial_end).to_string();
        event(lines, "BOOKMARK", |out| out.extend_from_slice(object.as_bytes()));
        true
    }
}

fn name(kind: EventType) -> &'static str {
    match kind {
        EventType::Added => "ADDED",
        EventType::Modified => "MODIFIED",
        EventType::Deleted => "DELETED",
    }
}

fn error_event(error: &ApiError) -> Bytes {
    let mut line = Vec::new();
    event(&mut line, "ERROR", |out| out.extend_from_slice(error.to_status().to_string().as_bytes()));
    line.into()
}

fn event(out: &mut Vec<u8>, kind: &str, object: impl FnOnce(&mut Vec<u8>)) {
    for part in [r#"{"type":""#, kind, r#"","object":"#] {
        out.extend_from_slice(part.as_bytes());
    }
    object(out);
    out.extend_from_slice(b"}\n");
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
            ("sendInitialEvents=true&resourceVersionMatch=Exact&resourceVersion=7", Err(422)),
            ("resourceVersionMatch=NotOlderThan&resourceVersion=7", Err(422)),
        ];
        for (query, expected) in cases {
            assert_eq!(start(&Query::parse(query)).map_err(|error| error.code), expected, "{query}");
        }
    }
}
