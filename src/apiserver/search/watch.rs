//! Watches across clusters. Silence from a dead member never passes for "nothing has changed": a client that takes
//! bookmarks gets one that names the missing clusters, and any other gets an error and watches again.

use std::time::Duration;

use bytes::Bytes;
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_search::{Form, Listing, Missing, Position, Source, Update, Watch};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, sleep};

use super::read;
use super::scope::Scope;
use crate::accept::META;
use crate::events::{self, INITIAL_END, failure, line};
use crate::pipeline::Request;
use crate::response::{self, JSON, Response};
use crate::{ApiServer, accept};

/// On a bookmark, the clusters that the watch does not hear from, with commas.
const MISSING: &str = "flotilla.io/missing-clusters";
/// How often the registries, the clusters and the caller's right to them are looked at again.
const REVIEW_EVERY: Duration = Duration::from_secs(3);

pub(super) async fn watch(
    server: &ApiServer,
    request: &Request,
    scope: Scope,
    sources: &[Source],
    name: &str,
) -> Result<Response, ApiError> {
    let query = &request.query;
    let search = read::search(request, &scope, name, accept::Form::Metadata)?;
    let lifetime = events::lifetime(query)?;
    let (form, initial) = (search.form, query.flag("sendInitialEvents"));
    let position = match (initial, query.get("resourceVersion").filter(|version| *version != "0")) {
        (Some(true), _) | (None, None) => Ok(Position::default()),
        (Some(false), None) => Ok(Listing::start(scope.search(Form::Metadata, ""), sources, 1).await?.position),
        (_, Some(version)) => Position::decode(version)
            .ok_or_else(|| ApiError::expired("this resourceVersion is not from a list across clusters: list again")),
    };
    let watch = match async { Watch::start(search, sources, position?).await }.await {
        Ok(watch) => watch,
        Err(error) => return events::refusal(error),
    };
    let missing = watch.missing();
    let mut review = interval_at(Instant::now() + REVIEW_EVERY, REVIEW_EVERY);
    review.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let bookmarks = query.flag("allowWatchBookmarks").unwrap_or_default();
    let events = Events { watch, scope, form, bookmarks, owes_initial_end: initial == Some(true), review, told: false };
    let lines = stream::unfold(Some(events), |events| async move {
        let mut events = events?;
        Some(match events.next().await {
            Ok(line) => (line, Some(events)),
            Err(error) => (failure(&error), None),
        })
    });
    let lines = lines.take_until(sleep(lifetime)).take_until(events::interruption(server));
    let mut response = response::streamed(JSON, lines);
    read::warn(&mut response, &missing);
    Ok(response)
}

struct Events {
    watch: Watch,
    scope: Scope,
    form: Form,
    bookmarks: bool,
    /// Whether the bookmark that follows the objects that existed at the start is still to be sent.
    owes_initial_end: bool,
    review: Interval,
    /// Whether a table's columns have been sent.
    told: bool,
}

impl Events {
    async fn next(&mut self) -> Result<Bytes, ApiError> {
        loop {
            let update = tokio::select! {
                update = self.watch.next() => update?,
                _ = self.review.tick() => {
                    self.watch.cover(&self.scope.permitted()?.0)?;
                    continue;
                }
            };
            match update {
                Update::Change { kind, item } => {
                    let columns = if std::mem::replace(&mut self.told, true) { &[][..] } else { &self.watch.columns };
                    return Ok(line(&kind, &read::alone(self.form, item, columns, &self.watch.position)));
                }
                Update::Down(missing) if !self.bookmarks => return Err(Missing::failure(&[missing])),
                _ if !self.bookmarks => {}
                Update::Synced if self.owes_initial_end => {
                    self.owes_initial_end = false;
                    return Ok(self.bookmark(true));
                }
                _ if self.owes_initial_end => {}
                _ => return Ok(self.bookmark(false)),
            }
        }
    }

    fn bookmark(&self, ends_initial_events: bool) -> Bytes {
        let empty = match self.form {
            Form::Object => json!({"apiVersion": self.scope.api_version, "kind": self.scope.kind}),
            Form::Metadata => json!({"apiVersion": META, "kind": "PartialObjectMetadata"}),
            Form::Row(_) => Value::Null,
        };
        let mut bookmark = read::alone(self.form, empty, &[], &self.watch.position);
        let missing = Vec::from_iter(self.watch.missing().into_iter().map(|missing| missing.cluster)).join(",");
        bookmark.set(&["metadata", "annotations", MISSING], Some(missing).filter(|names| !names.is_empty()));
        bookmark.set(&["metadata", "annotations", INITIAL_END], ends_initial_events.then_some("true"));
        line("BOOKMARK", &bookmark)
    }
}
