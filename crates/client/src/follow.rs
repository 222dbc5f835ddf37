//! Follows a collection: a paged list, then a watch that resumes where it ended, and a new list when it cannot.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::Request;
use http::header::ACCEPT;
use http_body_util::BodyExt;
use kube::client::Body;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Client, JSON, REQUEST_TIMEOUT, causes, escape, garbled, unreachable, within};
use crate::api::error::ApiError;

const PAGE_SIZE: usize = 500;
/// Servers send a bookmark about every minute, so a watch that is silent for this long has probably lost its peer.
const SILENCE: Duration = Duration::from_secs(150);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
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
    page_size: usize,
}

enum Phase {
    /// With the token of the next page.
    List(String),
    Connect,
    Watch(Body, BytesMut),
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
        let path = format!("{path}{}", if path.contains('?') { '&' } else { '?' });
        let phase = Phase::List(String::new());
        Follow {
            client: self.clone(),
            path,
            phase,
            version: String::new(),
            events: VecDeque::new(),
            pause: Duration::ZERO,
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
            if !matches!(self.phase, Phase::Watch(..)) && !self.pause.is_zero() {
                tokio::time::sleep(self.pause.mul_f64(rand::random_range(0.5..1.0))).await;
            }
            let step = match &self.phase {
                Phase::List(token) => self.list(token.clone()).await,
                Phase::Connect => self.connect().await,
                Phase::Watch(..) => self.read().await,
            };
            if let Err(error) = step {
                self.slow_down();
                // 504 is a version from the future: the server was restored from a backup.
                let lost = matches!(error.code, 410 | 504);
                let listing = lost || matches!(self.phase, Phase::List(_));
                self.phase = if listing { Phase::List(String::new()) } else { Phase::Connect };
                self.events.extend((error.code != 410).then_some(Event::Failed(error)));
            }
        }
    }

    async fn list(&mut self, token: String) -> Result<(), ApiError> {
        #[derive(Deserialize)]
        struct Page<'a> {
            metadata: Position,
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }
        let path = format!("{}limit={}&continue={}", self.path, self.page_size, escape(&token));
        let body = self.client.exchange(Request::get(path).header(ACCEPT, JSON), Vec::new()).await?.into_body();
        let Page { metadata, items } = serde_json::from_slice(&body).map_err(|error| garbled(&self.path, error))?;
        self.events.extend(token.is_empty().then_some(Event::Listing));
        self.events
            .extend(items.into_iter().flatten().map(|item| Event::Present(body.slice_ref(item.get().as_bytes()))));
        (self.version, self.pause) = (metadata.resource_version, Duration::ZERO);
        self.phase = if metadata.r#continue.is_empty() {
            self.events.push_back(Event::Synced);
            Phase::Connect
        } else {
            Phase::List(metadata.r#continue)
        };
        Ok(())
    }

    async fn connect(&mut self) -> Result<(), ApiError> {
        let (version, seconds) = (escape(&self.version), rand::random_range(300..600));
        let path = format!(
            "{}watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={version}",
            self.path
        );
        let reply =
            within(REQUEST_TIMEOUT, self.client.open(Request::get(path).header(ACCEPT, JSON), Vec::new())).await?;
        self.phase = Phase::Watch(reply.into_body(), BytesMut::new());
        Ok(())
    }

    async fn read(&mut self) -> Result<(), ApiError> {
        let Phase::Watch(body, unread) = &mut self.phase else { return Ok(()) };
        let Ok(Some(frame)) = tokio::time::timeout(SILENCE, body.frame()).await else {
            self.phase = Phase::Connect;
            self.slow_down();
            return Ok(());
        };
        let data = frame.map_err(|error| unreachable(causes(&error)))?.into_data().unwrap_or_default();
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
        #[derive(Deserialize)]
        struct Head {
            metadata: Position,
        }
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

    fn slow_down(&mut self) {
        self.pause = (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
    }
}

#[derive(Deserialize)]
struct Line<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}
