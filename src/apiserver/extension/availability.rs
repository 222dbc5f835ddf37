//! Asks each aggregated server what it serves, and keeps its APIService's `Available` condition true to the answer.
//!
//! Every replica does so, since each needs the answer for discovery. A change of the condition alone starts no check,
//! or two replicas that disagree would rewrite it without pause.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use flotilla_api::condition::{self, Condition};
use flotilla_api::error::ApiError;
use flotilla_api::extension::API_SERVICES;
use flotilla_api::extension::api_service::{AVAILABLE, ApiService};
use flotilla_api::json::Json;
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::user::User;
use flotilla_api::well_known::CRDS;
use flotilla_pki::MASTERS;
use flotilla_queue::Queue;
use http::{HeaderMap, Request};
use serde_json::{Value, json};

use super::aggregation::{Aggregator, on_behalf_of};
use super::passengers::Role;

const WHILE_UP: Duration = Duration::from_secs(30);
const WHILE_DOWN: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(5);
const AT_ONCE: usize = 16;

impl Aggregator {
    pub(super) async fn check_availability(&self) {
        let queue = Queue::new("api-services");
        let (cache, changed) = (self.registry.cache().clone(), queue.clone());
        let _observer = self.registry.cache().observe_from(&[API_SERVICES], move |change| {
            let spec = |object: &Option<Arc<Object>>| Some(object.as_ref()?.parse::<ApiService>().ok()?.spec);
            if change.key().collection == API_SERVICES && spec(&change.old) != spec(&change.new) {
                changed.add(change.key().clone());
            } else if change.key().collection == CRDS {
                // A definition may have taken a version from an APIService, or given it back.
                cache.snapshot(&API_SERVICES).range(None, None).for_each(|service| changed.add(service.key.clone()));
            }
        });
        queue.run(AT_ONCE, |key| self.turn(&queue, key)).await;
    }

    async fn turn(&self, queue: &Queue<ObjectKey>, key: ObjectKey) -> Result<(), ApiError> {
        let Some(stored) = self.registry.cache().get(&key) else {
            self.discovered.lock().remove(&key.name);
            return Ok(());
        };
        let mut service: ApiService = stored.parse().map_err(ApiError::internal)?;
        let mut available = Condition::new(AVAILABLE, true, "Local", "flotilla itself answers for this version");
        let is_remote = service.is_remote(&self.registry.catalog());
        if is_remote && self.passengers.role(&stored.value()) != Role::Whole {
            available =
                Condition::new(AVAILABLE, true, "ForMembers", "it is sent to members, and the hub does not use it");
            queue.add_after(key, WHILE_DOWN);
        } else if is_remote {
            available = match self.discover(&service).await {
                Ok(resources) => {
                    self.discovered.lock().insert(key.name.clone(), Arc::new(resources));
                    Condition::new(AVAILABLE, true, "Passed", "all checks passed")
                }
                Err(why) => {
                    self.discovered.lock().remove(&key.name);
                    Condition::new(
                        AVAILABLE,
                        false,
                        "FailedDiscoveryCheck",
                        format!("asking for {}: {why}", service.path()),
                    )
                }
            };
            queue.add_after(key, if available.holds() { WHILE_UP } else { WHILE_DOWN });
        }
        if condition::set(&mut service.status.conditions, available) {
            let conditions = json!(service.status.conditions);
            self.registry.edit(&stored, |service| service.set(&["status", "conditions"], conditions)).await?;
        }
        Ok(())
    }

    async fn discover(&self, service: &ApiService) -> Result<Value, String> {
        let user = User { username: "system:kube-aggregator".into(), groups: vec![MASTERS.into()], ..User::default() };
        let mut request = Request::get(service.path()).body(Bytes::new()).map_err(|error| error.to_string())?;
        *request.headers_mut() = on_behalf_of(&user, &HeaderMap::new()).map_err(|error| error.message)?;
        self.client
            .fetch(self.registry.cache().address_of(&service.spec.endpoint), &service.spec.endpoint, request, TIMEOUT)
            .await
    }
}
