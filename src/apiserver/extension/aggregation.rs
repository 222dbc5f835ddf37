//! Passes requests on to the servers that APIServices name.
//!
//! Such a server believes the `X-Remote-*` headers of whoever shows the front proxy's certificate. So only we set them,
//! and the client's own credentials never travel.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use flotilla_api::condition;
use flotilla_api::error::ApiError;
use flotilla_api::extension::API_SERVICES;
use flotilla_api::extension::api_service::{self, AVAILABLE, ApiService, is_local};
use flotilla_api::user::User;
use flotilla_client::relay;
use flotilla_client::webhook::Client;
use flotilla_store::Mirror;
use flotilla_store::registry::Registry;
use http::request::Parts;
use http::{HeaderMap, Request, Response};
use hyper::body::Incoming;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::passengers::{self, Passengers, Role};
use super::{CurrentPki, authentication};

pub(super) const USER: &str = "x-remote-user";
pub(super) const UID: &str = "x-remote-uid";
pub(super) const GROUP: &str = "x-remote-group";
pub(super) const EXTRA: &str = "x-remote-extra-";

const RETRY: Duration = Duration::from_secs(5);
const ESCAPED_IN_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub struct Aggregator {
    pub(super) registry: Registry,
    pki: CurrentPki,
    pub(super) client: Client,
    services: Mirror<(Arc<ApiService>, Value)>,
    pub(super) passengers: Arc<Passengers>,
    /// The APIResourceList that each server last gave this replica, by the name of its APIService.
    pub(super) discovered: Mutex<HashMap<Arc<str>, Arc<Value>>>,
}

impl Aggregator {
    pub(super) fn new(registry: Registry, pki: CurrentPki, passengers: Arc<Passengers>) -> Self {
        let services = Mirror::new(registry.cache(), &[API_SERVICES], |service| {
            Some((Arc::new(service.parse().ok()?), passengers::head(&service.value())))
        });
        let current = pki.clone();
        let client = Client::with_credential(move || {
            let leaf = &current.borrow().front_proxy_client;
            (leaf.chain(), leaf.key())
        });
        Self { registry, client, pki, services, passengers, discovered: Mutex::default() }
    }

    /// Runs until it is dropped.
    pub async fn run(&self) {
        futures::future::join(self.check_availability(), self.follow_certificates()).await;
    }

    async fn follow_certificates(&self) {
        let mut current = self.pki.clone();
        while current.changed().await.is_ok() {
            self.client.disconnect();
            let pki = current.borrow_and_update().clone();
            while let Err(error) = authentication::publish(&self.registry, &pki).await {
                tracing::warn!(%error, "cannot publish the CAs for aggregated API servers; will retry");
                tokio::time::sleep(RETRY).await;
            }
        }
    }

    /// The APIService that has taken over a version of a group.
    pub fn owner_of(&self, group: &str, version: &str) -> Option<Arc<ApiService>> {
        if is_local(&self.registry.catalog(), group, version) {
            return None;
        }
        let service = self.services.get(&API_SERVICES.key("", &api_service::name(group, version)));
        self.acting(&*service?).filter(|service| service.spec.endpoint.service.is_some())
    }

    fn acting(&self, (service, head): &(Arc<ApiService>, Value)) -> Option<Arc<ApiService>> {
        (self.passengers.role(head) == Role::Whole).then(|| service.clone())
    }

    /// Each version that is served elsewhere, the preferred ones first, with its APIResourceList if that is known.
    pub fn remote(&self) -> Vec<(Arc<ApiService>, Option<Arc<Value>>)> {
        let (catalog, discovered) = (self.registry.catalog(), self.discovered.lock());
        let mut all: Vec<_> = self
            .services
            .all()
            .values()
            .filter_map(|it| self.acting(it))
            .filter(|service| service.is_remote(&catalog))
            .collect();
        all.sort_by_key(|service| {
            std::cmp::Reverse((service.spec.group_priority_minimum, service.spec.version_priority))
        });
        all.into_iter()
            .map(|service| {
                (
                    service.clone(),
                    discovered.get(&*api_service::name(&service.spec.group, &service.spec.version)).cloned(),
                )
            })
            .collect()
    }

    /// Sends on a request that `user` is allowed to make. A connection that both ends upgrade is joined.
    pub async fn forward(
        &self,
        service: &ApiService,
        user: &User,
        head: &Parts,
        body: Bytes,
    ) -> Result<Response<Incoming>, ApiError> {
        let unavailable =
            |why: &str| ApiError::unavailable(format!("the server for {} is unavailable: {why}", service.path()));
        if !service.is_available() {
            let found = condition::find(&service.status.conditions, AVAILABLE);
            return Err(unavailable(found.map_or("it has not been checked yet", |condition| &condition.message)));
        }
        let mut request = Request::new(body);
        (*request.method_mut(), *request.uri_mut()) = (head.method.clone(), head.uri.clone());
        *request.headers_mut() = on_behalf_of(user, &head.headers)?;
        let caller = relay::repeat_upgrade(head, request.headers_mut());
        let sent = self
            .client
            .send(self.registry.cache().address_of(&service.spec.endpoint), &service.spec.endpoint, request)
            .await;
        let mut response = sent.map_err(|why| unavailable(&why))?;
        relay::conclude(&mut response, caller, &format!("the server for {}", service.path()))?;
        Ok(response)
    }
}

/// The client's headers, with `user` in place of anything that says who it is.
pub(super) fn on_behalf_of(user: &User, theirs: &HeaderMap) -> Result<HeaderMap, ApiError> {
    let mut headers = relay::passing(theirs);
    let mut identity = vec![(USER.to_owned(), &user.username)];
    identity.extend((!user.uid.is_empty()).then(|| (UID.to_owned(), &user.uid)));
    identity.extend(user.groups.iter().map(|group| (GROUP.to_owned(), group)));
    for (key, values) in &user.extra {
        identity.extend(
            values.iter().map(|value| (format!("{EXTRA}{}", utf8_percent_encode(key, ESCAPED_IN_NAMES)), value)),
        );
    }
    for (name, text) in identity {
        relay::identify(&mut headers, &name, text)?;
    }
    Ok(headers)
}

#[cfg(test)]
mod tests {
    use http::{HeaderName, HeaderValue};

    use super::*;

    #[test]
    fn a_client_cannot_say_who_it_is() {
        let sent =
            ["authorization", "x-remote-user", "x-remote-group", "x-remote-extra-a", "impersonate-user", "accept"];
        let theirs =
            sent.map(|name| (HeaderName::from_static(name), HeaderValue::from_static("theirs"))).into_iter().collect();
        let extra = [("example.com/team".into(), vec!["a".into()])].into();
        let headers = on_behalf_of(&User { username: "ann".into(), extra, ..User::default() }, &theirs).unwrap();
        let mut found: Vec<_> =
            headers.iter().map(|(name, value)| format!("{name}: {}", value.to_str().unwrap())).collect();
        found.sort();
        assert_eq!(found, ["accept: theirs", "x-remote-extra-example.com%2fteam: a", "x-remote-user: ann"]);
        assert!(on_behalf_of(&User { username: "admin ".into(), ..User::default() }, &theirs).is_err());
    }
}
