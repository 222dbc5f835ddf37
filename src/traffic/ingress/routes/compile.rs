//! From one MultiClusterIngress to its routes, as if there were no other. What cannot be obeyed closes them.

use std::sync::Arc;

use flotilla_api::traffic::rules::{Affinity, AuthService, PathEdit};
use flotilla_api::traffic::template::Piece;
use rustls::sign::CertifiedKey;

use super::spec::ServicePort;
use super::{Asides, Hop, Matched, Owner, Path, Plain, Protocol, Route, Spec, Stock};
use crate::backends::{Policy, Port, Target, Via, shared_policy};
use crate::compact::shared;
use crate::ingress::backends::Destination;
use crate::ingress::message::Refusal;
use crate::ingress::secrets::{Key, Material};
use crate::ingress::tls::{BackendTls, ClientCheck, Terms, Trust};

pub struct Compiled {
    pub spec: Arc<Spec>,
    /// Of its Secrets, when it was compiled.
    pub secrets_version: u64,
    /// Reasons and messages, besides those of its options.
    pub warnings: Vec<(&'static str, String)>,
    /// One for each of the spec's.
    pub(super) rules: Box<[CompiledRule]>,
    /// Its default back end, for hosts that it does not name.
    pub(super) catch_all: Option<Arc<Route>>,
    /// One for each entry of the spec's `tls`.
    pub(super) certificates: Box<[Option<Arc<CertifiedKey>>]>,
    pub(super) client_check: Option<Arc<ClientCheck>>,
}

pub(super) struct CompiledRule {
    pub paths: Box<[Path]>,
    pub default: Option<Arc<Route>>,
}

struct Compiler<'a> {
    spec: &'a Spec,
    stock: &'a mut Stock,
    owner: Arc<Owner>,
    warnings: Vec<(&'static str, String)>,
}

impl Compiled {
    pub fn new(spec: Arc<Spec>, stock: &mut Stock) -> Self {
        let owner = stock.owner(&format!("{}/{}", spec.namespace(), spec.name));
        let secrets_version = stock.secrets.version(&spec.secrets);
        let mut compiler = Compiler { spec: &spec, stock, owner, warnings: Vec::new() };
        let rules = spec.rules.iter().map(|rule| {
            let paths = rule.paths.iter().map(|path| {
                let route = compiler.route(&rule.host, (&path.text, path.matched()), &path.to);
                Path { text: path.text.clone(), kind: path.kind, route }
            });
            CompiledRule { paths: paths.collect(), default: compiler.default_route(&rule.host) }
        });
        let rules = rules.collect();
        let catch_all = compiler.default_route("");
        let certificates = spec.tls.iter().map(|tls| compiler.certificate(&tls.secret)).collect();
        let client_check = compiler.client_check().map(Arc::new);
        let warnings = compiler.warnings;
        Self { spec, secrets_version, warnings, rules, catch_all, certificates, client_check }
    }

    /// Where it names a new Secret that the ingress may not read yet, a host keeps the certificate that it had.
    pub fn after(mut self, earlier: Option<&Self>, stock: &Stock) -> Self {
        for (tls, certificate) in self.spec.tls.iter().zip(&mut self.certificates) {
            if stock.secrets.get(&Key::secret(self.spec.namespace(), &tls.secret)).is_forbidden {
                let mut had = earlier.iter().flat_map(|it| it.spec.tls.iter().zip(&it.certificates));
                let same = had.find(|(old, _)| old.hosts.iter().any(|host| tls.hosts.contains(host)));
                *certificate = same.and_then(|(_, certificate)| certificate.clone());
            }
        }
        self
    }

    pub fn routes(&self) -> impl Iterator<Item = &Arc<Route>> {
        let of_rules =
            self.rules.iter().flat_map(|rule| rule.paths.iter().map(|path| &path.route).chain(&rule.default));
        of_rules.chain(&self.catch_all)
    }
}

impl Compiler<'_> {
    fn default_route(&mut self, host: &str) -> Option<Arc<Route>> {
        Some(self.route(host, ("", Matched::Prefix(Arc::default())), self.spec.default.as_ref()?))
    }

    fn route(&mut self, host: &str, (path, matched): (&str, Matched), to: &ServicePort) -> Arc<Route> {
        let (options, hop) = (&self.spec.options, self.hop(host, to));
        let mut rules = options.rules.clone().filter(|_| options.closure.is_none());
        if let Some(rules) = rules.as_mut().filter(|rules| is_no_rewrite(rules.edits.path.as_ref(), path)) {
            Arc::make_mut(rules).edits.path = None;
        }
        let auth = rules.as_ref().and_then(|rules| self.auth(&rules.auth.as_ref()?.service));
        Arc::new(Route {
            matched,
            rules,
            asides: auth.map(|auth| Asides { auth: Some(auth.into()), mirrors: Vec::new() }.into()),
            plain: match options.allows_plain {
                _ if options.forces_tls => Plain::Redirected,
                true => Plain::Served,
                false if self.spec.has_tls(host) => Plain::Redirected,
                false => Plain::ServedWithNoCertificate,
            },
            max_body: options.max_body.unwrap_or(u64::MAX),
            ..self.plain_route(hop)
        })
    }

    fn plain_route(&self, hop: Result<Hop, Refusal>) -> Route {
        let (options, route) = (&self.spec.options, Route::new(self.owner.clone(), hop, &self.stock.settings));
        let connect_timeout = options.connect_timeout.unwrap_or(route.connect_timeout);
        let timeout = options.timeout.unwrap_or(route.timeout).max(options.send_timeout.unwrap_or_default());
        Route { connect_timeout, timeout, ..route }
    }

    fn hop(&mut self, host: &str, to: &ServicePort) -> Result<Hop, Refusal> {
        let (spec, options) = (self.spec, &self.spec.options);
        if let Some(why) = &options.closure {
            return Err(Refusal::closed(why));
        }
        if !options.may_route(host) {
            return Err(Refusal::closed("it goes through a member's ingress, and must name its host in full"));
        }
        let port = to.port.clone().ok_or_else(|| Refusal::closed("it names no Service"))?;
        let (policy, service) = (shared_policy(options.policy.clone()), to.service.clone());
        let host = (policy.via == Via::Ingress).then(|| host.into());
        let target = Target { namespace: shared(spec.namespace()), service, port, policy, host };
        let tls = self.backend_tls(&target).map_err(|why| {
            self.warn("CertificateUnusable", why);
            Refusal::closed("the Secret for TLS to its back end cannot be used")
        })?;
        let is_sticky = options.rules.as_ref().is_some_and(|rules| matches!(rules.affinity, Some(Affinity::Cookie(_))));
        let salt = is_sticky.then(|| spec.uid.clone());
        let backend = self.stock.backends.get(Destination::Service { target, blocked: spec.blocked.clone(), salt });
        Ok(Hop { backend, tls, protocol: Protocol::Http1 })
    }

    fn backend_tls(&mut self, target: &Target) -> Result<Option<Arc<BackendTls>>, String> {
        let Some(asked) = &self.spec.options.backend_tls else { return Ok(None) };
        let name =
            asked.name.clone().or(target.host.as_deref().map(Into::into)).unwrap_or_else(|| service_name(target));
        let mut terms = Terms { sends_name: asked.sends_name, ..verified(name) };
        if let Some(secret) = &asked.secret {
            match self.material(secret) {
                Material { identity: None, authorities: None, fault, .. } => {
                    let why = fault.as_deref().unwrap_or("it has neither ca.crt nor tls.crt");
                    return Err(format!("Secret {secret}: {why}"));
                }
                Material { identity, authorities, .. } => {
                    terms.trust = authorities.clone().map_or(Trust::System, Trust::Only);
                    terms.identity = identity.clone();
                }
            }
        }
        if !asked.verifies {
            terms.trust = Trust::Anyone;
        }
        self.stock.connectors.get(terms).map(Some)
    }

    fn auth(&mut self, service: &AuthService) -> Option<Route> {
        let (destination, name) = match service.clone() {
            AuthService::SameHost => return None,
            AuthService::Outside { host, port } => (Destination::Outside { host: host.clone(), port }, Some(host)),
            AuthService::Hub { namespace, name, port, is_tls } => {
                // The way into the members is the same, but a member's own ingress would not know this Service.
                let via = Some(self.spec.options.policy.via).filter(|via| *via != Via::Ingress).unwrap_or_default();
                let policy = shared_policy(Policy { via, ..Policy::default() });
                let target = Target {
                    namespace: shared(&namespace),
                    service: name.into(),
                    port: Port::Number(port),
                    policy,
                    host: None,
                };
                let name = is_tls.then(|| service_name(&target));
                (Destination::Auth { target, asker: self.spec.namespace().into() }, name)
            }
        };
        let tls = name.map(|name| self.stock.connectors.get(verified(name))).transpose();
        let backend = self.stock.backends.get(destination);
        let hop = tls.map(|tls| Hop { backend, tls, protocol: Protocol::Http1 }).map_err(|why| Refusal::closed(&why));
        Some(self.plain_route(hop))
    }

    fn certificate(&mut self, secret: &str) -> Option<Arc<CertifiedKey>> {
        let material = (!secret.is_empty()).then(|| self.material(secret))?;
        let identity = material.identity.clone();
        if identity.is_none() && material.fault.is_none() {
            self.warn("CertificateUnusable", format!("Secret {secret}: it has no tls.crt"));
        }
        identity
    }

    fn client_check(&mut self) -> Option<ClientCheck> {
        let asked = self.spec.options.client_certificates.as_ref()?;
        let Some(secret) = &asked.secret else { return Some(ClientCheck::CLOSED) };
        let Material { authorities, fault, .. } = self.material(secret);
        let missing = || fault.clone().unwrap_or_else(|| "it has no ca.crt".into());
        let check = authorities.as_ref().ok_or_else(missing).and_then(|it| ClientCheck::new(it, asked.is_optional));
        let check = check.map_err(|why| self.warn("CertificateUnusable", format!("Secret {secret}: {why}")));
        Some(ClientCheck {
            depth: asked.depth,
            is_passed_on: asked.is_passed_on,
            ..check.unwrap_or(ClientCheck::CLOSED)
        })
    }

    fn material(&mut self, secret: &str) -> &Material {
        let key = Key::secret(self.spec.namespace(), secret);
        if let Some(fault) = &self.stock.secrets.get(&key).fault {
            self.warn("CertificateUnusable", format!("{key}: {fault}"));
        }
        self.stock.secrets.get(&key)
    }

    fn warn(&mut self, reason: &'static str, message: String) {
        let warning = (reason, message);
        self.warnings.extend((!self.warnings.contains(&warning)).then_some(warning));
    }
}

/// As in ingress-nginx, a target that is the rule's own path leaves requests as they are.
fn is_no_rewrite(edit: Option<&PathEdit>, path: &str) -> bool {
    let Some(PathEdit::Groups(template)) = edit else { return false };
    matches!(&template.0[..], [Piece::Text(target)] if target.trim_end_matches('/') == path.trim_end_matches('/'))
}

fn service_name(target: &Target) -> String {
    format!("{}.{}.svc", target.service, target.namespace)
}

fn verified(name: String) -> Terms {
    Terms { trust: Trust::System, name, sends_name: true, alternatives: Vec::new(), identity: None }
}
