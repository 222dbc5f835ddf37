//! Rewrites and redirects. What comes from the request is escaped for its new place, and never leads up out of a path.

use flotilla_api::traffic::rules::{Location, PathEdit};
use flotilla_api::traffic::template::{Piece, Template};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::Facts;
use crate::ingress::message::{Refusal, refuse_dots};
use crate::ingress::routes::Matched;

const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const SIGNS_IN_PATH: &str = "/!$&'()*+,;=:@";

impl Facts<'_> {
    pub fn scheme(&self) -> &'static str {
        if self.is_secure { "https" } else { "http" }
    }

    pub fn expand(&self, template: &Template) -> String {
        let (request, text) =
            (self.request, |it: Option<&[u8]>| String::from_utf8_lossy(it.unwrap_or_default()).into());
        let piece = |piece: &Piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Group(_) => String::new(),
            Piece::Scheme => self.scheme().into(),
            Piece::Host => self.host.into(),
            Piece::Authority => request.authority.into(),
            Piece::Method => request.method.into(),
            Piece::Target => request.target.into(),
            Piece::EscapedTarget => utf8_percent_encode(request.target, IN_QUERY).to_string(),
            Piece::Path => escaped(self.path),
            Piece::Client => self.user.to_string(),
            Piece::Header(name) => text(request.header(name)),
            Piece::Cookie(name) => text(request.cookie(name)),
        };
        template.0.iter().map(piece).collect()
    }

    pub fn location(&self, to: &Location, matched: &Matched) -> Result<String, Refusal> {
        let (scheme, host, port, path) = match to {
            Location::Url(template) => return Ok(self.expand(template)),
            Location::Changed { scheme, host, port, path } => (scheme.as_deref(), host.as_deref(), port, path),
        };
        let own_port = || self.request.host_and_port().1.filter(|_| scheme.is_none())?.parse().ok();
        let (scheme, host) = (scheme.unwrap_or(self.scheme()), host.unwrap_or(self.host));
        let port = port.or_else(own_port).filter(|port| !matches!((scheme, port), ("http", 80) | ("https", 443)));
        let port = port.map(|port| format!(":{port}")).unwrap_or_default();
        let target = path.as_ref().map_or(Ok(self.request.target.into()), |edit| self.rewritten(edit, matched))?;
        Ok(format!("{scheme}://{host}{port}{target}"))
    }

    /// The new path and query.
    pub fn rewritten(&self, edit: &PathEdit, matched: &Matched) -> Result<String, Refusal> {
        let new = match (edit, matched) {
            (PathEdit::Prefix(new), Matched::Prefix(old)) => {
                format!("{}{}", new.trim_end_matches('/'), after(self.request.raw_path(), old.len()))
            }
            (PathEdit::Whole(path) | PathEdit::Prefix(path), _) => path.clone(),
            (PathEdit::Groups(template), _) => self.with_groups(template, matched)?,
        };
        let (path, own_query) = new.split_once('?').map_or((&*new, None), |(path, query)| (path, Some(query)));
        if !path.bytes().chain(own_query.unwrap_or_default().bytes()).all(|byte| byte > b' ' && byte != 0x7f) {
            return Err(Refusal::closed("its new path has a space or a control character"));
        }
        refuse_dots(&percent_decode_str(path).decode_utf8_lossy())?;
        // As in nginx, a `?` at the end drops the client's query.
        let queries =
            [own_query.map(|query| query.trim_end_matches('?')), self.request.query().filter(|_| !new.ends_with('?'))];
        let query = Vec::from_iter(queries.into_iter().flatten().filter(|query| !query.is_empty())).join("&");
        let (start, mark) = (if path.starts_with('/') { "" } else { "/" }, if query.is_empty() { "" } else { "?" });
        Ok(format!("{start}{path}{mark}{query}"))
    }

    fn with_groups(&self, template: &Template, matched: &Matched) -> Result<String, Refusal> {
        if percent_decode_str(self.request.raw_path()).decode_utf8().is_err() {
            return Err(Refusal::bad("the path is not UTF-8, and so cannot be rewritten"));
        }
        let groups = match matched {
            Matched::Pattern(pattern) => pattern.captures(self.path),
            Matched::Prefix(_) => None,
        };
        let group = |number| groups.as_ref().and_then(|groups| groups.get(number)).map_or("", |found| found.as_str());
        let mut text = String::new();
        for piece in &template.0 {
            match piece {
                Piece::Group(number) if text.contains('?') => {
                    text.extend(utf8_percent_encode(group(*number), IN_QUERY))
                }
                Piece::Group(number) => text.push_str(&escaped(group(*number))),
                Piece::Text(own) => text.push_str(own),
                _ => {}
            }
        }
        Ok(text)
    }
}

pub(super) fn escaped(path: &str) -> String {
    let piece = |text: &str| match text.strip_suffix(|last| SIGNS_IN_PATH.contains(last)) {
        Some(start) => format!("{}{}", utf8_percent_encode(start, IN_QUERY), &text[start.len()..]),
        None => utf8_percent_encode(text, IN_QUERY).to_string(),
    };
    path.split_inclusive(|sign| SIGNS_IN_PATH.contains(sign)).map(piece).collect()
}

/// What follows the first `size` bytes of a path as routes see it, spelt as the client did.
fn after(raw: &str, size: usize) -> &str {
    let (bytes, mut at, mut left, mut last) = (raw.as_bytes(), 0, size, 0);
    while left > 0 && at < bytes.len() {
        let digits = bytes.get(at + 1..at + 3).filter(|it| bytes[at] == b'%' && it.iter().all(u8::is_ascii_hexdigit));
        let decoded = digits.and_then(|digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok());
        let byte = decoded.unwrap_or(bytes[at]);
        at += if decoded.is_some() { 3 } else { 1 };
        left -= usize::from((last, byte) != (b'/', b'/'));
        last = byte;
    }
    raw.get(at..).unwrap_or_default()
}
