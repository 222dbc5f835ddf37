//! Asks a route's authentication service about a request. Only a 2xx lets it in.

use std::sync::Arc;

use flotilla_api::traffic::rules::{Auth, AuthService};
use http::header::{SET_COOKIE, WWW_AUTHENTICATE};
use http::{Method, Response, StatusCode};

use super::accept::Caller;
use super::call::Call;
use crate::ingress::filters::Facts;
use crate::ingress::message::{Outbound, Refusal, Request};
use crate::ingress::routes::{Asked, Route};

const SIGN_IN: Refusal = Refusal::new(StatusCode::UNAUTHORIZED, "this route needs you to sign in");
const DENIED: Refusal = Refusal::new(StatusCode::FORBIDDEN, "this route's authentication service has refused you");

impl Call {
    pub async fn authenticate(&mut self, auth: &Auth, caller: &Caller, request: &Request<'_>) -> Result<(), Refusal> {
        let (host, path) = (request.host(), request.path()?);
        let facts = caller.facts(request, &host, &path);
        let answer = self.consult(auth, caller, &facts).await.map_err(|why| trouble(&why.text))?;
        let all = |name: &str| answer.headers().get_all(name).into_iter().map(|value| value.as_bytes());
        all(SET_COOKIE.as_str()).for_each(|cookie| self.reply.add("Set-Cookie", cookie));
        match (answer.status().as_u16(), &auth.sign_in) {
            (200..300, _) => {}
            (401, Some(page)) => return Err(Refusal::redirect(302, facts.expand(page))),
            (401, None) => {
                all(WWW_AUTHENTICATE.as_str()).for_each(|challenge| self.reply.add("WWW-Authenticate", challenge));
                return Err(SIGN_IN);
            }
            (403, _) => return Err(DENIED),
            (other, _) => return Err(trouble(&format!("it answered {other}"))),
        }
        for name in &auth.headers {
            self.outbound.headers.remove(name);
            all(name).for_each(|value| self.outbound.headers.add(name, value));
        }
        // Its endpoint is not to blame for the time so far.
        self.attempts.began = std::time::Instant::now();
        Ok(())
    }

    async fn consult(&self, auth: &Auth, caller: &Caller, facts: &Facts<'_>) -> Result<Response<()>, Refusal> {
        let (request, target) = (facts.request, facts.expand(&auth.target));
        let mut outbound =
            Outbound { authority: authority(&auth.service), target: None, headers: self.outbound.headers.clone() };
        let headers = &mut outbound.headers;
        headers.set("X-Original-URL", format!("{}://{}{}", facts.scheme(), request.authority, request.target));
        headers.set("X-Original-URI", request.target);
        headers.set("X-Original-Method", request.method);
        headers.set("X-Auth-Request-Redirect", facts.expand(&auth.return_to));
        headers.remove("Content-Type");
        let mut call = match self.route.asides.as_ref().and_then(|asides| asides.auth.clone()) {
            Some(route) => Call::aside(&self.worker, route, true),
            None => self.call_own_host(caller, facts, &target)?,
        };
        outbound.target = call.outbound.target.take().or(Some(target));
        let mut head = request.to_http(&caller.client, &outbound)?;
        *head.method_mut() = Method::from_bytes(auth.method.as_bytes()).unwrap_or_default();
        call.is_head = head.method() == Method::HEAD;
        call.ask(head, Default::default()).await
    }

    /// Straight to the back end of the host's route for that path, with no trip through the public address.
    fn call_own_host(&self, caller: &Caller, facts: &Facts, target: &str) -> Result<Call, Refusal> {
        let url = format!("http://{}{target}", facts.request.authority);
        let request = &Request::new("GET", &url, false, &[])?;
        let (host, path) = (facts.host, &*request.path()?);
        let server_name = caller.secured.as_ref().map(|secured| &*secured.server_name);
        let route: Arc<Route> = self
            .worker
            .snapshot
            .borrow()
            .table
            .find(&Asked { port: caller.port, server_name, host, path, request })?
            .clone();
        let mut call = Call::aside(&self.worker, route.clone(), true);
        call.choice = self.worker.choose(&route).ok_or(Refusal::NO_ENDPOINT)?;
        let Some(rules) = &route.rules else { return Ok(call) };
        // A guarded back end that answers 200 to anything would let everyone in.
        if rules.auth.is_some() || rules.redirect.is_some() {
            return Err(Refusal::bad("its own route asks for authentication too, or redirects"));
        }
        let facts = Facts { request, path, ..*facts };
        call.outbound.target =
            rules.edits.path.as_ref().map(|edit| facts.rewritten(edit, &route.matched)).transpose()?;
        Ok(call)
    }
}

fn authority(service: &AuthService) -> Option<String> {
    match service {
        AuthService::SameHost => None,
        AuthService::Hub { namespace, name, .. } => Some(format!("{name}.{namespace}.svc")),
        AuthService::Outside { host, port: 443 } => Some(host.clone()),
        AuthService::Outside { host, port } => Some(format!("{host}:{port}")),
    }
}

fn trouble(why: &str) -> Refusal {
    Refusal {
        status: StatusCode::INTERNAL_SERVER_ERROR,
        text: format!("the authentication service failed: {why}").into(),
    }
}
