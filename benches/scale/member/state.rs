//! What a member holds, and who watches it. Writes are conditional, as in Kubernetes.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::time::Instant;

use bytes::Bytes;
use http::StatusCode;
use serde::Deserialize;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::objects::{Applied, Content, NODES, Object, Preconditions};

pub const DEPLOYMENTS: &str = "deployments";
pub const PODS: &str = "pods";

#[derive(Default)]
pub struct State {
    pub id: String,
    pub writes: usize,
    /// The Deployments that have their pod.
    pub ready: usize,
    /// The probe's changes, as they came.
    pub changes: Vec<(usize, Instant)>,
    version: u64,
    /// By plural.
    collections: HashMap<String, Collection>,
}

#[derive(Default)]
struct Collection {
    /// By `NAMESPACE/NAME`.
    objects: BTreeMap<String, Object>,
    deleted: Vec<(String, Object)>,
    watchers: Vec<UnboundedSender<Bytes>>,
}

impl State {
    pub fn new(id: String) -> Self {
        let mut state = Self { id, ..Self::default() };
        (0..NODES).for_each(|node| state.put("nodes", &format!("/node-{node}"), Content::Node));
        state
    }

    pub fn get(&self, plural: &str, key: &str) -> Result<String, StatusCode> {
        let mut json = String::new();
        self.find(plural, key).ok_or(StatusCode::NOT_FOUND)?.write(key, &mut json);
        Ok(json)
    }

    /// A token holds the first page's version, so that the watch repeats whatever changed between pages.
    pub fn list(&mut self, plural: &str, token: &str, limit: usize) -> String {
        let latest = self.version.to_string();
        let (version, after) = token.split_once(' ').unwrap_or((&latest, ""));
        let mut rest = self.collection(plural).objects.range::<str, _>((Bound::Excluded(after), Bound::Unbounded));
        let (mut json, mut last) = (String::from(r#"{"items":["#), "");
        for (key, object) in rest.by_ref().take(limit) {
            json.push_str(if last.is_empty() { "" } else { "," });
            object.write(key, &mut json);
            last = key;
        }
        let token = rest.next().map(|_| format!("{version} {last}")).unwrap_or_default();
        json + &format!(r#"],"metadata":{{"resourceVersion":"{version}","continue":"{token}"}}}}"#)
    }

    pub fn watch(&mut self, plural: &str, since: u64) -> UnboundedReceiver<Bytes> {
        let (Collection { objects, deleted, watchers }, (sender, events)) =
            (self.collection(plural), unbounded_channel());
        let present = objects.iter().map(|(key, object)| ("MODIFIED", key, object));
        let all = present.chain(deleted.iter().map(|(key, object)| ("DELETED", key, object)));
        let mut missed: Vec<_> = all.filter(|(.., object)| object.version > since).collect();
        missed.sort_unstable_by_key(|(.., object)| object.version);
        missed.into_iter().for_each(|(kind, key, object)| drop(sender.send(event(kind, key, object))));
        watchers.push(sender);
        events
    }

    pub fn bookmark(&self) -> Bytes {
        let object = format!(r#"{{"metadata":{{"resourceVersion":"{}"}}}}"#, self.version);
        format!("{{\"type\":\"BOOKMARK\",\"object\":{object}}}\n").into()
    }

    pub fn is_watched(&self, plural: &str) -> bool {
        self.collections.get(plural).is_some_and(|all| all.watchers.iter().any(|watcher| !watcher.is_closed()))
    }

    /// The manifest replaces the object: nobody else owns any of its fields.
    pub fn apply(
        &mut self,
        plural: &str,
        key: &str,
        (mut new, wanted): (Applied, Preconditions),
    ) -> Result<String, StatusCode> {
        match self.find(plural, key) {
            Some(old) if !old.meets(&wanted) => return Err(StatusCode::CONFLICT),
            None if wanted.uid.is_some() => return Err(StatusCode::CONFLICT),
            Some(Object { content: Content::Applied(old), .. }) => new.succeed(old),
            _ => {}
        }
        self.changes.extend(new.probe_change.map(|change| (change, Instant::now())));
        self.put(plural, key, Content::Applied(new));
        self.get(plural, key)
    }

    /// Does what the member's controllers and a kubelet would, in one step.
    pub fn report_ready(&mut self, key: &str) {
        let Some(Object { content: Content::Applied(deployment), .. }) = self.find(DEPLOYMENTS, key) else { return };
        let (mut deployment, is_new) = (deployment.clone(), deployment.observed.is_none());
        deployment.observed = Some(deployment.generation);
        if is_new {
            self.ready += 1;
            self.put(PODS, key, Content::Pod);
        }
        self.put(DEPLOYMENTS, key, Content::Applied(deployment));
    }

    pub fn delete(&mut self, plural: &str, key: &str, options: &[u8]) -> Result<String, StatusCode> {
        #[derive(Deserialize)]
        struct Options {
            preconditions: Preconditions,
        }
        let Options { preconditions } = serde_json::from_slice(options).map_err(|_| StatusCode::BAD_REQUEST)?;
        if self.find(plural, key).is_some_and(|object| !object.meets(&preconditions)) {
            return Err(StatusCode::CONFLICT);
        }
        let last = self.get(plural, key)?;
        self.remove(plural, key);
        if plural == DEPLOYMENTS && self.remove(PODS, key).is_some() {
            self.ready -= 1;
        }
        Ok(last)
    }

    fn find(&self, plural: &str, key: &str) -> Option<&Object> {
        self.collections.get(plural)?.objects.get(key)
    }

    fn collection(&mut self, plural: &str) -> &mut Collection {
        self.collections.entry(plural.into()).or_default()
    }

    fn put(&mut self, plural: &str, key: &str, content: Content) {
        self.version += 1;
        let (version, born) = (self.version, self.find(plural, key).map(|old| old.born));
        let (object, collection) =
            (Object { born: born.unwrap_or(version), version, content }, self.collection(plural));
        collection.announce(if born.is_some() { "MODIFIED" } else { "ADDED" }, key, &object);
        collection.objects.insert(key.into(), object);
    }

    fn remove(&mut self, plural: &str, key: &str) -> Option<()> {
        self.version += 1;
        let (version, collection) = (self.version, self.collection(plural));
        let object = Object { version, ..collection.objects.remove(key)? };
        collection.announce("DELETED", key, &object);
        collection.deleted.push((key.into(), object));
        Some(())
    }
}

impl Collection {
    fn announce(&mut self, kind: &str, key: &str, object: &Object) {
        self.watchers.retain(|watcher| watcher.send(event(kind, key, object)).is_ok());
    }
}

fn event(kind: &str, key: &str, object: &Object) -> Bytes {
    let mut line = format!(r#"{{"type":"{kind}","object":"#);
    object.write(key, &mut line);
    (line + "}\n").into()
}
