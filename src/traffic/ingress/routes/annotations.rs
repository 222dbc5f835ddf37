//! What a MultiClusterIngress's annotations ask for. Each one that is meant for an ingress is obeyed or reported.
//!
//! One that restricts who may call, and cannot be obeyed, closes the routes: to serve them unguarded would be worse.

use std::time::Duration;

use serde_json::Value;

use super::build::Report;
use crate::backends::Policy;

const NGINX: &str = "nginx.ingress.kubernetes.io/";
/// How the names of access controls start, in ingress-nginx and in the other controllers.
const GUARDS: [&str; 9] =
    ["auth-", "basic-auth-", "jwt-", "whitelist", "allowlist", "allow-list", "denylist", "deny-list", "blacklist"];
const MAX_SECONDS: u64 = 30 * 24 * 3600;

#[derive(Default)]
pub(super) struct Options {
    pub policy: Policy,
    pub is_closed: bool,
    pub allows_plain: bool,
    pub forces_tls: bool,
    pub max_body: Option<u64>,
    pub connect_timeout: Option<Duration>,
    pub timeout: Option<Duration>,
}

impl Options {
    pub fn of(ingress: &Value, report: &mut Report) -> Self {
        let mut options = Self::default();
        for (key, value) in ingress["metadata"]["annotations"].as_object().into_iter().flatten() {
            match options.read(key, value.as_str().unwrap_or_default()) {
                Err(why) => report.warn("InvalidAnnotation", format!("{key} is ignored: it {why}")),
                Ok(false) if is_for_an_ingress(key) => {
                    let name = key.rsplit('/').next().unwrap_or_default();
                    let is_guard = GUARDS.iter().any(|guard| name.starts_with(guard));
                    let effect =
                        if is_guard { "so every route answers 503 until it is removed" } else { "and is ignored" };
                    report.warn("UnsupportedAnnotation", format!("{key} is not supported, {effect}"));
                    options.is_closed |= is_guard;
                }
                Ok(_) => {}
            }
        }
        options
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
    domain.ends_with("ingress.kubernetes.io")
        || matches!(domain, "nginx.org" | "nginx.com" | "haproxy.org" | "konghq.com")
}

fn size(text: &str) -> Option<u64> {
    let digits = text.trim_end_matches(|unit: char| unit.is_ascii_alphabetic());
    let shift = ["", "k", "m", "g"].iter().position(|unit| unit.eq_ignore_ascii_case(&text[digits.len()..]))?;
    digits.parse::<u64>().ok()?.checked_mul(1 << (10 * shift))
}
