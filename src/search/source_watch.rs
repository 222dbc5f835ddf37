//! One source's share of a watch. It comes back after any failure, at the version where it was, so no event is lost
//! or repeated. Where it cannot, it says so and ends.

use std::sync::Arc;
use std::time::Duration;

use flotilla_api::error::ApiError;
use flotilla_client::within;
use futures::StreamExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::{mpsc, oneshot};

use super::item::{self, MAX_ITEM_BYTES};
use super::list::PAGE_SIZE;
use super::page::Page;
use super::{Search, Source};

/// After this much silence the member is probed.
const SILENCE: Duration = Duration::from_secs(10);
/// Members send a bookmark about every minute. After this long it is the connection that is dead, not the member.
const LONGEST_SILENCE: Duration = Duration::from_secs(150);
const RETRY: Duration = Duration::from_secs(2);
const RECONNECT: Duration = Duration::from_millis(200);

pub(super) enum Note {
    /// Objects that were there before the watch began.
    Existing(Page),
    /// They have all been sent, or nothing has happened, up to this version. `None` if the kind is not served.
    Reached(Option<String>),
    Event(String, Page),
    Health(Result<(), ApiError>),
    Lost(ApiError),
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(rename = "type")]
    kind: String,
    #[serde(borrow)]
    object: &'a RawValue,
}

pub(super) struct SourceWatch {
    pub search: Search,
    pub source: Arc<Source>,
    /// `None` until the source has been listed.
    pub version: Option<String>,
    pub notes: mpsc::Sender<(Arc<Source>, Note)>,
    /// Gets the first word on the member's health, in place of `notes`.
    pub greeting: Option<oneshot::Sender<Result<(), ApiError>>>,
}

impl SourceWatch {
    pub async fn run(mut self) {
        loop {
            let Err(error) = self.attempt().await else {
                tokio::time::sleep(RECONNECT).await;
                continue;
            };
            // A version from the future means that the member was restored from a backup.
            let is_ahead = error.code == 504 && error.message.contains("Too large resource version");
            if error.code == 410 || is_ahead || error.is_not_found() && self.version.is_some() {
                self.report(Ok(())).await;
                let why = format!("cluster {}: {error}", self.source.cluster);
                return self.send(Note::Lost(ApiError::expired(why))).await;
            }
            if error.is_not_found() {
                self.report(Ok(())).await;
                self.send(Note::Reached(None)).await;
                tokio::time::sleep(SILENCE).await;
            } else {
                self.report(Err(error)).await;
                tokio::time::sleep(RETRY).await;
            }
        }
    }

    /// A broken stream is no failure yet: the next attempt shows whether the member is there.
    async fn attempt(&mut self) -> Result<(), ApiError> {
        let version = match self.version.clone() {
            Some(version) => version,
            None => self.list().await?,
        };
        let mut chunks = self.search.open(&self.source, &version).await?;
        self.report(Ok(())).await;
        let mut unread = Vec::new();
        loop {
            let next = async { chunks.next().await.transpose() };
            let next = within(LONGEST_SILENCE, self.search.while_alive(&self.source, SILENCE, next));
            let Ok(Some(chunk)) = next.await else { return Ok(()) };
            for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
                unread.extend_from_slice(piece);
                if unread.len() > MAX_ITEM_BYTES {
                    return Err(ApiError::too_large(format!("one of its events is over {MAX_ITEM_BYTES} bytes")));
                }
                if piece.ends_with(b"\n") {
                    self.pass_on(&std::mem::take(&mut unread)).await?;
                }
            }
        }
    }

    /// A watch with no version would send the same objects, but not the version at which they are complete.
    async fn list(&mut self) -> Result<String, ApiError> {
        let mut page = self.search.page(&self.source, PAGE_SIZE, "", "").await?;
        self.report(Ok(())).await;
        let version = page.version.clone();
        loop {
            let token = page.next.clone();
            self.send(Note::Existing(page)).await;
            if token.is_empty() {
                break;
            }
            // To start again would miss the deletion of an object that has been sent.
            page = self.search.page(&self.source, PAGE_SIZE, &token, "").await.map_err(ApiError::expired)?;
        }
        self.version = Some(version.clone());
        self.send(Note::Reached(Some(version.clone()))).await;
        Ok(version)
    }

    async fn pass_on(&mut self, line: &[u8]) -> Result<(), ApiError> {
        let Event { kind, object } = item::outline(line)?;
        let object = object.get().as_bytes();
        if kind == "ERROR" {
            let object = item::parse(object)?;
            let code = object["code"].as_u64().and_then(|code| code.try_into().ok());
            return Err(ApiError::from_status(code.unwrap_or(500), &object));
        }
        let page = self.search.unpack(&self.source, object, false)?;
        self.version = Some(page.version.clone());
        self.send(Note::Event(kind, page)).await;
        Ok(())
    }

    async fn report(&mut self, health: Result<(), ApiError>) {
        match self.greeting.take() {
            Some(greeting) => drop(greeting.send(health)),
            None => self.send(Note::Health(health)).await,
        }
    }

    /// If the watch is gone, so is this task in a moment.
    async fn send(&self, note: Note) {
        self.notes.send((self.source.clone(), note)).await.ok();
    }
}
