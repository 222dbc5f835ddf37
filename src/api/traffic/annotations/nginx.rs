//! ingress-nginx's annotations, by topic. Each is taken out of a list as it is read, so what is left was not obeyed.

use std::collections::BTreeMap;

use super::values::{self, Parsed, count, flag, networks, own_secret, seconds};
use super::{BackendTls, ClientCertificates, Options};
use crate::traffic::rules::{Affinity, Auth, Cookie, Cors, Dialect, Limits, Location, PathEdit, Redirect, Rules};
use crate::traffic::template::{Piece, Template};

const CORS_METHODS: &str = "GET, PUT, POST, DELETE, PATCH, OPTIONS";
const CORS_HEADERS: &str =
    "DNT,Keep-Alive,User-Agent,X-Requested-With,If-Modified-Since,Cache-Control,Content-Type,Range,Authorization";
const CORS_MAX_AGE: u64 = 1_728_000;
const BURST: u32 = 5;

pub(super) struct Reader<'a> {
    pub namespace: &'a str,
    /// By name, without the prefix.
    pub unread: BTreeMap<&'a str, &'a str>,
    pub faults: Vec<(&'static str, &'static str)>,
}

impl Reader<'_> {
    pub fn read(&mut self, options: &mut Options) {
        options.allows_plain = self.take("ssl-redirect", flag) == Some(false);
        options.forces_tls = self.take("force-ssl-redirect", flag) == Some(true);
        options.connect_timeout = self.take("proxy-connect-timeout", seconds);
        options.timeout = self.take("proxy-read-timeout", seconds);
        options.send_timeout = self.take("proxy-send-timeout", seconds);
        options.max_body = self.take("proxy-body-size", values::size).filter(|size| *size > 0);
        options.backend_tls = self.backend_tls().map(Box::new);
        options.client_certificates = self.client_certificates().map(Box::new);

        let mut rules = Rules {
            allowed: self.either(["allowlist-source-range", "whitelist-source-range"], networks),
            denied: self.take("denylist-source-range", networks).unwrap_or_default(),
            limits: self.limits(),
            cors: self.cors(),
            app_root: self.take("app-root", values::path),
            redirect: self.redirect(),
            auth: self.auth(),
            affinity: self.affinity(),
            ..Rules::default()
        };
        rules.edits.host = self.take("upstream-vhost", values::authority);
        rules.edits.path = self.take("rewrite-target", values::rewrite_target).map(PathEdit::Groups);
        let prefix = self.take("x-forwarded-prefix", values::path);
        rules.edits.request.set.extend(prefix.map(|prefix| ("X-Forwarded-Prefix".into(), prefix)));
        options.has_patterns = self.take("use-regex", flag) == Some(true) || rules.edits.path.is_some();
        options.rules = (rules != Rules::default()).then(|| rules.into());
    }

    fn take<T>(&mut self, name: &'static str, parse: impl FnOnce(&str) -> Parsed<T>) -> Option<T> {
        parse(self.unread.remove(name)?.trim()).map_err(|why| self.faults.push((name, why))).ok()
    }

    /// One that has been renamed.
    fn either<T: PartialEq>(&mut self, [new, old]: [&'static str; 2], parse: fn(&str) -> Parsed<T>) -> Option<T> {
        let (first, second) = (self.take(new, parse), self.take(old, parse));
        if first.is_some() && second.is_some() && first != second {
            self.faults.push((old, "differs from the annotation that replaces it"));
        }
        first.or(second)
    }

    /// For one that can only ask for what is done anyway.
    fn confirm(&mut self, name: &str, value: &str) {
        if self.unread.get(name) == Some(&value) {
            self.unread.remove(name);
        }
    }

    fn backend_tls(&mut self) -> Option<BackendTls> {
        // gRPC is known by its content type.
        let has_tls = |text: &str| match &*text.to_ascii_uppercase() {
            "HTTP" | "GRPC" => Ok(false),
            "HTTPS" | "GRPCS" => Ok(true),
            _ => Err("must be HTTP, HTTPS, GRPC or GRPCS"),
        };
        self.take("backend-protocol", has_tls).filter(|has_tls| *has_tls)?;
        let namespace = self.namespace;
        self.confirm("proxy-ssl-protocols", "TLSv1.2 TLSv1.3");
        Some(BackendTls {
            secret: self.take("proxy-ssl-secret", |text| own_secret(text, namespace)),
            name: self.take("proxy-ssl-name", values::host),
            verifies: self.take("proxy-ssl-verify", values::switch) != Some(false),
            sends_name: self.take("proxy-ssl-server-name", values::switch) != Some(false),
        })
    }

    fn client_certificates(&mut self) -> Option<ClientCertificates> {
        let namespace = self.namespace;
        if !self.unread.contains_key("auth-tls-secret") {
            return None;
        }
        let secret = self.take("auth-tls-secret", |text| own_secret(text, namespace));
        let is_optional = self.take("auth-tls-verify-client", |text| match text {
            "on" => Ok(Some(false)),
            "optional" => Ok(Some(true)),
            "off" => Ok(None),
            _ => Err("must be on, optional or off"),
        });
        let depth = self.take("auth-tls-verify-depth", count);
        let is_passed_on = self.take("auth-tls-pass-certificate-to-upstream", flag) == Some(true);
        Some(ClientCertificates { secret, is_optional: is_optional.unwrap_or(Some(false))?, depth, is_passed_on })
    }

    fn limits(&mut self) -> Option<Limits> {
        let limits = Limits {
            per_second: self.take("limit-rps", count).unwrap_or(0),
            per_minute: self.take("limit-rpm", count).unwrap_or(0),
            concurrent: self.take("limit-connections", count).unwrap_or(0),
            burst: self.take("limit-burst-multiplier", count).unwrap_or(BURST),
            exempt: self.either(["limit-allowlist", "limit-whitelist"], networks).unwrap_or_default(),
        };
        Some(limits).filter(|limits| limits.per_second > 0 || limits.per_minute > 0 || limits.concurrent > 0)
    }

    fn cors(&mut self) -> Option<Cors> {
        self.take("enable-cors", flag).filter(|is_on| *is_on)?;
        let faults = self.faults.len();
        let cors = Cors {
            dialect: Dialect::Nginx,
            origins: self.take("cors-allow-origin", values::origins).unwrap_or_else(|| vec!["*".into()]),
            methods: self.take("cors-allow-methods", values::token_line).unwrap_or_else(|| CORS_METHODS.into()),
            headers: self.take("cors-allow-headers", values::token_line).unwrap_or_else(|| CORS_HEADERS.into()),
            exposed: self.take("cors-expose-headers", values::token_line).unwrap_or_default(),
            credentials: self.take("cors-allow-credentials", flag) != Some(false),
            max_age: self.take("cors-max-age", count).map_or(CORS_MAX_AGE, u64::from),
        };
        // The defaults are wider than whatever was meant.
        (self.faults.len() == faults).then_some(cors)
    }

    fn redirect(&mut self) -> Option<Redirect> {
        let kinds = [
            ("temporal-redirect", "temporal-redirect-code", 302),
            ("permanent-redirect", "permanent-redirect-code", 301),
        ];
        kinds.into_iter().find_map(|(url, code, usual)| {
            let to = Location::Url(self.take(url, values::location)?);
            Some(Redirect { code: self.take(code, values::redirect_code).unwrap_or(usual), to })
        })
    }

    fn auth(&mut self) -> Option<Auth> {
        self.confirm("enable-global-auth", "false");
        let namespace = self.namespace;
        let (service, target) = self.take("auth-url", |text| values::auth_url(text, namespace))?;
        self.confirm("auth-always-set-cookie", "true");
        let parameter = self.take("auth-signin-redirect-param", values::token).unwrap_or_else(|| "rd".into());
        Some(Auth {
            service,
            target,
            method: self.take("auth-method", values::token).unwrap_or_else(|| "GET".into()),
            headers: self.take("auth-response-headers", values::tokens).unwrap_or_default(),
            sign_in: self.take("auth-signin", |text| values::location(&with_way_back(text, &parameter))),
            return_to: self.take("auth-request-redirect", Template::url).unwrap_or(Template(vec![Piece::Target])),
        })
    }

    fn affinity(&mut self) -> Option<Affinity> {
        let is_cookie = |text: &str| if text == "cookie" { Ok(()) } else { Err("must be cookie") };
        if self.take("affinity", is_cookie).is_none() {
            return self.take("upstream-hash-by", Template::parse).map(Affinity::Hash);
        }
        self.confirm("affinity-mode", "persistent");
        self.confirm("session-cookie-change-on-failure", "true");
        let lifetime = |text: &str| count(text).map(u64::from);
        let expires = self.take("session-cookie-expires", lifetime);
        Some(Affinity::Cookie(Cookie {
            name: self.take("session-cookie-name", values::token).unwrap_or_else(|| "INGRESSCOOKIE".into()),
            path: self.take("session-cookie-path", values::path),
            domain: self.take("session-cookie-domain", |text| values::host(text.trim_start_matches('.'))),
            same_site: self.take("session-cookie-samesite", values::same_site),
            max_age: self.take("session-cookie-max-age", lifetime).or(expires),
            is_secure: self.take("session-cookie-secure", flag),
        }))
    }
}

fn with_way_back(url: &str, parameter: &str) -> String {
    let way_back = format!("{parameter}=$scheme://$http_host$escaped_request_uri");
    match url.split_once('?') {
        Some((_, query)) if query.split('&').any(|pair| pair.split('=').next() == Some(parameter)) => url.into(),
        Some(_) => format!("{url}&{way_back}"),
        None => format!("{url}?{way_back}"),
    }
}
