//! A watch of pods: the hub's own templates, and the members' pods as they and the bindings change.
//!
//! It remembers each pod, so that it can say when one stops being shown. To resume, it first works out what the client
//! has, from the members and the bindings as they were. Whenever it cannot be sure of that, it ends with a 410.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use flotilla_api::error::ApiError;
use flotilla_api::karmada::binding::ObjectReference;
use flotilla_api::key::Revision;
use flotilla_api::object::{Object, ObjectMeta};
use flotilla_api::well_known::BINDINGS;
use flotilla_search::{Form, Listing, Missing, Position, Source, Update, Watch};
use flotilla_store::Change;
use flotilla_store::registry::{EventType, Filter, Target, WatchStart, Watcher};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, future};
use serde_json::{Value, json};

use super::list::{PAGE, too_old};
use super::owners::{HASH, controller};
use super::selection::Selection;
use super::sent::{self, Held, Sent};
use super::version::Mark;
use super::{Found, Pods, sources, warnings};
use crate::limits::Claim;

/// How often a quiet watch moves its place in the bindings' history on.
const CATCH_UP: Duration = Duration::from_secs(20);

type Events = Vec<(EventType, Arc<Object>)>;

pub struct Feed {
    templates: Watcher,
    steps: BoxStream<'static, Result<(Events, Place), ApiError>>,
    place: Place,
    pub warnings: Vec<String>,
}

/// How far the members' side has been sent.
enum Place {
    /// No member has a part in it.
    HubOnly,
    Listing,
    At(Revision, Position),
}

struct Follower {
    pods: Pods,
    namespace: String,
    selection: Selection,
    sent: Sent,
    bindings: flotilla_store::Watch,
    clusters: BTreeSet<String>,
    claims: Vec<Claim>,
    /// Until it has been read to its end.
    listing: Option<Listing>,
    /// Whether the client has what the listing holds.
    is_resumed: bool,
    watch: Watch,
    /// By cluster and namespace, and then by name.
    known: HashMap<(String, String), HashMap<String, Known>>,
}

struct Known {
    /// Only what decides whether it is shown.
    meta: ObjectMeta,
    /// Its template, while the client has it.
    shown: Option<Arc<ObjectReference>>,
}

impl Feed {
    /// One of any kind, with no member in it.
    pub fn stored(templates: Watcher) -> Self {
        Self { templates, steps: stream::pending().boxed(), place: Place::HubOnly, warnings: Vec::new() }
    }

    /// Cancel-safe. It may have no event, if only the bookmark has moved.
    pub async fn next(&mut self) -> Result<Events, ApiError> {
        tokio::select! {
            events = self.templates.next() => events,
            step = self.steps.next() => {
                let (events, place) = step.ok_or_else(too_old)??;
                self.place = place;
                Ok(events)
            }
        }
    }

    /// A version to resume from, or `None` while there is none.
    pub fn bookmark(&mut self) -> Option<String> {
        let templates = self.templates.bookmark()?;
        match &self.place {
            Place::HubOnly => Some(templates.to_string()),
            Place::Listing => None,
            Place::At(bindings, at) => Some(Mark { templates, bindings: *bindings, members: at.encode() }.text()),
        }
    }
}

impl Pods {
    /// `version` is the request's, if it is one that was made here. Then `start` is as if it had none.
    pub async fn watch(
        &self,
        target: Target,
        filter: Filter,
        start: WatchStart,
        version: Option<&str>,
    ) -> Result<Feed, ApiError> {
        let mark = version.map(|version| Mark::parse(version).ok_or_else(too_old)).transpose()?;
        let start = mark.as_ref().map_or(start, |mark| WatchStart::After(mark.templates));
        let (namespace, selection) = (target.namespace.clone(), Selection::of(&filter, &target.name));
        let templates = self.registry.watch(target, filter, start).await?;
        let Some(selection) = selection else { return Ok(Feed::stored(templates)) };

        let cache = self.registry.cache();
        let revision = match (&mark, start) {
            (Some(mark), _) => mark.bindings,
            (None, WatchStart::After(revision)) => revision,
            (None, _) => cache.revision(),
        };
        tokio::time::timeout(Duration::from_secs(3), cache.reached(revision)).await.map_err(|_| too_old())?;
        let bindings = cache.watch(&BINDINGS, revision).map_err(|_| too_old())?.within(&namespace, "");
        let own = cache.snapshot_at(&BINDINGS, revision).map_err(|_| too_old())?.within(&namespace);
        let sent = Sent::new(&self.registry, own);
        let clusters = selection.among(sent.clusters(&namespace));
        let is_resumed = !matches!(start, WatchStart::State(_));
        let search = selection.narrow(self.pods("", if is_resumed { Form::Metadata } else { Form::Object }));
        let claims =
            clusters.iter().map(|cluster| self.streams.admit(cluster, &namespace)).collect::<Result<_, _>>()?;
        let listing = match (mark, start) {
            (Some(mark), _) => {
                let position = Position::decode(&mark.members).filter(Position::is_whole).ok_or_else(too_old)?;
                let had: BTreeSet<_> = position.clusters().map(String::from).collect();
                // The client's word must not decide which members are asked with the hub's rights.
                if !had.is_subset(&clusters) {
                    return Err(too_old());
                }
                let listing = Listing::at(search, &sources(&had, &namespace), PAGE, &position).await;
                if listing.position != position {
                    return Err(too_old());
                }
                listing
            }
            // A revision of the hub alone says nothing of the pods that the client has.
            (None, WatchStart::After(_)) if !clusters.is_empty() => return Err(too_old()),
            (None, _) => Listing::at(search, &sources(&clusters, &namespace), PAGE, &Position::default()).await,
        };
        let warnings = warnings(&listing.missing);
        let place = if clusters.is_empty() { Place::HubOnly } else { Place::Listing };
        let follower = Follower {
            watch: Watch::idle(selection.narrow(self.pods("", Form::Object)), listing.position.clone()),
            pods: self.clone(),
            listing: Some(listing),
            known: HashMap::new(),
            namespace,
            selection,
            sent,
            bindings,
            clusters,
            claims,
            is_resumed,
        };
        let steps = stream::try_unfold(follower, |mut follower| async move {
            let events = follower.step().await?;
            Ok(Some(((events, follower.place()), follower)))
        });
        Ok(Feed { templates, steps: steps.boxed(), place, warnings })
    }
}

impl Follower {
    fn place(&mut self) -> Place {
        match self.listing {
            _ if self.clusters.is_empty() => Place::HubOnly,
            Some(_) => Place::Listing,
            None => Place::At(self.bindings.progress(), self.watch.position.clone()),
        }
    }

    async fn step(&mut self) -> Result<Events, ApiError> {
        let mut events = Events::new();
        if let Some(listing) = &mut self.listing {
            let Some(page) = listing.next(PAGE).await else {
                self.listing = None;
                return self.cover().map(|()| events);
            };
            for pod in page.map_err(lost)? {
                events.extend(self.take(pod.value(), false).await?.filter(|_| !self.is_resumed));
            }
            return Ok(events);
        }
        tokio::select! {
            update = self.watch.next() => match update? {
                Update::Change { kind, item } => events.extend(self.take(item, kind == "DELETED").await?),
                // Its pods are neither gone nor known to run.
                Update::Down(missing) if self.has_shown(&missing.cluster) => return Err(lost(missing)),
                _ => {}
            },
            changes = self.bindings.next() => {
                for change in changes.map_err(|_| too_old())? {
                    self.rebind(&change, &mut events).await?;
                }
            }
            () = tokio::time::sleep(CATCH_UP) => {}
        }
        Ok(events)
    }

    fn cover(&mut self) -> Result<(), ApiError> {
        self.watch.cover(&sources(&self.clusters, &self.namespace))
    }

    fn has_shown(&self, cluster: &str) -> bool {
        let there = self.known.iter().filter(|((place, _), _)| place == cluster);
        there.flat_map(|(_, pods)| pods.values()).any(|pod| pod.shown.is_some())
    }

    /// The event, if any, that a member's word on a pod is for the client.
    async fn take(&mut self, pod: Value, is_gone: bool) -> Result<Option<(EventType, Arc<Object>)>, ApiError> {
        let pod = Found::new(pod);
        let now = if is_gone { None } else { self.judge(&pod.cluster, &pod.meta).await? };
        let known = self.known.entry((pod.cluster.clone(), pod.meta.namespace.clone())).or_default();
        let before = match is_gone {
            true => known.remove(&pod.meta.name),
            false => {
                let mut meta = ObjectMeta { annotations: Default::default(), ..pod.meta.clone() };
                meta.labels.retain(|key, _| key == HASH || self.selection.reads_label(key));
                known.insert(meta.name.clone(), Known { meta, shown: now.clone() })
            }
        };
        let (kind, template) = match (before.and_then(|known| known.shown), now) {
            (None, None) => return Ok(None),
            (None, Some(template)) => (EventType::Added, template),
            (Some(_), Some(template)) => (EventType::Modified, template),
            (Some(template), None) => (EventType::Deleted, template),
        };
        Ok(pod.shown(&template).map(|pod| (kind, pod)))
    }

    async fn judge(&mut self, cluster: &str, pod: &ObjectMeta) -> Result<Option<Arc<ObjectReference>>, ApiError> {
        let known = self.known.get(&(cluster.into(), pod.namespace.clone())).and_then(|all| all.get(&pod.name));
        let template = match self.pods.template_of(&mut self.sent, cluster, pod).await {
            Err(unread) if known.is_some_and(|known| known.shown.is_some()) => return Err(lost(unread)),
            // A list leaves it out too, so listing again would not help.
            found => found.unwrap_or_default(),
        };
        Ok(template.filter(|template| self.selection.admits(pod, cluster, template)))
    }

    /// Shows or takes back the pods of a template that has come to a cluster or left it.
    async fn rebind(&mut self, change: &Change, events: &mut Events) -> Result<(), ApiError> {
        let Some(Held { template, clusters }) = self.sent.apply(change) else { return Ok(()) };
        let may_be_its = |pod: &&ObjectMeta| {
            sent::is_custom(&template) || controller(pod).map_or(&pod.name, |it| &it.name).starts_with(&template.name)
        };
        for cluster in self.selection.among(clusters) {
            if self.clusters.insert(cluster.clone()) {
                self.claims.push(self.pods.streams.admit(&cluster, &self.namespace)?);
                self.cover()?;
            }
            let place = (cluster.clone(), template.namespace.clone());
            let there = self.known.get(&place).into_iter().flat_map(HashMap::values).map(|pod| &pod.meta);
            let mut wanted = Vec::new();
            for meta in Vec::from_iter(there.filter(may_be_its).cloned()) {
                let now = self.judge(&cluster, &meta).await?;
                let Some(known) = self.known.get_mut(&place).and_then(|all| all.get_mut(&meta.name)) else { continue };
                if now.is_some() && now != known.shown {
                    wanted.push(self.pods.pods(&meta.name, Form::Object));
                } else if let Some(template) = known.shown.take_if(|_| now.is_none()) {
                    let last =
                        Found { cluster: cluster.clone(), meta, value: json!({"apiVersion": "v1", "kind": "Pod"}) };
                    events.extend(last.shown(&template).map(|pod| (EventType::Deleted, pod)));
                }
            }
            let source = Source::new(&cluster, &template.namespace);
            for some in wanted.chunks(16) {
                let read = future::try_join_all(some.iter().map(|search| search.one(&source))).await.map_err(lost)?;
                for pod in read.into_iter().flatten() {
                    events.extend(self.take(pod, false).await?);
                }
            }
        }
        Ok(())
    }
}

fn lost(missing: Missing) -> ApiError {
    ApiError::expired(format!("the watch has lost the pods of {missing}"))
}
