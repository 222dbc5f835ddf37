//! Which endpoint a request would rather have, and the cookie that says so next time.

use flotilla_api::traffic::rules::{Affinity, Cookie};

use super::Facts;
use crate::ingress::backends::fingerprint;
use crate::ingress::message::Changes;
use crate::ingress::routes::Matched;

const SET_COOKIE: &str = "Set-Cookie";

pub enum Preference {
    Cookie {
        /// The token that the client has sent.
        shown: Option<u64>,
        /// What comes before and after a token in `Set-Cookie`.
        around: (String, String),
    },
    Hash(u64),
}

impl Preference {
    pub fn of(affinity: &Affinity, matched: &Matched, facts: &Facts) -> Self {
        match affinity {
            Affinity::Hash(key) => Self::Hash(fingerprint(facts.expand(key).as_bytes())),
            Affinity::Cookie(cookie) => {
                let shown = facts.request.cookie(&cookie.name).and_then(|it| str::from_utf8(it).ok());
                let around = (format!("{}=", cookie.name), attributes(cookie, matched, facts.is_secure));
                Self::Cookie { shown: shown.and_then(|text| u64::from_str_radix(text, 16).ok()), around }
            }
        }
    }

    /// For each attempt: the last is the one that the client should come back to.
    pub fn remember(&self, token: Option<u64>, reply: &mut Changes) {
        let Self::Cookie { shown, around: (before, after) } = self else { return };
        reply.retract(SET_COOKIE, before.as_bytes());
        if let Some(token) = token.filter(|token| Some(token) != shown.as_ref()) {
            reply.add(SET_COOKIE, format!("{before}{token:016x}{after}"));
        }
    }
}

fn attributes(cookie: &Cookie, matched: &Matched, is_secure: bool) -> String {
    let path = match (&cookie.path, matched) {
        (Some(path), _) => path.clone(),
        (None, Matched::Prefix(prefix)) if !prefix.is_empty() && !prefix.contains(';') => super::url::escaped(prefix),
        (None, _) => "/".into(),
    };
    let mut text = format!("; Path={path}; HttpOnly");
    let max_age = cookie.max_age.map(|seconds| seconds.to_string());
    for (name, value) in
        [("Domain", cookie.domain.as_deref()), ("Max-Age", max_age.as_deref()), ("SameSite", cookie.same_site)]
    {
        text.extend(value.map(|value| format!("; {name}={value}")));
    }
    if cookie.is_secure.unwrap_or(is_secure) {
        text.push_str("; Secure");
    }
    text
}
