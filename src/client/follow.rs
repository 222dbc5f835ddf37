//! Follows a collection: a paged list, then a watch that resumes where it ended, and a new list when it cannot.
//!
//! A server that was restored from a backup accepts a watch from a version that it has not reached, and says nothing.
//! So a watch that ends early resumes only if the server at once shows a version as late as ours.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use flotilla_api::error::ApiError;
use http::Request;
use http::header::ACCEPT;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::failure::{broken, garbled, is_throttled, is_unreachable, retry_after, within};
use super::{Body, Client, JSON, REQUEST_TIMEOUT, escape};

const PAGE_SIZE: usize = 500;
/// Servers send a bookmark about every minute, so a watch that is silent for this long has probably lost its peer.
const SILENCE: Duration = Duration::from_secs(150);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// For a server that lists but will not watch, where each try costs a whole list.
const LONGEST_PAUSE_BETWEEN_LISTS: Duration = Duration::from_secs(30);
/// A watch that has lasted this long has worked, however it ends.
const STEADY: Duration = Duration::from_secs(2);
const MAX_EVENT_BYTES: usize = 16 << 20;

/// Objects are raw JSON. Those from a list have no `apiVersion` or `kind`.
#[derive(Debug)]
pub enum Event {
    /// A list begins. Each object that exists follows as `Present`, and then comes `Synced`.
    Listing,
    Present(Bytes),
    /// What has not been `Present` since `Listing` is gone.
    Synced,
    /// Deleted, or no longer selected. Holds its last state.
    Gone(Bytes),
    /// The next call tries again, after a pause.
    Failed(ApiError),
}

pub struct Follow {
    client: Client,
    /// Ends with `?` or `&`.
    path: String,
    phase: Phase,
    version: String,
    events: VecDeque<Event>,
    pause: Duration,
    paused_until: Option<Instant>,
    page_size: usize,
}

enum Phase {
    /// With the token of the next page.
    List(String),
    /// In one piece, since the server has forgotten a version before its last page was read.
    ListWhole,
    /// Asks whether the server has reached our version.
    Compare,
    Connect,
    Watch(Watch),
}

struct Watch {
    body: Body,
    unread: BytesMut,
    opened: Instant,
    /// When the server was asked to end it.
    expires: Instant,
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: Position,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
struct Line<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize)]
struct Head {
    metadata: Position,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Position {
    resource_version: String,
    r#continue: String,
}

impl Client {
    /// `path` is a collection's, and may carry selectors.
    pub fn follow(&self, path: &str) -> Follow {
        Follow {
            client: self.clone(),
            path: format!("{path}{}", if path.contains('?') { '&' } else { '?' }),
            phase: Phase::List(String::new()),
            version: String::new(),
            events: VecDeque::new(),
            pause: Duration::ZERO,
            paused_until: None,
            page_size: PAGE_SIZE,
        }
    }
}

impl Follow {
    pub fn in_pages_of(self, page_size: usize) -> Self {
        Self { page_size, ..self }
    }

    /// Never ends. Cancel-safe.
    pub async fn next(&mut self) -> Event {
        loop {
            if let Some(event) = self.events.pop_front() {
                return event;
            }
            if let Some(until) = self.paused_until {
                tokio::time::sleep_until(until).await;
                self.paused_until = None;
            }
            let step = match &self.phase {
                Phase::List(token) => self.list(self.page_size, token.clone()).await,
                Phase::ListWhole => self.list(0, String::new()).await,
                Phase::Compare => self.compare().await,
                Phase::Connect => self.connect().await,
                Phase::Watch(_) => self.read().await,
            };
            if let Err(error) = step {
                self.recover(&error);
                self.events.extend((error.code != 410).then_some(Event::Failed(error)));
            }
        }
    }

    fn recover(&mut self, error: &ApiError) {
        let was_listing = matches!(self.phase, Phase::List(_) | Phase::ListWhole);
        let refuses_watches = !was_listing && !is_unreachable(error) && !is_throttled(error);
        self.slow_down(if refuses_watches { LONGEST_PAUSE_BETWEEN_LISTS } else { LONGEST_PAUSE }, retry_after(error));
        self.phase = match &self.phase {
            Phase::Watch(_) if !refuses_watches => Phase::Compare,
            _ if is_throttled(error) => return,
            Phase::List(token) if error.code == 410 && !token.is_empty() => Phase::ListWhole,
            // After an outage no version is trusted: a restored server may have counted past ours already.
            _ => Phase::List(String::new()),
        };
    }

    fn slow_down(&mut self, longest: Duration, asked: Duration) {
        if let Phase::Watch(watch) = &self.phase {
            self.client.doubt();
            if watch.opened.elapsed() >= STEADY {
                self.pause = Duration::ZERO;
            }
        }
        self.pause = (self.pause * 2).clamp(FIRST_PAUSE, longest);
        self.paused_until = Some(Instant::now() + asked + self.pause.mul_f64(rand::random_range(0.5..1.0)));
    }

    /// A `limit` of 0 is none.
    async fn list(&mut self, limit: usize, token: String) -> Result<(), ApiError> {
        let body = self.client.download(&format!("{}limit={limit}&continue={}", self.path, escape(&token))).await?;
        let Page { metadata, items } = serde_json::from_slice(&body).map_err(|error| garbled(&self.path, error))?;
        self.events.extend(token.is_empty().then_some(Event::Listing));
        self.events
            .extend(items.into_iter().flatten().map(|item| Event::Present(body.slice_ref(item.get().as_bytes()))));
        self.version = metadata.resource_version;
        self.phase = if metadata.r#continue.is_empty() {
            self.events.push_back(Event::Synced);
            Phase::Connect
        } else {
            Phase::List(metadata.r#continue)
        };
        Ok(())
    }

    async fn compare(&mut self) -> Result<(), ApiError> {
        let body = self.client.download(&format!("{}limit=1", self.path)).await?;
        let Head { metadata } = serde_json::from_slice(&body).map_err(|error| garbled(&self.path, error))?;
        let [theirs, ours] = [&metadata.resource_version, &self.version].map(|version| version.parse::<u64>().ok());
        self.phase = if theirs < ours { Phase::List(String::new()) } else { Phase::Connect };
        Ok(())
    }

    async fn connect(&mut self) -> Result<(), ApiError> {
        let (version, seconds) = (escape(&self.version), rand::random_range(300..600));
        let path = format!(
            "{}watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={version}",
            self.path
        );
        let expires = Instant::now() + Duration::from_secs(seconds);
        let reply =
            within(REQUEST_TIMEOUT, self.client.open(Request::get(path).header(ACCEPT, JSON), Vec::new())).await?;
        self.phase =
            Phase::Watch(Watch { body: reply.into_body(), unread: BytesMut::new(), opened: Instant::now(), expires });
        Ok(())
    }

    async fn read(&mut self) -> Result<(), ApiError> {
        let Phase::Watch(Watch { body, unread, expires, .. }) = &mut self.phase else { return Ok(()) };
        let data = match tokio::time::timeout(SILENCE, body.frame()).await {
            Ok(Some(frame)) => frame.map_err(broken)?.into_data().unwrap_or_default(),
            Ok(None) if Instant::now() >= *expires => {
                (self.phase, self.pause) = (Phase::Connect, Duration::ZERO);
                return Ok(());
            }
            Ok(None) | Err(_) => {
                self.slow_down(LONGEST_PAUSE, Duration::ZERO);
                self.phase = Phase::Compare;
                return Ok(());
            }
        };
        unread.extend_from_slice(&data);
        if unread.len() > MAX_EVENT_BYTES {
            return Err(ApiError::too_large(format!("an event from {} is over {MAX_EVENT_BYTES} bytes", self.path)));
        }
        let Some(last) = data.iter().rposition(|byte| *byte == b'\n') else { return Ok(()) };
        let lines = unread.split_to(unread.len() - data.len() + last).freeze();
        for line in serde_json::Deserializer::from_slice(&lines).into_iter::<Line>() {
            self.take(line.map_err(|error| garbled(&self.path, error))?, &lines)?;
        }
        Ok(())
    }

    fn take(&mut self, line: Line, source: &Bytes) -> Result<(), ApiError> {
        let object = line.object.get();
        if line.r#type == "ERROR" {
            let status: serde_json::Value = serde_json::from_str(object).unwrap_or_default();
            return Err(ApiError::from_status(u16::deserialize(&status["code"]).unwrap_or(500), &status));
        }
        let head: Head = serde_json::from_str(object).map_err(|error| garbled(&self.path, error))?;
        (self.version, self.pause) = (head.metadata.resource_version, Duration::ZERO);
        match line.r#type {
            "ADDED" | "MODIFIED" => self.events.push_back(Event::Present(source.slice_ref(object.as_bytes()))),
            "DELETED" => self.events.push_back(Event::Gone(source.slice_ref(object.as_bytes()))),
            _ => {}
        }
        Ok(())
    }
}
