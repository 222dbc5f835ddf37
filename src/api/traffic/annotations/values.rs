//! The values that annotations take. An error says what one must look like. What passes is safe to put in a header.

use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;

use crate::traffic::rules::{AuthService, is_token};
use crate::traffic::template::{Piece, Template};
use crate::traffic::{is_host_name, list};

const MAX_SECONDS: u64 = 30 * 24 * 3600;

pub(super) type Parsed<T> = Result<T, &'static str>;

pub(super) fn flag(text: &str) -> Parsed<bool> {
    text.to_ascii_lowercase().parse().map_err(|_| "must be true or false")
}

pub(super) fn switch(text: &str) -> Parsed<bool> {
    ["off", "on"].iter().position(|word| *word == text).map(|at| at == 1).ok_or("must be on or off")
}

pub(super) fn count(text: &str) -> Parsed<u32> {
    text.parse().map_err(|_| "must be a whole number")
}

pub(super) fn seconds(text: &str) -> Parsed<Duration> {
    let seconds = text.parse().ok().filter(|seconds| (1..=MAX_SECONDS).contains(seconds));
    seconds.map(Duration::from_secs).ok_or("must be a number of seconds, up to 30 days")
}

pub(super) fn size(text: &str) -> Parsed<u64> {
    let digits = text.trim_end_matches(|unit: char| unit.is_ascii_alphabetic());
    let shift = ["", "k", "m", "g"].iter().position(|unit| unit.eq_ignore_ascii_case(&text[digits.len()..]));
    shift.and_then(|shift| digits.parse::<u64>().ok()?.checked_mul(1 << (10 * shift))).ok_or("must be like 8m")
}

pub(super) fn networks(text: &str) -> Parsed<Vec<IpNet>> {
    let network = |item: &str| item.parse().ok().or_else(|| item.parse::<IpAddr>().ok().map(IpNet::from));
    let all: Option<Vec<_>> = list(text).map(network).collect();
    all.filter(|all| !all.is_empty()).ok_or("must be addresses or networks, like 192.0.2.0/24,198.51.100.7")
}

pub(super) fn token(text: &str) -> Parsed<String> {
    is_token(text).then(|| text.into()).ok_or("must be one word")
}

pub(super) fn tokens(text: &str) -> Parsed<Vec<String>> {
    list(text).map(token).collect::<Parsed<_>>().map_err(|_| "must be names, with commas between them")
}

pub(super) fn token_line(text: &str) -> Parsed<String> {
    tokens(text).map(|all| all.join(", "))
}

pub(super) fn host(text: &str) -> Parsed<String> {
    Some(text.to_ascii_lowercase()).filter(|host| is_host_name(host)).ok_or("must be a host name")
}

pub(super) fn authority(text: &str) -> Parsed<String> {
    host_and_port(text).map(|_| text.into()).ok_or("must be a host name, and perhaps a port")
}

fn host_and_port(text: &str) -> Option<(String, Option<u16>)> {
    match text.split_once(':') {
        Some((name, port)) => Some((host(name).ok()?, Some(port.parse().ok().filter(|port| *port != 0)?))),
        None => Some((host(text).ok()?, None)),
    }
}

pub(super) fn path(text: &str) -> Parsed<String> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic() && !b"$;\\".contains(&byte));
    let is_path = is_plain && text.starts_with('/') && !text.starts_with("//");
    is_path.then(|| text.into()).ok_or("must be a path, with no variables")
}

pub(super) fn rewrite_target(text: &str) -> Parsed<Template> {
    let template = Template::parse(text)?;
    let is_path = text.starts_with(['/', '$']) && !text.contains('#');
    let has_only_groups = template.0.iter().all(|piece| matches!(piece, Piece::Text(_) | Piece::Group(_)));
    (is_path && has_only_groups).then_some(template).ok_or("must be a path, with no variables but $1 to $9")
}

pub(super) fn location(text: &str) -> Parsed<Template> {
    let is_url = ["http://", "https://", "$scheme://", "/"].iter().any(|start| text.starts_with(start));
    if is_url { Template::url(text) } else { Err("must be a URL") }
}

pub(super) fn redirect_code(text: &str) -> Parsed<u16> {
    text.parse().ok().filter(|code| matches!(code, 301..=303 | 307 | 308)).ok_or("must be 301, 302, 303, 307 or 308")
}

pub(super) fn same_site(text: &str) -> Parsed<&'static str> {
    let known = ["None", "Lax", "Strict"].into_iter().find(|known| known.eq_ignore_ascii_case(text));
    known.ok_or("must be None, Lax or Strict")
}

pub(super) fn origins(text: &str) -> Parsed<Vec<String>> {
    let origin = |item: &str| {
        let rest = item.split_once("://").filter(|(scheme, _)| is_token(scheme)).map(|(_, rest)| rest);
        let is_origin = rest.and_then(|rest| host_and_port(rest.strip_prefix("*.").unwrap_or(rest))).is_some();
        (is_origin || item == "*").then(|| item.to_ascii_lowercase())
    };
    let all: Option<Vec<_>> = list(text).map(origin).collect();
    all.ok_or("must be *, or like https://a.example,https://*.b.example:8443")
}

/// The name. Another namespace's Secret would lend a route that team's identity.
pub(super) fn own_secret(text: &str, namespace: &str) -> Parsed<String> {
    let (owner, name) = text.split_once('/').unwrap_or((namespace, text));
    (owner == namespace && is_host_name(name)).then(|| name.into()).ok_or("must name a Secret in this namespace")
}

pub(super) fn auth_url(text: &str, own: &str) -> Parsed<(AuthService, Template)> {
    const FORM: &str = "must be like http://SERVICE.NAMESPACE.svc/PATH, https://HOST/PATH or https://$host/PATH";
    let (scheme, rest) = text.split_once("://").filter(|_| !text.contains('#')).ok_or(FORM)?;
    let (authority, target) = rest.find('/').map_or((rest, "/"), |at| rest.split_at(at));
    let target = Template::url(target)?;
    if matches!(authority, "$host" | "$http_host" | "$best_http_host") {
        return Ok((AuthService::SameHost, target));
    }
    let is_tls = ["http", "https"].iter().position(|known| *known == scheme).ok_or(FORM)? == 1;
    let (host, port) = host_and_port(authority).ok_or(FORM)?;
    let port = port.unwrap_or(if is_tls { 443 } else { 80 });
    let in_hub =
        |name: &str, namespace: &str| AuthService::Hub { namespace: namespace.into(), name: name.into(), port, is_tls };
    let service = match Vec::from_iter(host.split('.'))[..] {
        [name] => in_hub(name, own),
        [name, namespace, "svc", ..] => in_hub(name, namespace),
        [name, namespace] if !is_tls => in_hub(name, namespace),
        _ if is_tls => AuthService::Outside { host: host.clone(), port },
        _ => return Err(FORM),
    };
    Ok((service, target))
}
