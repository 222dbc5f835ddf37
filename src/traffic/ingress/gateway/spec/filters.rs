//! A rule's or a back end's filters and timeouts, as the data path obeys them.

use std::sync::Arc;
use std::time::Duration;

use flotilla_api::json::Json;
use flotilla_api::traffic::is_host_name;
use flotilla_api::traffic::rules::{Location, PathEdit, Redirect, Rules};
use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::Value;

use super::headers::{WrittenCors, WrittenHeaders};
use super::{BackendRef, Fault, RouteKind, strictly};

#[derive(Default, PartialEq)]
pub struct Filters {
    pub rules: Arc<Rules>,
    /// Each with its share of the requests.
    pub mirrors: Vec<(BackendRef, f64)>,
    /// Zero is no limit at all.
    pub request_timeout: Option<Duration>,
    pub backend_timeout: Option<Duration>,
}

#[derive(Deserialize)]
#[serde(tag = "type", deny_unknown_fields, rename_all_fields = "camelCase")]
enum Filter {
    RequestHeaderModifier {
        request_header_modifier: WrittenHeaders,
    },
    ResponseHeaderModifier {
        response_header_modifier: WrittenHeaders,
    },
    RequestMirror {
        request_mirror: WrittenMirror,
    },
    RequestRedirect {
        request_redirect: WrittenRedirect,
    },
    #[serde(rename = "URLRewrite")]
    UrlRewrite {
        url_rewrite: WrittenRewrite,
    },
    #[serde(rename = "CORS")]
    Cors {
        cors: WrittenCors,
    },
}

const FOR_CALLS: [&str; 3] = ["RequestHeaderModifier", "ResponseHeaderModifier", "RequestMirror"];
const FOR_BACKENDS: [&str; 3] = ["RequestHeaderModifier", "ResponseHeaderModifier", "URLRewrite"];
const FOR_RULES: [&str; 3] = ["RequestRedirect", "URLRewrite", "CORS"];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct WrittenRule {
    timeouts: Timeouts,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Timeouts {
    request: Option<String>,
    backend_request: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct WrittenMirror {
    backend_ref: Value,
    percent: Option<u32>,
    fraction: Option<Fraction>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fraction {
    numerator: u32,
    denominator: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct WrittenRedirect {
    scheme: Option<String>,
    hostname: Option<String>,
    port: Option<u16>,
    path: Option<WrittenPath>,
    status_code: Option<u16>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenRewrite {
    hostname: Option<String>,
    path: Option<WrittenPath>,
}

#[derive(Deserialize)]
#[serde(tag = "type", deny_unknown_fields, rename_all_fields = "camelCase")]
enum WrittenPath {
    ReplaceFullPath { replace_full_path: String },
    ReplacePrefixMatch { replace_prefix_match: String },
}

impl Filters {
    pub(super) fn of_rule(kind: RouteKind, rule: &Value, namespace: &Arc<str>) -> Result<Option<Box<Self>>, Fault> {
        let written: WrittenRule =
            strictly(rule, &["name", "matches", "filters", "backendRefs"]).map_err(Fault::unsupported)?;
        let mut filters = Self::read(kind, rule.items(&["filters"]), namespace)?;
        filters.request_timeout = written.timeouts.request.map(duration).transpose()?;
        filters.backend_timeout = written.timeouts.backend_request.map(duration).transpose()?;
        Ok((filters != Self::default()).then(|| filters.into()))
    }

    pub(super) fn of_backend(kind: RouteKind, all: &[Value], namespace: &Arc<str>) -> Result<Option<Box<Self>>, Fault> {
        if let Some(filter) = all.iter().find(|filter| !FOR_BACKENDS.contains(&filter.text(&["type"]))) {
            return Err(Fault::unsupported(format!("the filter {} is not supported on a back end", filter["type"])));
        }
        (!all.is_empty()).then(|| Self::read(kind, all, namespace).map(Box::new)).transpose()
    }

    fn read(kind: RouteKind, all: &[Value], namespace: &Arc<str>) -> Result<Self, Fault> {
        let (mut filters, mut seen) = (Self::default(), Vec::new());
        for written in all {
            let name = written.text(&["type"]);
            if !(FOR_CALLS.contains(&name) || (kind == RouteKind::Http && FOR_RULES.contains(&name))) {
                return Err(Fault::unsupported(format!("the filter {name:?} is not supported")));
            }
            if seen.contains(&name) && name != "RequestMirror" {
                return Err(Fault::new("IncompatibleFilters", format!("the filter {name} may be there only once")));
            }
            seen.push(name);
            let filter = Filter::deserialize(written).map_err(|error| error.to_string());
            let added = filter.and_then(|filter| filters.add(filter, namespace));
            added.map_err(|why| Fault::unsupported(format!("{name}: {why}")))?;
        }
        if seen.contains(&"RequestRedirect") && seen.contains(&"URLRewrite") {
            return Err(Fault::new("IncompatibleFilters", "a RequestRedirect cannot go with a URLRewrite"));
        }
        Ok(filters)
    }

    fn add(&mut self, filter: Filter, namespace: &Arc<str>) -> Result<(), String> {
        let rules = Arc::make_mut(&mut self.rules);
        match filter {
            Filter::RequestHeaderModifier { request_header_modifier: it } => rules.edits.request = it.checked()?,
            Filter::ResponseHeaderModifier { response_header_modifier: it } => rules.edits.response = it.checked()?,
            Filter::RequestMirror { request_mirror } => self.mirrors.push(request_mirror.checked(namespace)?),
            Filter::RequestRedirect { request_redirect } => rules.redirect = Some(request_redirect.checked()?),
            Filter::UrlRewrite { url_rewrite: WrittenRewrite { hostname, path } } => {
                rules.edits.host = hostname.map(host).transpose()?;
                rules.edits.path = path.map(WrittenPath::checked).transpose()?;
            }
            Filter::Cors { cors } => rules.cors = Some(cors.checked()?),
        }
        Ok(())
    }

    pub(super) fn replaces_prefix(&self) -> bool {
        let redirected = match &self.rules.redirect {
            Some(Redirect { to: Location::Changed { path, .. }, .. }) => path.as_ref(),
            _ => None,
        };
        matches!(redirected.or(self.rules.edits.path.as_ref()), Some(PathEdit::Prefix(_)))
    }

    /// Whether it redirects to the port of the listener that a request came by.
    pub fn follows_listener(&self) -> bool {
        matches!(self.rules.redirect, Some(Redirect { to: Location::Changed { scheme: None, port: None, .. }, .. }))
    }
}

impl WrittenMirror {
    fn checked(self, namespace: &Arc<str>) -> Result<(BackendRef, f64), String> {
        let (part, whole) = match (self.percent, self.fraction) {
            (percent, None) => (percent.unwrap_or(100), 100),
            (None, Some(Fraction { numerator, denominator })) => (numerator, denominator.unwrap_or(100)),
            (Some(_), Some(_)) => return Err("it may have a percent or a fraction, but not both".into()),
        };
        if part > whole || whole == 0 {
            return Err("its share must be from none to all of the requests".into());
        }
        let backend = BackendRef::read(&self.backend_ref, namespace).map_err(|fault| fault.message.to_string())?;
        Ok((backend, f64::from(part) / f64::from(whole)))
    }
}

impl WrittenRedirect {
    fn checked(self) -> Result<Redirect, String> {
        let (code, scheme, port) = (self.status_code.unwrap_or(302), self.scheme, self.port);
        if !matches!(code, 301..=303 | 307 | 308) {
            return Err("statusCode must be 301, 302, 303, 307 or 308".into());
        }
        if !matches!(scheme.as_deref(), None | Some("http" | "https")) || port == Some(0) {
            return Err("scheme must be http or https, and port from 1 to 65535".into());
        }
        let (host, path) = (self.hostname.map(host).transpose()?, self.path.map(WrittenPath::checked).transpose()?);
        Ok(Redirect { code, to: Location::Changed { scheme, host, port, path } })
    }
}

impl WrittenPath {
    fn checked(self) -> Result<PathEdit, String> {
        let (Self::ReplaceFullPath { replace_full_path: text }
        | Self::ReplacePrefixMatch { replace_prefix_match: text }) = &self;
        let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic() && !matches!(byte, b'?' | b'#' | b'\\'));
        if !is_plain || !(text.is_empty() || text.starts_with('/')) {
            return Err(format!("the path {text:?} must start with /, and have all but plain ASCII percent-encoded"));
        }
        Ok(match self {
            Self::ReplaceFullPath { replace_full_path: text } if text.is_empty() => PathEdit::Whole("/".into()),
            Self::ReplaceFullPath { replace_full_path: text } => PathEdit::Whole(text),
            Self::ReplacePrefixMatch { replace_prefix_match: text } => PathEdit::Prefix(text),
        })
    }
}

fn host(text: String) -> Result<String, String> {
    if is_host_name(&text) { Ok(text) } else { Err(format!("{text:?} is not a host name in lower case")) }
}

fn duration(text: String) -> Result<Duration, Fault> {
    let parsed = text.parse::<SignedDuration>().ok().and_then(|it| Duration::try_from(it).ok());
    let fault = || Fault::unsupported(format!("the timeout {text:?} must be like 1m30s or 500ms, and at most 720h"));
    parsed.filter(|limit| *limit <= super::LONGEST_TIMEOUT).ok_or_else(fault)
}
