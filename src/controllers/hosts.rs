//! Records since when each MultiClusterIngress, Gateway and route has had its hosts, and tells its writer what will not
//! be served.
//!
//! A Gateway or a route that is meant for members gets no record, and so keeps nobody from a host.

use std::sync::{Arc, LazyLock};

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::key::{Collection, ObjectKey};
use flotilla_api::selector::LabelSelector;
use flotilla_api::traffic::annotations::Options;
use flotilla_api::traffic::gateway::{self, CLASSES, GATEWAYS, GRPC_ROUTES, HTTP_ROUTES, Namespaces};
use flotilla_api::traffic::hosts::{Claimant, Owners, SINCE};
use flotilla_api::well_known::NAMESPACES;
use flotilla_queue::Queue;
use flotilla_store::registry::{Admission, Attempt};
use flotilla_store::{Cache, Mirror};
use futures::future::{self, BoxFuture};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Context;

const INGRESSES: Collection = Collection::built_in("multiclusteringresses.networking.karmada.io");
const CLAIMANTS: [Collection; 4] = [INGRESSES, GATEWAYS, HTTP_ROUTES, GRPC_ROUTES];

pub struct HostClaims {
    candidates: Mirror<Candidate>,
    our_classes: Mirror<()>,
    cache: Cache,
}

struct Candidate {
    claimant: Claimant,
    door: Door,
    has_record: bool,
    /// Of a Gateway, for each listener that names no host. One that cannot be read takes no routes.
    open_to: Vec<Option<Namespaces>>,
}

/// What decides whether `flotilla ingress` is asked for an object's hosts.
#[derive(PartialEq)]
enum Door {
    Ingress,
    Class(String),
    Gateways(Vec<ObjectKey>),
}

impl Candidate {
    fn of(collection: &Collection, object: &Value) -> Self {
        let (claimant, door) = match collection {
            _ if *collection == INGRESSES => (Claimant::of(object), Door::Ingress),
            _ if *collection == GATEWAYS => {
                (Claimant::of_gateway(object), Door::Class(gateway::class_of(object).into()))
            }
            _ => {
                let parents = gateway::parents(object).map(|(namespace, name)| GATEWAYS.key(namespace, name));
                (Claimant::of_route(object), Door::Gateways(parents.collect()))
            }
        };
        let listeners = object.items(&["spec", "listeners"]).iter();
        let allowed = |listener: &Value| Option::deserialize(listener.at(&["allowedRoutes", "namespaces"])).ok();
        let open = listeners.filter(|listener| listener.text(&["hostname"]).is_empty());
        let open_to = open.map(|listener| allowed(listener).map(Option::unwrap_or_default)).collect();
        Self { has_record: door == Door::Ingress || object.annotation(SINCE).is_some(), claimant, door, open_to }
    }
}

impl HostClaims {
    pub fn new(cache: &Cache) -> Self {
        Self {
            candidates: Mirror::new(cache, &CLAIMANTS, |object| {
                Some(Candidate::of(&object.key.collection, &object.value_without_managers()))
            }),
            our_classes: Mirror::new(cache, &[CLASSES], |class| gateway::is_our_class(&class.value()).then_some(())),
            cache: cache.clone(),
        }
    }

    fn owners(&self) -> Owners {
        Owners::among(self.candidates.all().values().map(|candidate| &candidate.claimant))
    }

    /// Whether the door lets an object of `namespace` in. None if there is no such door, or not yet.
    ///
    /// A route brings hosts of its own only to a listener that names none. Any other lends it the Gateway's.
    fn admits(&self, door: &Door, namespace: &str) -> Option<bool> {
        match door {
            Door::Ingress => Some(true),
            Door::Class(name) => self.our_classes.get(&CLASSES.key("", name)).map(|_| true),
            Door::Gateways(keys) => (keys.iter().filter_map(|key| self.candidates.get(key)))
                .filter(|gateway| !gateway.open_to.is_empty() && self.is_open(&gateway.door, namespace))
                .map(|gateway| self.takes_routes(&gateway, namespace))
                .max(),
        }
    }

    fn is_open(&self, door: &Door, namespace: &str) -> bool {
        self.admits(door, namespace) == Some(true)
    }

    fn takes_routes(&self, gateway: &Candidate, namespace: &str) -> bool {
        let is_selected_by = |selector: &LabelSelector| {
            self.cache.get(&NAMESPACES.key("", namespace)).is_some_and(|it| selector.matches(&it.meta.labels))
        };
        let is_own = gateway.claimant.namespace == namespace;
        gateway.open_to.iter().flatten().any(|allowed| allowed.include(is_own, is_selected_by))
    }

    /// Whatever the writer has put into the annotation is replaced. Returns whether that changed it.
    fn stamp(&self, Attempt { target, request, old, .. }: Attempt, new: &mut Value) -> bool {
        let collection = &target.resource.collection;
        let Candidate { claimant, door, .. } = Candidate::of(collection, new);
        let old = old.map(|old| Candidate::of(collection, old));
        // Its hosts stay its own while its Gateway or its class is installed anew.
        let has_stayed = old.as_ref().is_some_and(|old| old.has_record && old.door == door);
        let admitted = self.admits(&door, &target.namespace);
        if !has_stayed && admitted != Some(true) {
            return new.unset(&["metadata", "annotations", SINCE]).is_some();
        }
        let since = old.map(|old| old.claimant.since).unwrap_or_default();
        let mut own = Claimant { namespace: target.namespace.clone(), since, ..claimant };
        // Most writes of a route bring no new host, and it gets no warnings.
        let is_settled = matches!(door, Door::Gateways(_)) && own.hosts.iter().all(|host| own.since.contains_key(host));
        let owners = if is_settled { Owners::default() } else { self.owners() };
        grant(&owners, &mut own, |_| admitted != Some(false));
        // A route may have been lent what it is refused, and a listener for any host still serves those that routes name.
        let matters = |host: &&String| match door {
            Door::Ingress => true,
            Door::Class(_) => !host.is_empty(),
            Door::Gateways(_) => false,
        };
        for refusal in own.hosts.iter().filter(matters).filter_map(|host| owners.refusal(&own, host)) {
            request.warn(refusal);
        }
        if door == Door::Ingress {
            Options::of(new).warnings.into_iter().for_each(|(_, message)| request.warn(message));
        }
        let text = json!(own.since).to_string();
        let is_changed = new.annotation(SINCE) != Some(&text);
        new.set(&["metadata", "annotations", SINCE], text);
        is_changed
    }
}

fn grant(owners: &Owners, claimant: &mut Claimant, may_have: impl Fn(&str) -> bool) {
    let Claimant { namespace, hosts, since, is_deep, .. } = claimant;
    since.retain(|host, _| hosts.contains(host));
    for host in hosts.iter().filter(|host| owners.obstacle(namespace, host).is_none() && may_have(host)) {
        since.entry(host.clone()).or_insert_with(|| owners.since(namespace, host, *is_deep, Timestamp::now()));
    }
}

impl Admission for HostClaims {
    fn mutate<'a>(
        &'a self,
        attempt: Attempt<'a>,
        object: Option<&'a mut Value>,
    ) -> BoxFuture<'a, Result<bool, ApiError>> {
        let may_claim =
            CLAIMANTS.contains(&attempt.target.resource.collection) && attempt.target.subresource.is_empty();
        Box::pin(future::ok(object.filter(|_| may_claim).is_some_and(|new| self.stamp(attempt, new))))
    }

    fn validate<'a>(&'a self, _: Attempt<'a>, _: Option<&'a Value>) -> BoxFuture<'a, Result<(), ApiError>> {
        Box::pin(future::ok(()))
    }
}

/// Gives a host to one that was refused it, once its owner shares it, and to one that its Gateway or class now lets in.
pub async fn run(context: Arc<Context>) {
    let (registry, queue) = (&context.registry, Queue::<&'static str>::new("hosts"));
    let (claims, noticed) = (HostClaims::new(registry.cache()), queue.clone());
    let _observer = registry.cache().observe_from(&[NAMESPACES], move |change| {
        let collection = &change.key().collection;
        let is_relevant = CLAIMANTS.contains(collection) || *collection == CLASSES || *collection == NAMESPACES;
        if is_relevant && !change.is_only_status() {
            noticed.add("all");
        }
    });
    let reconcile = async |_| {
        let all = claims.candidates.all();
        let owners = LazyLock::new(|| claims.owners());
        // Routes that are lent their hosts lack them for good, so no object is read unless it has something to gain.
        let has_gain = |Candidate { claimant, door, has_record, .. }: &Candidate| {
            let mut lacking = claimant.hosts.iter().filter(|host| !claimant.since.contains_key(*host));
            match has_record {
                true => {
                    lacking.any(|host| owners.is_owned(host) && owners.obstacle(&claimant.namespace, host).is_none())
                }
                false => claims.is_open(door, &claimant.namespace),
            }
        };
        let gaining = all.iter().filter(|(_, candidate)| has_gain(candidate));
        let mut gaining = Vec::from_iter(gaining.filter_map(|(key, _)| registry.cache().get(key)));
        // Of those that the same Gateway lets in at once, the one that was written first has a host.
        gaining.sort_by_key(|object| object.revision);
        for object in gaining {
            let Candidate { claimant: mut own, has_record, .. } =
                Candidate::of(&object.key.collection, &object.value_without_managers());
            let had = own.since.len();
            grant(&owners, &mut own, |host| !has_record || owners.is_owned(host));
            if own.since.len() > had || !has_record {
                let text = json!(own.since).to_string();
                registry.edit(&object, |it| it.set(&["metadata", "annotations", SINCE], text)).await?;
            }
        }
        Ok::<(), ApiError>(())
    };
    queue.run(1, reconcile).await;
}
