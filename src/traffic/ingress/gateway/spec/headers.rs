//! The filters whose text goes into headers. None of it can end a header or change how a message is framed.

use flotilla_api::traffic::rules::{Cors, Dialect, Headers, is_header_text, is_token};
use serde::Deserialize;

use crate::ingress::message::is_editable;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WrittenHeaders {
    set: Vec<Header>,
    add: Vec<Header>,
    remove: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    name: String,
    value: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct WrittenCors {
    allow_origins: Vec<String>,
    allow_methods: Vec<String>,
    allow_headers: Vec<String>,
    expose_headers: Vec<String>,
    allow_credentials: bool,
    max_age: Option<u64>,
}

impl WrittenHeaders {
    pub fn checked(self) -> Result<Headers, String> {
        let written = || self.set.iter().chain(&self.add);
        for name in written().map(|header| &header.name).chain(&self.remove) {
            if !is_token(name) {
                return Err(format!("{name:?} is not the name of a header"));
            }
            if !is_editable(name) {
                return Err(format!("the header {name} is the ingress's own to write; a URLRewrite changes Host"));
            }
        }
        // The value may be a secret, so it is not quoted.
        if let Some(header) = written().find(|header| !is_header_text(&header.value)) {
            return Err(format!("the value of {} has a control character", header.name));
        }
        Ok(Headers { set: pairs(self.set), add: pairs(self.add), remove: self.remove })
    }
}

/// Of those with one name, only the first counts.
fn pairs(headers: Vec<Header>) -> Vec<(String, String)> {
    let mut pairs: Vec<(String, String)> = Vec::new();
    for Header { name, value } in headers {
        if !pairs.iter().any(|(known, _)| known.eq_ignore_ascii_case(&name)) {
            pairs.push((name, value));
        }
    }
    pairs
}

impl WrittenCors {
    pub fn checked(self) -> Result<Cors, String> {
        let mut names = self.allow_methods.iter().chain(&self.allow_headers).chain(&self.expose_headers);
        if let Some(name) = names.find(|name| !is_token(name)) {
            return Err(format!("{name:?} is not the name of a method or a header"));
        }
        let is_origin = |origin: &str| {
            let host = origin.strip_prefix("https://").or_else(|| origin.strip_prefix("http://"));
            let host = host.map(|host| host.strip_prefix('*').unwrap_or(host));
            host.is_some_and(|host| host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-:".contains(&byte)))
        };
        if let Some(origin) = self.allow_origins.iter().find(|origin| *origin != "*" && !is_origin(origin)) {
            return Err(format!("the origin {origin:?} must be * or like https://*.example.com:8443"));
        }
        // A browser leaves out a scheme's usual port.
        let as_sent = |origin: &String| {
            let usual = if origin.starts_with("https:") { ":443" } else { ":80" };
            origin.strip_suffix(usual).unwrap_or(origin).to_ascii_lowercase()
        };
        Ok(Cors {
            dialect: Dialect::Gateway,
            origins: self.allow_origins.iter().map(as_sent).collect(),
            methods: self.allow_methods.join(", "),
            headers: self.allow_headers.join(", "),
            exposed: self.expose_headers.join(", "),
            credentials: self.allow_credentials,
            max_age: self.max_age.unwrap_or(5),
        })
    }
}
