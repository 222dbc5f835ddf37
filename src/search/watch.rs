//! A watch over many clusters. After each update it has the position of all of them, to resume from.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::page::Page;
use super::source_watch::{Note, SourceWatch};
use super::{Item, Missing, Position, Search, Source};

/// A client that reads slowly holds up the members' streams, rather than filling memory.
const BACKLOG: usize = 4;
const VERSION: &[&str] = &["metadata", "resourceVersion"];

#[derive(Debug, PartialEq)]
pub enum Update {
    /// `kind` is `ADDED`, `MODIFIED` or `DELETED`.
    Change { kind: String, item: Value },
    /// Nothing has happened but that the position has moved.
    Progress,
    /// Sent once: each cluster that answers has sent what it had at the start.
    Synced,
    /// A cluster has stopped answering. It is tried again until it does.
    Down(Missing),
    /// The cluster of this name answers again, and what was missed follows.
    Up(String),
}

pub struct Watch {
    search: Search,
    sources: Vec<Source>,
    pub position: Position,
    /// The `columnDefinitions`, for rows.
    pub columns: Vec<Value>,
    /// These three are by the source's key. A member sends its columns only with the first event of a stream.
    own_columns: BTreeMap<String, Vec<Value>>,
    missing: BTreeMap<String, Missing>,
    unlisted: Option<BTreeSet<String>>,
    /// Changes to send, each with its source, its kind and its version. An existing object has no version.
    waiting: VecDeque<(Arc<Source>, String, Item, Option<String>)>,
    sender: mpsc::Sender<(Arc<Source>, Note)>,
    notes: mpsc::Receiver<(Arc<Source>, Note)>,
    tasks: JoinSet<()>,
}

impl Watch {
    /// A source that `position` lacks begins with its existing objects. Fails if every source does.
    pub async fn start(mut search: Search, sources: &[Source], position: Position) -> Result<Self, ApiError> {
        position.check(sources)?;
        if !search.name.is_empty() {
            let name = std::mem::take(&mut search.name).replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
            search.fields = format!("metadata.name={name},{}", search.fields).trim_end_matches(',').into();
        }
        let unlisted = sources.iter().filter(|source| position.of(source).is_none()).map(|source| source.key.clone());
        let unlisted = Some(unlisted.collect());
        let mut watch = Self { unlisted, ..Self::idle(search, position) };
        let mut greetings = Vec::new();
        for source in sources {
            let (sender, greeting) = oneshot::channel();
            watch.add(source, Some(sender));
            greetings.push(greeting);
        }
        for (source, greeting) in sources.iter().zip(greetings) {
            watch.note_health(source, greeting.await.map_err(ApiError::internal)?);
        }
        if !sources.is_empty() && watch.missing.len() == sources.len() {
            return Err(Missing::failure(&watch.missing()));
        }
        Ok(watch)
    }

    /// One with no source until [`Self::cover`] gives it some. It sends no [`Update::Synced`].
    pub fn idle(search: Search, position: Position) -> Self {
        let (sender, notes) = mpsc::channel(BACKLOG);
        Self {
            search,
            sources: Vec::new(),
            unlisted: None,
            position,
            columns: Vec::new(),
            own_columns: BTreeMap::new(),
            missing: BTreeMap::new(),
            waiting: VecDeque::new(),
            sender,
            notes,
            tasks: JoinSet::new(),
        }
    }

    /// Takes in the sources that are new. A 410 if one has gone.
    pub fn cover(&mut self, sources: &[Source]) -> Result<(), ApiError> {
        if let Some(gone) = self.sources.iter().find(|source| !sources.contains(source)) {
            return Err(ApiError::expired(format!("{} is no longer searched: list again", gone.key)));
        }
        for source in sources {
            if !self.sources.contains(source) {
                self.add(source, None);
            }
        }
        Ok(())
    }

    fn add(&mut self, source: &Source, greeting: Option<oneshot::Sender<Result<(), ApiError>>>) {
        let (search, notes) = (self.search.clone(), self.sender.clone());
        let version = self.position.of(source).map(Into::into);
        self.tasks.spawn(SourceWatch { search, source: Arc::new(source.clone()), version, notes, greeting }.run());
        self.sources.push(source.clone());
    }

    pub fn missing(&self) -> Vec<Missing> {
        let mut missing = Vec::from_iter(self.missing.values().cloned());
        missing.dedup_by(|one, other| one.cluster == other.cluster);
        missing
    }

    /// Cancel-safe. An error is a 410, and the end.
    pub async fn next(&mut self) -> Result<Update, ApiError> {
        loop {
            if let Some(change) = self.next_waiting() {
                return Ok(change);
            }
            if self.unlisted.take_if(|unlisted| unlisted.is_empty()).is_some() {
                return Ok(Update::Synced);
            }
            let (source, note) = self.notes.recv().await.ok_or_else(|| ApiError::expired("the watch has ended"))?;
            match note {
                Note::Existing(page) => self.queue(&source, "ADDED", page, None),
                Note::Reached(version) => {
                    self.unlisted.iter_mut().for_each(|unlisted| _ = unlisted.remove(&source.key));
                    if let Some(version) = version {
                        self.position.set(&source, &version);
                        return Ok(Update::Progress);
                    }
                }
                Note::Event(kind, page) if kind == "BOOKMARK" => {
                    self.position.set(&source, &page.version);
                    self.queue(&source, &kind, Page { items: Vec::new(), ..page }, None);
                    return Ok(Update::Progress);
                }
                Note::Event(kind, page) => {
                    let version = page.version.clone();
                    self.queue(&source, &kind, page, Some(version));
                }
                Note::Health(health) => {
                    if let Some(update) = self.note_health(&source, health) {
                        return Ok(update);
                    }
                }
                Note::Lost(error) => return Err(error),
            }
        }
    }

    fn queue(&mut self, source: &Arc<Source>, kind: &str, mut page: Page, version: Option<String>) {
        let known = self.own_columns.entry(source.key.clone()).or_default();
        if page.columns.is_empty() {
            page.columns.clone_from(known);
        } else {
            known.clone_from(&page.columns);
        }
        let items = page.fitted(&source.cluster, &mut self.columns);
        self.waiting.extend(items.into_iter().map(|item| (source.clone(), kind.into(), item, version.clone())));
    }

    fn next_waiting(&mut self) -> Option<Update> {
        let (source, kind, item, version) = self.waiting.pop_front()?;
        let mut item = item.value();
        let own = self.search.form.object_in(&mut item).map_or("", |object| object.text(VERSION));
        match version {
            Some(version) => self.position.set(&source, &version),
            None => self.position.set_unfinished(&source, own),
        }
        Some(Update::Change { kind, item })
    }

    /// An update, if this is news.
    fn note_health(&mut self, source: &Source, health: Result<(), ApiError>) -> Option<Update> {
        let Err(error) = health else { return self.missing.remove(&source.key).map(|was| Update::Up(was.cluster)) };
        self.unlisted.iter_mut().for_each(|unlisted| _ = unlisted.remove(&source.key));
        let missing = Missing::new(source, error);
        self.missing.insert(source.key.clone(), missing.clone()).is_none().then_some(Update::Down(missing))
    }
}
