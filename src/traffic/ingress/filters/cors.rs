//! Cross-origin resource sharing.

use flotilla_api::traffic::rules::{Cors, Dialect};

use crate::ingress::message::{Changes, Request};

const ASKED_METHOD: &str = "access-control-request-method";
const ORIGIN: &str = "Access-Control-Allow-Origin";

pub fn is_preflight(request: &Request) -> bool {
    request.method == "OPTIONS" && request.header("origin").is_some() && request.header(ASKED_METHOD).is_some()
}

pub fn cors_headers(cors: &Cors, request: &Request, reply: &mut Changes) {
    let is_for_all = cors.origins.iter().any(|origin| origin == "*");
    let echoes = cors.credentials && cors.dialect == Dialect::Gateway;
    let origin = if is_for_all && !echoes {
        &b"*"[..]
    } else {
        reply.add("Vary", "Origin");
        let is_allowed = |origin: &&[u8]| is_for_all || cors.origins.iter().any(|it| fits(it, origin, cors.dialect));
        match request.header("origin").filter(is_allowed) {
            Some(origin) => origin,
            None => return reply.remove(ORIGIN),
        }
    };
    reply.set(ORIGIN, origin);
    match cors.credentials {
        true => reply.set("Access-Control-Allow-Credentials", "true"),
        false => reply.remove("Access-Control-Allow-Credentials"),
    }
    for (name, value, asked) in [
        ("Access-Control-Allow-Methods", &cors.methods, Some(ASKED_METHOD)),
        ("Access-Control-Allow-Headers", &cors.headers, Some("access-control-request-headers")),
        ("Access-Control-Expose-Headers", &cors.exposed, None),
    ] {
        // With credentials, a browser takes `*` for a name.
        let value =
            if echoes && value == "*" { asked.and_then(|it| request.header(it)) } else { Some(value.as_bytes()) };
        value.into_iter().filter(|value| !value.is_empty()).for_each(|value| reply.set(name, value));
    }
    if is_preflight(request) {
        reply.set("Access-Control-Max-Age", cors.max_age.to_string());
    }
}

fn fits(allowed: &str, origin: &[u8], dialect: Dialect) -> bool {
    let (allowed, origin) = (allowed.to_ascii_lowercase(), String::from_utf8_lossy(origin).to_ascii_lowercase());
    let (allowed, origin) = (without_usual_port(&allowed), without_usual_port(&origin));
    let Some((start, end)) = allowed.split_once('*') else { return allowed == origin };
    let is_fit = |it: char| it.is_ascii_alphanumeric() || it == '-' || it == '.' && dialect == Dialect::Gateway;
    let middle = origin.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
    middle.is_some_and(|middle| !middle.is_empty() && middle.chars().all(is_fit))
}

fn without_usual_port(origin: &str) -> &str {
    origin.strip_suffix(if origin.starts_with("https:") { ":443" } else { ":80" }).unwrap_or(origin)
}
