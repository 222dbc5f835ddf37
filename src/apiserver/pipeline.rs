//! The steps that every request passes, in order. Whatever must see all requests belongs here.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use flotilla_api::enrolment::{AGENT_PATH, REGISTER_PATH};
use flotilla_api::error::ApiError;
use flotilla_api::user::User;
use flotilla_api::well_known::VIEW_GROUP;
use http::header::HeaderName;
use http::request::Parts;
use hyper::body::Incoming;
use parking_lot::Mutex;

use super::access::{Credential, Rbac, Rights};
use super::action::{Action, Target};
use super::audit::Trail;
use super::listener::Peer;
use super::query::Query;
use super::response::{self, Response};
use super::views::pods::{self, top};
use super::views::team;
use super::{
    ApiServer, access, aggregated, backup, body, cluster_proxy, discovery, health, metrics, resources, search, tunnel,
};

/// For reading the body and making the head of the reply. The stream of a watch or a list is not cut.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

/// A request, and what the steps so far have learnt about it.
pub(super) struct Request {
    pub head: Parts,
    pub query: Query,
    pub action: Action,
    /// Whose rights count. Anonymous until the request has been authenticated.
    pub user: Arc<User>,
    /// Empty until the request has been authorized.
    pub body: Bytes,
    /// What has let it in so far. A reply that stays open ends once one of these no longer holds.
    relied_on: Rights,
    credential: Option<Arc<Credential>>,
    /// What admission has for the audit log.
    pub annotations: Arc<Mutex<Vec<(String, String)>>>,
    /// Absent unless the request is audited.
    trail: Option<Trail>,
}

impl ApiServer {
    pub(super) async fn handle(&self, request: http::Request<Incoming>, peer: &Peer) -> Response {
        let (head, mut incoming) = request.into_parts();
        let mut request = Request::new(head);
        let measurement = metrics::Measurement::begin(&request.action);
        let outcome = tokio::time::timeout(REQUEST_TIMEOUT, self.admit(&mut request, &mut incoming, peer)).await;
        let outcome = outcome.unwrap_or_else(|_| Err(ApiError::new(504, "Timeout", "the request took over a minute")));
        body::discard(incoming);
        let mut response = outcome.unwrap_or_else(|error| {
            if error.code == 500 {
                tracing::error!(method = %request.head.method, path = request.head.uri.path(), %error, "request failed");
            }
            response::failure(&error)
        });
        if let Some(mut trail) = request.trail.take() {
            request.annotations.lock().iter().for_each(|(key, value)| trail.annotate(key, value));
            response = trail.finish(response);
        }
        let stays_open = request.action.verb != "list" && response::pieces(&response).is_none();
        if let Some(credential) = request.credential.take().filter(|_| stays_open) {
            request.relied_on.lock().push((request.user.clone(), request.action.clone()));
            response = response::until(response, self.access.withdrawal(credential, request.relied_on.clone()));
        }
        measurement.end(&self.registry.catalog(), &request.action, response)
    }

    async fn admit(&self, request: &mut Request, incoming: &mut Incoming, peer: &Peer) -> Result<Response, ApiError> {
        // Before anything that could fail or be slow: a probe asks about the server, not about its own credentials.
        if let Some(response) = health::answer(self, request).await {
            self.begin_audit(request, peer);
            return response;
        }
        let proof = self.access.authenticate(&self.registry, &peer.certificate, &request.head.headers).await;
        let authenticated =
            proof.map(|(user, credential)| (request.user, request.credential) = (user, Some(credential)));
        self.begin_audit(request, peer);
        authenticated?;
        peer.make_known()?;
        if let Some(other) = access::impersonate(&self.access.rbac, request)? {
            request.trail.iter_mut().for_each(|trail| trail.note_impersonation(&other));
            request.user = Arc::new(other);
        }
        let mut authorized = self.access.rbac.require(&request.user, &request.action);
        if authorized.is_ok() && search::leave_to_hub(self, request).await? {
            if let Some(response) = health::answer(self, request).await {
                return response;
            }
            authorized = self.access.rbac.require(&request.user, &request.action);
        }
        request.trail.iter_mut().for_each(|trail| trail.note_authorization(authorized.is_ok()));
        authorized?;
        if let Some(response) = tunnel::answer(self, request, peer).await {
            return response;
        }
        // After authorization, so that someone without rights cannot take the slots.
        let mut slot = self.limits.admit(&request.user, &request.action)?;
        if !request.action.is_read() {
            request.body = body::read(incoming, |bytes| self.limits.admit_body(&mut slot, bytes)).await?;
            if let Some(trail) = request.trail.take() {
                request.trail = Some(trail.with_body(request).await);
            }
        }
        if let Some(cluster) = cluster_proxy::cluster_of(request, "proxy") {
            // Each member has slots of its own, so that one that hangs cannot take the hub's.
            drop(slot);
            return cluster_proxy::serve(self, request, cluster).await;
        }
        if let Some(call) = search::Call::of(request) {
            drop(slot);
            return Box::pin(call.serve(self, request)).await;
        }
        if let Some(stream) = pods::stream_of(request) {
            drop(slot);
            return Box::pin(stream.serve(self, request)).await;
        }
        let mut response = self.route(request).await?;
        // The listener keeps it for as long as a long reply takes to send.
        response.extensions_mut().insert(Arc::new(slot));
        Ok(response)
    }

    fn begin_audit(&self, request: &mut Request, peer: &Peer) {
        request.trail = self.audit.as_ref().and_then(|audit| audit.begin(request, peer));
    }

    async fn route(&self, request: &Request) -> Result<Response, ApiError> {
        if let Some(response) = aggregated::forward(self, request).await {
            return response;
        }
        match &request.action.target {
            Target::Resource(target) if target.group == top::GROUP && target.version == top::VERSION => {
                Box::pin(top::serve(&self.pods, request, target)).await
            }
            Target::Resource(target) if target.group == VIEW_GROUP => {
                Box::pin(team::serve(self, request, target)).await
            }
            Target::Resource(target) => resources::serve(self, request, target).await,
            Target::Path(path) if [REGISTER_PATH, AGENT_PATH].contains(&path.as_str()) => {
                super::enrolment::serve(self, request, path).await
            }
            Target::Path(_) if !request.action.is_read() => Err(response::no_such_method()),
            Target::Path(path) if path == "/metrics" => metrics::serve(self).await,
            Target::Path(path) if path == "/backup" => backup::serve(self, request).await,
            Target::Path(path) if *path == flotilla_api::replica::PATH => super::replica::serve(self).await,
            Target::Path(path) if *path == flotilla_api::replica::TRUST_PATH => Ok(super::replica::trust(self)),
            Target::Path(path) => match path.strip_prefix("/openapi/") {
                Some(document) => self.openapi.serve(self.registry.catalog(), request, document).await,
                None => discovery::serve(&self.registry.catalog(), &self.aggregator, request, path),
            },
        }
    }
}

impl Request {
    fn new(head: Parts) -> Self {
        let query = Query::parse(head.uri.query().unwrap_or_default());
        let action = Action::of_request(&head.method, head.uri.path(), &query);
        let (body, relied_on, credential, annotations, trail) = Default::default();
        Self { head, query, action, user: access::anonymous(), body, relied_on, credential, annotations, trail }
    }

    /// A copy that stands for another action.
    pub fn as_asking(&self, action: Action) -> Self {
        let (user, body, relied_on) = (self.user.clone(), self.body.clone(), self.relied_on.clone());
        Self { action, user, body, relied_on, ..Self::new(self.head.clone()) }
    }

    /// A 403 unless its user has this right, which it then needs for as long as it is open.
    pub fn rely_on(&self, rbac: &Rbac, action: Action) -> Result<(), ApiError> {
        rbac.require(&self.user, &action)?;
        self.relied_on.lock().push((self.user.clone(), action));
        Ok(())
    }

    /// The value of a header, or `""`.
    pub fn header(&self, name: HeaderName) -> &str {
        self.head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }
}
