//! A local copy of what matters in a collection, kept up by a task of its own.
//!
//! It never holds half of a list, and it keeps its last state for as long as the server is away.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::{Client, Event};

const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub struct Mirror<T, K = (String, String)> {
    state: Arc<Mutex<Mirrored<T, K>>>,
    _task: AbortOnDropHandle<()>,
}

pub struct Mirrored<T, K = (String, String)> {
    /// By namespace and name.
    pub objects: BTreeMap<K, T>,
    /// Whether a whole list has ever arrived.
    pub is_synced: bool,
    /// Why none has.
    pub failure: Option<ApiError>,
}

impl<T: PartialEq + Send + 'static> Mirror<T> {
    /// Keeps what `read` makes of each object at `path`, and tells `changed` when any of that changes.
    pub fn start(client: &Client, path: String, changed: &Arc<Notify>, read: fn(&Value) -> T) -> Self {
        Self::start_keyed(client, path, changed, |namespace, name| (namespace.into(), name.into()), read)
    }
}

impl<T: PartialEq + Send + 'static, K: Ord + Send + 'static> Mirror<T, K> {
    /// With something smaller in place of each namespace and name.
    pub fn start_keyed(
        client: &Client,
        path: String,
        changed: &Arc<Notify>,
        key: fn(&str, &str) -> K,
        read: fn(&Value) -> T,
    ) -> Self {
        let state = Arc::new(Mutex::new(Mirrored { objects: BTreeMap::new(), is_synced: false, failure: None }));
        let task = tokio::spawn(keep(client.clone(), path, state.clone(), changed.clone(), key, read));
        Self { state, _task: AbortOnDropHandle::new(task) }
    }

    pub fn lock(&self) -> MutexGuard<'_, Mirrored<T, K>> {
        self.state.lock()
    }
}

async fn keep<T: PartialEq, K: Ord>(
    client: Client,
    path: String,
    state: Arc<Mutex<Mirrored<T, K>>>,
    changed: Arc<Notify>,
    key: fn(&str, &str) -> K,
    read: fn(&Value) -> T,
) {
    let parse = |json: &[u8]| {
        let object: Value = serde_json::from_slice(json).unwrap_or_default();
        (key(object.namespace(), object.name()), read(&object))
    };
    let (mut follow, mut listed, mut warned) = (client.follow(&path), None, None::<Instant>);
    loop {
        match follow.next().await {
            Event::Listing => {
                listed = Some(BTreeMap::new());
                continue;
            }
            Event::Present(json) => {
                let (key, object) = parse(&json);
                if let Some(listed) = &mut listed {
                    listed.insert(key, object);
                    continue;
                }
                let mut state = state.lock();
                if state.objects.get(&key) == Some(&object) {
                    continue;
                }
                state.objects.insert(key, object);
            }
            Event::Synced => {
                *state.lock() = Mirrored { objects: listed.take().unwrap_or_default(), is_synced: true, failure: None }
            }
            Event::Gone(json) => drop(state.lock().objects.remove(&parse(&json).0)),
            Event::Failed(error) => {
                if warned.is_none_or(|warned| warned.elapsed() > WARNING_INTERVAL) {
                    tracing::warn!(path, %error, "cannot follow the hub; what was last seen stays in use");
                    warned = Some(Instant::now());
                }
                let mut state = state.lock();
                let code = error.code;
                if state.is_synced || state.failure.replace(error).is_some_and(|last| last.code == code) {
                    continue;
                }
            }
        }
        changed.notify_one();
    }
}
