//! What a MultiClusterIngress's annotations ask for. Each one that is meant for an ingress is obeyed or reported.
//!
//! One that cannot be obeyed closes the routes, unless it is known to change neither who may enter nor where they go.

mod nginx;
mod values;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use self::nginx::Reader;
use super::rules::Rules;
use super::template::Pattern;
use super::{Policy, Via, hosts};
use crate::json::Json;

const NGINX: &str = "nginx.ingress.kubernetes.io/";
/// Besides every domain with `ingress` in it.
const CONTROLLERS: [&str; 12] = [
    "apisix.apache.org",
    "getambassador.io",
    "haproxy.org",
    "higress.io",
    "konghq.com",
    "kuma.io",
    "nginx.com",
    "nginx.org",
    "projectcontour.io",
    "traefik.containo.us",
    "traefik.io",
    "zalando.org",
];
/// How the names start of those that only tune or observe. Without CORS a browser lets fewer in.
const HARMLESS: [&str; 29] = [
    "affinity-canary-behavior",
    "affinity-mode",
    "auth-always-set-cookie",
    "auth-cache-",
    "auth-keepalive",
    "check",
    "client-body-buffer-size",
    "connection-proxy-header",
    "cors-",
    "enable-access-log",
    "enable-cors",
    "enable-opentelemetry",
    "enable-opentracing",
    "enable-rewrite-log",
    "healthcheck-",
    "http2-push-preload",
    "load-balance",
    "opentelemetry-",
    "proxy-buffer",
    "proxy-busy-buffers-size",
    "proxy-http-version",
    "proxy-max-temp-file-size",
    "proxy-next-upstream",
    "proxy-request-buffering",
    "proxy-ssl-ciphers",
    "proxy-ssl-verify-depth",
    "service-upstream",
    "session-cookie-",
    "websocket-services",
];
/// What is off unless it is `true`.
const SWITCHES: [&str; 5] =
    ["canary", "enable-modsecurity", "enable-owasp-core-rules", "from-to-www-redirect", "ssl-passthrough"];
/// How the names start of those that go with another, and that one.
const DETAILS: [(&str, &str); 7] = [
    ("auth-tls-", "auth-tls-secret"),
    ("auth-signin", "auth-url"),
    ("auth-response-headers", "auth-url"),
    ("auth-method", "auth-url"),
    ("cors-", "enable-cors"),
    ("proxy-ssl-", "backend-protocol"),
    ("session-cookie-", "affinity"),
];
const PATTERN_SIGNS: [char; 11] = ['(', '[', '{', '*', '+', '?', '|', '^', '$', '\\', ')'];

#[derive(Debug, Default, PartialEq)]
pub struct Options {
    /// Reasons and messages.
    pub warnings: Vec<(&'static str, String)>,
    pub policy: Policy,
    /// Why the routes are closed, in words for their visitors.
    pub closure: Option<String>,
    pub allows_plain: bool,
    pub forces_tls: bool,
    pub has_patterns: bool,
    pub max_body: Option<u64>,
    pub connect_timeout: Option<Duration>,
    pub timeout: Option<Duration>,
    /// One limit serves both ways, so this can only raise it.
    pub send_timeout: Option<Duration>,
    pub backend_tls: Option<Box<BackendTls>>,
    pub client_certificates: Option<Box<ClientCertificates>>,
    pub rules: Option<Arc<Rules>>,
}

#[derive(Debug, PartialEq)]
pub struct BackendTls {
    /// With the CA to trust in place of the system's, a client certificate, or both.
    pub secret: Option<String>,
    pub name: Option<String>,
    pub verifies: bool,
    pub sends_name: bool,
}

#[derive(Debug, PartialEq)]
pub struct ClientCertificates {
    /// With their CA. `None` if its name is wrong, so that nobody gets in.
    pub secret: Option<String>,
    pub is_optional: bool,
    /// The most intermediate CAs.
    pub depth: Option<u32>,
    pub is_passed_on: bool,
}

impl Options {
    pub fn of(ingress: &Value) -> Self {
        let mut options = Self::default();
        let mut reader = Reader { namespace: ingress.namespace(), unread: BTreeMap::new(), faults: Vec::new() };
        for (key, value) in ingress["metadata"]["annotations"].as_object().into_iter().flatten() {
            let text = value.as_str().unwrap_or_default();
            match (key.strip_prefix(NGINX), options.policy.read(key, text)) {
                (Some(name), _) => drop(reader.unread.insert(name, text)),
                (None, Err(why)) => options.report("InvalidAnnotation", key, text, why),
                (None, Ok(false)) if is_for_an_ingress(key) => {
                    options.report("UnsupportedAnnotation", key, text, "is not supported");
                }
                (None, Ok(_)) => {}
            }
        }
        reader.read(&mut options);
        for (name, why) in reader.faults {
            options.report("InvalidAnnotation", &format!("{NGINX}{name}"), "", why);
        }
        for (name, text) in reader.unread {
            let main = DETAILS.iter().find(|(start, _)| name.starts_with(start)).map(|(_, main)| main);
            let fault = match main.filter(|main| ingress.annotation(&format!("{NGINX}{main}")).is_none()) {
                Some(main) => format!("needs {main}"),
                None => "is not supported".into(),
            };
            options.report("UnsupportedAnnotation", &format!("{NGINX}{name}"), text, &fault);
        }
        options.check_rules(ingress);
        options
    }

    fn check_rules(&mut self, ingress: &Value) {
        if let Some(host) = hosts::routed(ingress).find(|host| !self.may_route(host)) {
            let host = hosts::shown(host);
            let why = format!(
                "via Ingress, {host} would expose whatever the members serve, so it answers 503: name each host"
            );
            self.warnings.push(("HostNotNamed", why));
        }
        if self.policy.via == Via::Ingress && self.rules.as_ref().is_some_and(|rules| rules.edits.host.is_some()) {
            let why = "could reach any host of a member's ingress, and cannot go with via Ingress";
            self.report("InvalidAnnotation", &format!("{NGINX}upstream-vhost"), "", why);
        }
        for path in ingress.items(&["spec", "rules"]).iter().flat_map(|rule| rule.items(&["http", "paths"])) {
            if let Some(Err(why)) = self.pattern(path) {
                let path = path.text(&["path"]);
                let why = format!(
                    "the path {path:?} is not a supported regular expression ({why}), so every route answers 503"
                );
                self.warnings.push(("InvalidPath", why));
                self.closure.get_or_insert_with(|| "one of its paths is not a supported regular expression".into());
            }
        }
    }

    fn report(&mut self, reason: &'static str, key: &str, text: &str, fault: &str) {
        let name = key.rsplit('/').next().unwrap_or_default();
        let is_harmless = HARMLESS.iter().any(|start| name.starts_with(start))
            || name.contains("timeout")
            || name == "proxy-ssl-protocols" && text.contains("TLSv1.2")
            || text == "false" && SWITCHES.contains(&name);
        let effect = if is_harmless { "and is ignored" } else { "so every route answers 503 until that is mended" };
        self.warnings.push((reason, format!("{key} {fault}, {effect}")));
        if !is_harmless {
            self.closure.get_or_insert_with(|| format!("its annotation {key} {fault}"));
        }
    }

    /// For an entry of `paths` that is a regular expression. A plain Prefix or Exact one means what Kubernetes says.
    pub fn pattern(&self, path: &Value) -> Option<Result<Pattern, String>> {
        let text = path.text(&["path"]);
        let is_pattern = text.contains(PATTERN_SIGNS) || !matches!(path.text(&["pathType"]), "Exact" | "Prefix");
        (self.has_patterns && is_pattern).then(|| Pattern::start(text))
    }

    /// A member's own ingress routes by the host, to any Service that it has.
    pub fn may_route(&self, host: &str) -> bool {
        self.policy.via != Via::Ingress || !(host.is_empty() || host.starts_with('*'))
    }
}

/// What a pattern starts with, up to its first special sign.
pub fn plain_start(pattern: &str) -> &str {
    pattern.trim_start_matches('^').split(PATTERN_SIGNS).next().unwrap_or_default().trim_end_matches('.')
}

/// Such as `nginx.ingress.kubernetes.io/`, `traefik.ingress.kubernetes.io/` and the older `ingress.kubernetes.io/`.
fn is_for_an_ingress(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    domain.contains("ingress")
        || CONTROLLERS.iter().any(|known| domain.ends_with(known))
        || key == "kubernetes.io/ingress.allow-http"
}
