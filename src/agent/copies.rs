//! Watches the managed objects of each kind in use, and wakes the Work of each one that changes.
//!
//! A copy is held whole only until its Work's next turn. After that a few digests stand for it, so memory does not
//! grow with the size of the objects. Nothing here is ever a reason to delete.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use flotilla_api::error::ApiError;
use flotilla_api::json::{self, Json};
use flotilla_api::karmada::policy::DriftPolicy;
use flotilla_api::karmada::work::ManifestStatus;
use flotilla_api::well_known::MANAGED_LABEL;
use flotilla_client::{self as client, Client, Event};
use flotilla_interpreter::ANY_KIND;
use flotilla_queue::Queue;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::discovery::Api;
use super::echoes::Echoes;
use super::refusal::{Hopefuls, Refusal};

/// A page is held whole until each of its copies has had its turn, and twice while it is read.
const PAGE_SIZE: usize = 100;

pub struct Copies {
    member: Client,
    hub: Arc<str>,
    queue: Queue<Arc<str>>,
    pub hopefuls: Arc<Hopefuls>,
    pub echoes: Arc<Echoes>,
    /// By the path of the collection.
    kinds: Mutex<HashMap<String, Arc<Mutex<Kind>>>>,
}

/// Where a copy lives in the member.
pub struct Address {
    pub api: Api,
    pub namespace: String,
    pub name: String,
}

/// What is known of one copy.
#[derive(Default)]
pub struct Known {
    /// What the watch has seen since the Work's last turn.
    pub news: Option<Box<News>>,
    pub settled: Option<Settled>,
    /// How often its kind's meaning has changed.
    pub meaning: u64,
}

pub enum News {
    Present(Sighting),
    /// With its last state, if the watch saw it go.
    Gone(Option<Bytes>),
}

pub struct Sighting {
    pub json: Bytes,
    pub uid: String,
    pub version: Option<u64>,
}

/// How the last turn left a copy.
#[derive(Clone, Default)]
pub struct Settled {
    /// Empty if there was no copy.
    pub uid: String,
    pub version: u64,
    pub manifest_digest: String,
    pub body_digest: String,
    pub refusal: Option<Refusal>,
    /// How many times in a row it has drifted again at once, and when it was last mended.
    pub mended: Option<(u32, Instant)>,
    /// The Work's drift policy, and whether it adopted what is identical.
    pub terms: (DriftPolicy, bool),
    /// The drift that was left as it is.
    pub drift: Option<String>,
    /// Whether the copy has run its course and is gone.
    pub has_ended: bool,
    /// Whether a new manifest can be applied over this version of the copy without a look at it.
    pub is_plain: bool,
    /// What was read of the copy, if its Work does not say that yet.
    pub unreported: Option<Box<ManifestStatus>>,
    /// That of [`Known`] when the turn began.
    pub meaning: u64,
}

#[derive(Default)]
struct Kind {
    name: String,
    meaning: u64,
    /// `None` until the first list has ended, one way or the other.
    listed: Option<Result<(), ApiError>>,
    /// The Works that wait for that.
    waiting: Vec<Arc<str>>,
    /// By namespace and name.
    slots: HashMap<(Box<str>, Box<str>), Box<Slot>>,
    watch: Option<AbortOnDropHandle<()>>,
}

struct Slot {
    work: Arc<str>,
    known: Known,
    in_list: bool,
}

impl Copies {
    pub fn new(member: Client, hub: &str, queue: Queue<Arc<str>>) -> Self {
        let (hopefuls, echoes) = (Hopefuls::new(queue.clone()).into(), Echoes::new(queue.clone()).into());
        Self { member, hub: hub.into(), hopefuls, echoes, queue, kinds: Mutex::default() }
    }

    /// Takes what is known of a copy. Until [`Self::settle`] puts it back, the next turn will ask the member.
    /// `None` means that its kind is still being listed, and that `work` will be woken.
    pub fn take(&self, address: &Address, work: &Arc<str>) -> Result<Option<Known>, ApiError> {
        let kind = self.kind(&address.api);
        let mut kind = kind.lock();
        if kind.listed.clone().transpose()?.is_none() {
            kind.waiting.push(work.clone());
            return Ok(None);
        }
        let slot = kind.slots.get_mut(&address.slot()).filter(|slot| slot.work == *work);
        let mut known = slot.map(|slot| std::mem::take(&mut slot.known)).unwrap_or_default();
        known.meaning = kind.meaning;
        known.settled.iter_mut().filter(|it| it.meaning != kind.meaning).for_each(|it| it.manifest_digest.clear());
        Ok(Some(known))
    }

    /// Returns whether the watch may have seen more than the turn has.
    pub fn settle(&self, address: &Address, work: &Arc<str>, settled: Settled) -> bool {
        let kind = self.kind(&address.api);
        let mut kind = kind.lock();
        if settled.meaning != kind.meaning {
            self.queue.add(work.clone());
        }
        let slot = kind.slots.entry(address.slot()).or_insert_with(|| Slot::new(work.clone()));
        if slot.work != *work {
            return true;
        }
        slot.known.settled = Some(settled);
        slot.known.has_news()
    }

    /// Drops what is known of a Work's copy.
    pub fn forget(&self, address: &Address, work: &str) {
        let kind = self.kinds.lock().get(&address.api.path()).cloned();
        if let Some(mut kind) = kind.as_ref().map(|kind| kind.lock())
            && kind.slots.get(&address.slot()).is_some_and(|slot| *slot.work == *work)
        {
            kind.slots.remove(&address.slot());
        }
    }

    fn kind(&self, api: &Api) -> Arc<Mutex<Kind>> {
        let start = |path: &String| {
            let kind = Arc::new(Mutex::new(Kind { name: api.kind.clone(), ..Kind::default() }));
            let follow = self.member.follow(&format!("{path}?labelSelector={}%3Dtrue", client::escape(MANAGED_LABEL)));
            let wakes = (self.echoes.clone(), self.hopefuls.clone());
            let watching = watch(follow.in_pages_of(PAGE_SIZE), Arc::downgrade(&kind), self.hub.clone(), wakes);
            kind.lock().watch = Some(AbortOnDropHandle::new(tokio::spawn(watching)));
            kind
        };
        self.kinds.lock().entry(api.path()).or_insert_with_key(start).clone()
    }

    /// Has each copy of a kind looked at again, because what the kind means has changed. Also one whose turn is under way.
    pub fn revisit(&self, name: &str) {
        for kind in self.kinds.lock().values() {
            let mut kind = kind.lock();
            if [&kind.name, ANY_KIND].contains(&name) {
                kind.meaning += 1;
                kind.works().for_each(|work| self.queue.add(work));
            }
        }
    }

    /// Stops watching the kinds that the member no longer serves.
    pub fn keep_only(&self, served: impl Fn(&str) -> bool) {
        self.kinds.lock().retain(|path, kind| {
            let keep = served(path);
            kind.lock().works().filter(|_| !keep).for_each(|work| self.queue.add(work));
            keep
        });
    }
}

async fn watch(
    mut follow: client::Follow,
    kind: Weak<Mutex<Kind>>,
    hub: Arc<str>,
    (echoes, hopefuls): (Arc<Echoes>, Arc<Hopefuls>),
) {
    loop {
        let event = follow.next().await;
        let Some(kind) = kind.upgrade() else { return };
        let woken = kind.lock().notice(event, &hub);
        hopefuls.notice_change();
        woken.into_iter().for_each(|work| echoes.wake(work));
    }
}

impl Kind {
    /// Returns the Works to wake.
    fn notice(&mut self, event: Event, hub: &str) -> Vec<Arc<str>> {
        match event {
            Event::Listing => {
                for slot in self.slots.values_mut() {
                    slot.in_list = false;
                    // A member that was restored from a backup counts its versions again from an earlier one.
                    slot.known.settled.iter_mut().for_each(|settled| settled.version = 0);
                }
                Vec::new()
            }
            Event::Present(json) => self.hear(json, hub, true),
            Event::Gone(json) => self.hear(json, hub, false),
            Event::Synced => {
                self.listed = Some(Ok(()));
                let missing = self.slots.values_mut().filter(|slot| !slot.in_list).map(|slot| {
                    slot.known.news = Some(News::Gone(None).into());
                    slot.work.clone()
                });
                missing.chain(std::mem::take(&mut self.waiting)).collect()
            }
            Event::Failed(_) if self.listed == Some(Ok(())) => Vec::new(),
            Event::Failed(error) => {
                self.listed = Some(Err(error));
                std::mem::take(&mut self.waiting)
            }
        }
    }

    fn hear(&mut self, json: Bytes, hub: &str, is_present: bool) -> Vec<Arc<str>> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Metadata {
            uid: String,
            resource_version: String,
            namespace: Box<str>,
            name: Box<str>,
            annotations: Marks,
        }
        #[derive(Default, Deserialize)]
        struct Marks {
            #[serde(rename = "flotilla.io/applied")]
            applied: Option<String>,
            #[serde(rename = "work.karmada.io/name")]
            work: Option<Arc<str>>,
        }
        #[derive(Default, Deserialize)]
        struct Head {
            metadata: Metadata,
        }
        let Metadata { uid, resource_version, namespace, name, annotations } =
            json::parse::<Head>(&json).unwrap_or_default().metadata;
        let is_ours = annotations.applied.is_some_and(|mark| mark.starts_with(hub));
        let work = annotations.work.filter(|_| is_ours && is_present);
        let place = (namespace, name);
        if let Some(work) = work
            && self.slots.get(&place).is_none_or(|slot| slot.work != work)
        {
            self.slots.insert(place.clone(), Slot::new(work));
        }
        let Some(slot) = self.slots.get_mut(&place) else { return Vec::new() };
        let news = match is_present {
            true => News::Present(Sighting { json, uid, version: resource_version.parse().ok() }),
            false => News::Gone(Some(json)),
        };
        (slot.in_list, slot.known.news) = (true, Some(news.into()));
        Vec::from_iter(slot.known.has_news().then(|| slot.work.clone()))
    }

    fn works(&self) -> impl Iterator<Item = Arc<str>> {
        self.slots.values().map(|slot| &slot.work).chain(&self.waiting).cloned()
    }
}

impl Known {
    /// Drops a sighting that tells nothing, as when the watch catches up with our own write.
    fn has_news(&mut self) -> bool {
        let knows = |seen| self.settled.as_ref().is_some_and(|settled| settled.knows(seen));
        if matches!(self.news.as_deref(), Some(News::Present(seen)) if knows(seen)) {
            self.news = None;
        }
        self.news.is_some()
    }
}

impl Slot {
    fn new(work: Arc<str>) -> Box<Self> {
        Box::new(Self { work, known: Known::default(), in_list: true })
    }
}

impl Address {
    pub fn new(api: Api, manifest: &serde_json::Value) -> Self {
        let namespace = if api.namespaced { manifest.namespace() } else { "" };
        Self { api, namespace: namespace.into(), name: manifest.name().into() }
    }

    pub fn path(&self) -> String {
        client::object_path(&self.api.api_version, &self.api.plural, &self.namespace, &self.name)
    }

    fn slot(&self) -> (Box<str>, Box<str>) {
        (self.namespace.as_str().into(), self.name.as_str().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn what_a_turn_read_while_the_meaning_changed_is_read_again() {
        let member = Client::new(client::Config::new("https://member.invalid".parse().unwrap())).unwrap();
        let (copies, work) = (Copies::new(member, "hub", Queue::new("test")), Arc::from("work"));
        let api = Api { api_version: "a.io/v1".into(), kind: "Pool".into(), plural: "pools".into(), namespaced: false };
        // Already listed, so that no watch starts.
        let kind = Kind { name: "Pool".into(), listed: Some(Ok(())), ..Kind::default() };
        copies.kinds.lock().insert(api.path(), Arc::new(kind.into()));
        let address = Address { api, namespace: String::new(), name: "main".into() };
        let take = || copies.take(&address, &work).unwrap().unwrap();
        for (changed, digest) in [("Other", "read"), ("Pool", ""), (ANY_KIND, "")] {
            let meaning = take().meaning;
            copies.revisit(changed);
            copies.settle(&address, &work, Settled { manifest_digest: "read".into(), meaning, ..Settled::default() });
            assert_eq!(take().settled.unwrap().manifest_digest, digest, "{changed}");
        }
    }
}
