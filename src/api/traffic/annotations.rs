//! What a MultiClusterIngress's annotations ask for. Each one that is meant for an ingress is obeyed or reported.
//!
//! One that cannot be obeyed closes the routes, unless it is known to change neither who may enter nor where they go.

use std::time::Duration;

use serde_json::Value;

use super::{Policy, Via, hosts};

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
const HARMLESS: [&str; 21] = [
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
    "service-upstream",
    "websocket-services",
];
/// What is off unless it is `true`.
const SWITCHES: [&str; 6] =
    ["canary", "enable-modsecurity", "enable-owasp-core-rules", "from-to-www-redirect", "ssl-passthrough", "use-regex"];
const MAX_SECONDS: u64 = 30 * 24 * 3600;

#[derive(Default)]
pub struct Options {
    /// Reasons and messages.
    pub warnings: Vec<(&'static str, String)>,
    pub policy: Policy,
    pub is_closed: bool,
    pub allows_plain: bool,
    pub forces_tls: bool,
    pub max_body: Option<u64>,
    pub connect_timeout: Option<Duration>,
    pub timeout: Option<Duration>,
}

impl Options {
    pub fn of(ingress: &Value) -> Self {
        let mut options = Self::default();
        for (key, value) in ingress["metadata"]["annotations"].as_object().into_iter().flatten() {
            let (name, text) = (key.rsplit('/').next().unwrap_or_default(), value.as_str().unwrap_or_default());
            let (reason, fault) = match options.read(key, text) {
                Err(why) => ("InvalidAnnotation", why),
                Ok(false) if is_for_an_ingress(key) => ("UnsupportedAnnotation", "is not supported"),
                Ok(_) => continue,
            };
            let is_harmless = HARMLESS.iter().any(|start| name.starts_with(start))
                || name.contains("timeout")
                || text == "false" && SWITCHES.contains(&name);
            let effect = if is_harmless { "and is ignored" } else { "so every route answers 503 until that is mended" };
            options.warnings.push((reason, format!("{key} {fault}, {effect}")));
            options.is_closed |= !is_harmless;
        }
        for host in hosts::routed(ingress).filter(|host| !options.may_route(host)).take(1).collect::<Vec<_>>() {
            let why = format!(
                "via Ingress, {} would expose whatever the members serve, so it answers 503: name each host",
                hosts::shown(host)
            );
            options.warnings.push(("HostNotNamed", why));
        }
        options
    }

    /// A member's own ingress routes by the host, to any Service that it has.
    pub fn may_route(&self, host: &str) -> bool {
        self.policy.via != Via::Ingress || !(host.is_empty() || host.starts_with('*'))
    }

    /// Whether it is a known one.
    fn read(&mut self, key: &str, text: &str) -> Result<bool, &'static str> {
        let flag = || text.parse::<bool>().map_err(|_| "must be true or false");
        let seconds = || {
            let seconds = text.parse().ok().filter(|seconds| (1..=MAX_SECONDS).contains(seconds));
            seconds.map(Duration::from_secs).ok_or("must be a number of seconds, up to 30 days")
        };
        match key.strip_prefix(NGINX) {
            Some("ssl-redirect") => self.allows_plain = !flag()?,
            Some("force-ssl-redirect") => self.forces_tls = flag()?,
            Some("proxy-connect-timeout") => self.connect_timeout = Some(seconds()?),
            Some("proxy-read-timeout" | "proxy-send-timeout") => self.timeout = self.timeout.max(Some(seconds()?)),
            Some("proxy-body-size") => {
                self.max_body = Some(size(text).ok_or("must be like 8m")?).filter(|size| *size > 0)
            }
            // gRPC is known by its content type.
            Some("backend-protocol") if matches!(&*text.to_ascii_uppercase(), "HTTP" | "GRPC") => {}
            Some("backend-protocol") => return Err("must be HTTP or GRPC"),
            _ => return self.policy.read(key, text),
        }
        Ok(true)
    }
}

/// Such as `nginx.ingress.kubernetes.io/`, `traefik.ingress.kubernetes.io/` and the older `ingress.kubernetes.io/`.
fn is_for_an_ingress(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    domain.contains("ingress")
        || CONTROLLERS.iter().any(|known| domain.ends_with(known))
        || key == "kubernetes.io/ingress.allow-http"
}

fn size(text: &str) -> Option<u64> {
    let digits = text.trim_end_matches(|unit: char| unit.is_ascii_alphabetic());
    let shift = ["", "k", "m", "g"].iter().position(|unit| unit.eq_ignore_ascii_case(&text[digits.len()..]))?;
    digits.parse::<u64>().ok()?.checked_mul(1 << (10 * shift))
}
