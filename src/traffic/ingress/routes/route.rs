//! What becomes of a request once it has matched.

use std::sync::Arc;
use std::time::Duration;

use flotilla_api::traffic::rules::{Edits, Rules};
use flotilla_api::traffic::template::Pattern;

use crate::ingress::Settings;
use crate::ingress::backends::Backend;
use crate::ingress::limiter::Limiter;
use crate::ingress::message::Refusal;
use crate::ingress::metrics::Counts;
use crate::ingress::tls::BackendTls;

/// The object that routes come from. It stays the same from table to table.
pub struct Owner {
    /// As logs and metrics show it: `NAMESPACE/NAME` for a MultiClusterIngress.
    pub name: Arc<str>,
    pub counts: Counts,
    pub limiter: Limiter,
}

#[derive(Clone)]
pub struct Route {
    pub owner: Arc<Owner>,
    /// One takes each request, by weight. With no weight at all, requests get 500.
    pub choices: Box<[Choice]>,
    pub matched: Matched,
    /// `None` is as the default, and quicker.
    pub rules: Option<Arc<Rules>>,
    pub asides: Option<Box<Asides>>,
    pub plain: Plain,
    pub max_body: u64,
    pub connect_timeout: Duration,
    /// The longest time with no progress.
    pub timeout: Duration,
    /// The longest time for a request and its whole answer, and for one attempt at them.
    pub deadline: Option<Duration>,
    pub attempt_deadline: Option<Duration>,
}

/// What becomes of a request without TLS.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Plain {
    Served,
    /// To HTTPS.
    Redirected,
    /// Only while no other object has given its host a certificate.
    ServedWithNoCertificate,
}

#[derive(Clone)]
pub struct Choice {
    pub weight: u32,
    /// An error is the answer to its share of the requests.
    pub hop: Result<Hop, Refusal>,
    /// Made after the route's own.
    pub edits: Option<Arc<Edits>>,
}

/// The way to a back end. gRPC always goes by HTTP/2, and a WebSocket by HTTP/1.1.
#[derive(Clone)]
pub struct Hop {
    pub backend: Arc<Backend>,
    pub tls: Option<Arc<BackendTls>>,
    pub protocol: Protocol,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Http1,
    Http2,
    /// HTTP/2 if the Service's port has the `appProtocol` `kubernetes.io/h2c`.
    AsServiceSays,
}

/// How the path matched, for rewrites, redirects and cookies.
#[derive(Clone)]
pub enum Matched {
    /// Decoded, with no slash at its end. An exact path is its own prefix.
    Prefix(Arc<str>),
    Pattern(Pattern),
}

/// The routes for requests that the ingress makes on the side.
#[derive(Clone, Default)]
pub struct Asides {
    /// For the rules' `auth`, unless that is on the request's own host.
    pub auth: Option<Arc<Route>>,
    pub mirrors: Vec<Mirror>,
}

#[derive(Clone)]
pub struct Mirror {
    pub route: Arc<Route>,
    /// From 0 to 1.
    pub share: f64,
}

impl Owner {
    /// For a MultiClusterIngress.
    pub(super) fn namespace(&self) -> &str {
        self.name.split('/').next().unwrap_or_default()
    }

    pub fn new(name: Arc<str>) -> Self {
        Self { name, counts: Counts::default(), limiter: Limiter::default() }
    }
}

impl Route {
    /// With the defaults, and with one choice.
    pub fn new(owner: Arc<Owner>, hop: Result<Hop, Refusal>, settings: &Settings) -> Self {
        Self {
            owner,
            choices: [Choice { weight: 1, hop, edits: None }].into(),
            matched: Matched::Prefix(Arc::default()),
            rules: None,
            asides: None,
            plain: Plain::Served,
            max_body: u64::MAX,
            connect_timeout: settings.connect_timeout,
            timeout: settings.timeout,
            deadline: None,
            attempt_deadline: None,
        }
    }

    pub fn closed(&self, why: &str) -> Self {
        let choices = [Choice { weight: 1, hop: Err(Refusal::closed(why)), edits: None }].into();
        Self { choices, rules: None, asides: None, ..self.clone() }
    }

    pub fn hop(&self, choice: usize) -> Result<&Hop, Refusal> {
        self.choices.get(choice).ok_or(Refusal::NO_ENDPOINT)?.hop.as_ref().map_err(Refusal::clone)
    }

    /// The index of the choice at `turn`, which is spread evenly over its range.
    pub fn choose(&self, turn: u64) -> Option<usize> {
        let total: u64 = self.choices.iter().map(|choice| u64::from(choice.weight)).sum();
        let mut point = ((u128::from(turn) * u128::from(total)) >> 64) as u64;
        self.choices
            .iter()
            .position(|choice| point.checked_sub(choice.weight.into()).map(|left| point = left).is_none())
    }

    /// Those of its choices.
    pub fn backends(&self) -> impl Iterator<Item = &Arc<Backend>> {
        self.choices.iter().flat_map(|choice| &choice.hop).map(|hop| &hop.backend)
    }

    /// Those that it uses on the side too.
    pub fn all_backends(&self) -> impl Iterator<Item = &Arc<Backend>> {
        let asides = self.asides.iter().flat_map(|it| it.auth.iter().chain(it.mirrors.iter().map(|it| &it.route)));
        self.backends().chain(asides.flat_map(|route| route.backends()))
    }
}
