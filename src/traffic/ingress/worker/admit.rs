//! Finds a request's route, and says whether the request may take it. The guards come before anything that a route
//! would tell or do.

use std::rc::Rc;

use flotilla_api::traffic::rules::{Edits, Limits, Rules};
use http::StatusCode;

use super::Worker;
use super::accept::Caller;
use super::call::Call;
use crate::ingress::filters::{Facts, Preference, cors_headers, is_preflight};
use crate::ingress::limiter::Verdict;
use crate::ingress::message::{Body, Refusal, Request};
use crate::ingress::routes::{Asked, Matched};
use crate::ingress::tls::ClientCheck;

const ACME_CHALLENGES: &str = "/.well-known/acme-challenge/";
const FORBIDDEN_SOURCE: Refusal = Refusal::new(StatusCode::FORBIDDEN, "this route is not open to your address");
const NO_WEIGHT: Refusal =
    Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "this route has no back end with any weight");

impl Call {
    pub fn admit(worker: &Rc<Worker>, caller: &Caller, request: &Request) -> (Self, Result<(), Refusal>) {
        let mut call = Self::new(worker, &caller.client, Some(request));
        let verdict = call.judge(worker, caller, request);
        (call, verdict)
    }

    fn judge(&mut self, worker: &Worker, caller: &Caller, request: &Request) -> Result<(), Refusal> {
        let (host, path, snapshot) = (&*request.host(), &*request.path()?, worker.snapshot.borrow());
        let server_name = caller.secured.as_ref().map(|secured| &*secured.server_name);
        let route = snapshot.table.find(&Asked { port: caller.port, server_name, host, path, request })?;
        self.route = route.clone();
        let facts = caller.facts(request, host, path);
        let is_challenge = path.starts_with(ACME_CHALLENGES) && !facts.is_secure;
        if !facts.is_secure && !is_challenge && snapshot.table.redirects_plain(route, host) {
            return Err(Refusal::redirect(308, format!("https://{host}{}", request.target)));
        }
        let is_solver =
            is_challenge && matches!(&route.matched, Matched::Prefix(own) if own.starts_with(ACME_CHALLENGES));
        if let Some(check) = snapshot.table.client_check(caller.port, host).filter(|_| !is_solver) {
            self.check_client(check, caller, host)?;
        }
        if let Some(rules) = &route.rules {
            self.obey(rules, &facts)?;
        }
        if matches!(request.body(), Body::Length(size) if size > route.max_body) {
            return Err(Refusal::LARGE_BODY);
        }
        self.choice = self.sticky_choice(&snapshot.directory).or_else(|| worker.choose(route)).ok_or(NO_WEIGHT)?;
        if let Some(edits) = &route.choices[self.choice].edits {
            self.edit(edits, &facts)?;
        }
        self.hop().map(drop)
    }

    fn check_client(&mut self, check: &ClientCheck, caller: &Caller, host: &str) -> Result<(), Refusal> {
        let refuse = |status, text| Err(Refusal::new(status, text));
        let shown = match &caller.secured {
            _ if check.verifier.is_none() => return Err(Refusal::closed("the CA for its clients cannot be used")),
            None => return refuse(StatusCode::FORBIDDEN, "this host checks the certificates of clients: use HTTPS"),
            Some(secured) if !secured.passes(check, host) => {
                caller.is_spent.set(true);
                return refuse(
                    StatusCode::MISDIRECTED_REQUEST,
                    "this host checks the certificates of clients: connect anew",
                );
            }
            Some(secured) => secured.client.as_ref(),
        };
        let headers = &mut self.outbound.headers;
        headers.set("ssl-client-verify", if shown.is_some() { "SUCCESS" } else { "NONE" });
        let Some(shown) = shown else { return Ok(()) };
        if check.depth.is_some_and(|depth| shown.intermediates > depth as usize) {
            return refuse(StatusCode::FORBIDDEN, "your certificate's chain is longer than this host allows");
        }
        headers.set("ssl-client-subject-dn", &*shown.subject);
        headers.set("ssl-client-issuer-dn", &*shown.issuer);
        if check.is_passed_on {
            headers.set("ssl-client-cert", &*shown.escaped_pem);
        }
        Ok(())
    }

    fn obey(&mut self, rules: &Rules, facts: &Facts) -> Result<(), Refusal> {
        let lists = |networks: &Vec<ipnet::IpNet>| networks.iter().any(|network| network.contains(&facts.user));
        if lists(&rules.denied) || !rules.allowed.as_ref().is_none_or(lists) {
            return Err(FORBIDDEN_SOURCE);
        }
        if let Some(cors) = &rules.cors {
            cors_headers(cors, facts.request, &mut self.reply);
        }
        if let Some(limits) = &rules.limits {
            self.limit(limits, facts)?;
        }
        self.edit(&rules.edits, facts)?;
        if rules.cors.is_some() && is_preflight(facts.request) {
            return Err(Refusal::new(StatusCode::NO_CONTENT, ""));
        }
        if let Some(root) = rules.app_root.as_ref().filter(|root| facts.path == "/" && *root != "/") {
            return Err(Refusal::redirect(302, format!("{}://{}{root}", facts.scheme(), facts.request.authority)));
        }
        if let Some(redirect) = &rules.redirect {
            return Err(Refusal::redirect(redirect.code, facts.location(&redirect.to, &self.route.matched)?));
        }
        self.attempts.preference =
            rules.affinity.as_ref().map(|it| Preference::of(it, &self.route.matched, facts).into());
        Ok(())
    }

    fn limit(&mut self, limits: &Limits, facts: &Facts) -> Result<(), Refusal> {
        let text = match self.route.owner.limiter.enter(limits, facts.user, self.began) {
            Verdict::Enter(place) => {
                self.place = place;
                return Ok(());
            }
            Verdict::Wait(time) => {
                self.reply.set("Retry-After", time.as_secs_f64().ceil().to_string());
                "you are over this route's rate limit"
            }
            Verdict::Crowded => "you have as many requests in flight as this route allows",
        };
        Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, text))
    }

    fn edit(&mut self, edits: &Edits, facts: &Facts) -> Result<(), Refusal> {
        self.outbound.headers.apply(&edits.request);
        self.reply.apply(&edits.response);
        if let Some(host) = &edits.host {
            self.outbound.authority = Some(host.clone());
        }
        if let Some(path) = &edits.path {
            self.outbound.target = Some(facts.rewritten(path, &self.route.matched)?);
        }
        Ok(())
    }

    /// Whether [`Self::prepare`] has anything to do.
    pub fn needs_preparing(&self) -> bool {
        self.route.asides.is_some() || self.route.rules.as_ref().is_some_and(|rules| rules.auth.is_some())
    }

    /// What has to wait for others: authentication, and then the mirrors.
    pub async fn prepare(&mut self, caller: &Caller, request: &Request<'_>) -> Result<(), Refusal> {
        if let Some(auth) = self.route.rules.clone().as_ref().and_then(|rules| rules.auth.as_ref()) {
            self.authenticate(auth, caller, request).await?;
        }
        self.mirror(&caller.client, request)
    }
}
