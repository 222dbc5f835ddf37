//! Records since when each MultiClusterIngress has had its hosts, and tells its writer what will not be served.

use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::key::Collection;
use flotilla_api::traffic::annotations::Options;
use flotilla_api::traffic::hosts::{Claimant, Owners, SINCE};
use flotilla_queue::Queue;
use flotilla_store::registry::{Admission, Attempt};
use flotilla_store::{Cache, Mirror};
use futures::future::{self, BoxFuture};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::Context;

const INGRESSES: Collection = Collection::built_in("multiclusteringresses.networking.karmada.io");

pub struct HostClaims(Mirror<Claimant>);

impl HostClaims {
    pub fn new(cache: &Cache) -> Self {
        Self(Mirror::new(cache, &[INGRESSES], |ingress| Some(Claimant::of(&ingress.value_without_managers()))))
    }

    /// Whatever the writer has put into the annotation is replaced. Returns whether that changed it.
    fn stamp(&self, Attempt { target, request, old, .. }: Attempt, new: &mut Value) -> bool {
        let all = self.0.all();
        let owners = Owners::among(all.values().map(|claimant| &**claimant));
        let mut own = Claimant { namespace: target.namespace.clone(), ..Claimant::of(new) };
        own.since = old.map(|old| Claimant::of(old).since).unwrap_or_default();
        grant(&owners, &mut own, |_| true);
        let refusals = own.hosts.iter().filter_map(|host| owners.refusal(&own, host));
        refusals
            .chain(Options::of(new).warnings.into_iter().map(|(_, message)| message))
            .for_each(|it| request.warn(it));
        let text = json!(own.since).to_string();
        let is_changed = new.annotation(SINCE) != Some(&text);
        new.set(&["metadata", "annotations", SINCE], text);
        is_changed
    }
}

fn grant(owners: &Owners, Claimant { namespace, hosts, since, .. }: &mut Claimant, may_have: impl Fn(&str) -> bool) {
    since.retain(|host, _| hosts.contains(host));
    for host in hosts.iter().filter(|host| owners.obstacle(namespace, host).is_none() && may_have(host)) {
        since.entry(host.clone()).or_insert_with(|| owners.since(namespace, host, Timestamp::now()));
    }
}

impl Admission for HostClaims {
    fn mutate<'a>(
        &'a self,
        attempt: Attempt<'a>,
        object: Option<&'a mut Value>,
    ) -> BoxFuture<'a, Result<bool, ApiError>> {
        let is_ingress = attempt.target.resource.collection == INGRESSES && attempt.target.subresource.is_empty();
        Box::pin(future::ok(object.filter(|_| is_ingress).is_some_and(|new| self.stamp(attempt, new))))
    }

    fn validate<'a>(&'a self, _: Attempt<'a>, _: Option<&'a Value>) -> BoxFuture<'a, Result<(), ApiError>> {
        Box::pin(future::ok(()))
    }
}

/// Gives a host to one that was refused it, once its owner shares it.
pub async fn run(context: Arc<Context>) {
    let (registry, queue) = (&context.registry, Queue::<&'static str>::new("hosts"));
    let (claims, noticed) = (HostClaims::new(registry.cache()), queue.clone());
    let _observer = registry.cache().observe(move |change| {
        if change.key().collection == INGRESSES && !change.is_only_status() {
            noticed.add("all");
        }
    });
    let reconcile = async |_| {
        let all = claims.0.all();
        let owners = Owners::among(all.values().map(|claimant| &**claimant));
        let waiting = all.iter().filter(|(_, it)| it.since.len() < it.hosts.len()).map(|(key, _)| key.clone());
        for object in Vec::from_iter(waiting.filter_map(|key| registry.cache().get(&key))) {
            let mut own = Claimant::of(&object.value());
            let had = own.since.len();
            grant(&owners, &mut own, |host| owners.is_owned(host));
            if own.since.len() > had {
                let text = json!(own.since).to_string();
                registry.edit(&object, |it| it.set(&["metadata", "annotations", SINCE], text)).await?;
            }
        }
        Ok::<(), ApiError>(())
    };
    queue.run(1, reconcile).await;
}
