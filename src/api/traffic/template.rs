//! Regular expressions for paths, and texts with nginx's variables. Both are checked when they are read.

use std::sync::Arc;

use regex_lite::{Captures, Regex, RegexBuilder};

const MAX_PATTERN_BYTES: usize = 1024;
const MAX_PROGRAM_BYTES: usize = 32 * 1024;

/// It matches in linear time. regex-lite, since thousands of these must stay small.
#[derive(Clone, Debug)]
pub struct Pattern(Arc<Regex>);

#[derive(Clone, Debug, PartialEq)]
pub struct Template(pub Vec<Piece>);

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Text(String),
    Group(usize),
    Scheme,
    Host,
    /// With the port.
    Authority,
    Method,
    /// The path and the query.
    Target,
    EscapedTarget,
    Path,
    Client,
    Header(String),
    Cookie(String),
}

impl Pattern {
    /// Matches at the start of a path, in any case, as ingress-nginx's do.
    pub fn start(text: &str) -> Result<Self, String> {
        Self::new(text, format!("(?i)^(?:{text})"))
    }

    pub fn whole(text: &str) -> Result<Self, String> {
        Self::new(text, format!("^(?:{text})$"))
    }

    fn new(text: &str, anchored: String) -> Result<Self, String> {
        if text.len() > MAX_PATTERN_BYTES {
            return Err(format!("it is longer than {MAX_PATTERN_BYTES} bytes"));
        }
        let compile = |text| RegexBuilder::new(text).dot_matches_new_line(true).size_limit(MAX_PROGRAM_BYTES).build();
        // Alone too, or `a)|(b` would slip out of its anchors.
        let regex = compile(text).and_then(|_| compile(&anchored));
        regex.map(|regex| Self(regex.into())).map_err(|error| error.to_string())
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.0.is_match(text)
    }

    pub fn captures<'a>(&self, text: &'a str) -> Option<Captures<'a>> {
        self.0.captures(text)
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl Template {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        if !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("must be ASCII with no spaces: percent-encode the rest");
        }
        let mut parts = text.split('$');
        let mut pieces = Vec::from_iter(parts.next().map(|start| Piece::Text(start.into())));
        for part in parts {
            let (name, rest) = match part.strip_prefix('{') {
                Some(braced) => braced.split_once('}').ok_or("has a ${ with no }")?,
                None if part.starts_with(|first: char| first.is_ascii_digit()) => part.split_at(1),
                None => {
                    part.split_at(part.find(|it: char| !it.is_ascii_alphanumeric() && it != '_').unwrap_or(part.len()))
                }
            };
            pieces
                .extend([Piece::named(name).ok_or("has a variable that is not supported")?, Piece::Text(rest.into())]);
        }
        pieces.retain(|piece| !matches!(piece, Piece::Text(text) if text.is_empty()));
        Ok(Self(pieces))
    }

    /// One for a URL: it has no groups, and nothing of the request that is not safe in one.
    pub fn url(text: &str) -> Result<Self, &'static str> {
        let is_unfit = |piece: &Piece| matches!(piece, Piece::Group(_) | Piece::Header(_) | Piece::Cookie(_));
        Some(Self::parse(text)?).filter(|it| !it.0.iter().any(is_unfit)).ok_or("has a variable that is not supported")
    }
}

impl Piece {
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "scheme" | "pass_access_scheme" => Self::Scheme,
            "host" => Self::Host,
            "http_host" | "best_http_host" => Self::Authority,
            "request_method" => Self::Method,
            "request_uri" => Self::Target,
            "escaped_request_uri" => Self::EscapedTarget,
            "uri" => Self::Path,
            "remote_addr" | "binary_remote_addr" => Self::Client,
            _ => match name.split_once('_') {
                Some(("http", header)) => Self::Header(header.replace('_', "-")),
                Some(("cookie", cookie)) => Self::Cookie(cookie.into()),
                _ => Self::Group(name.parse().ok().filter(|group| (1..=9).contains(group))?),
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_known_or_refused() {
        let text = |text: &str| Piece::Text(text.into());
        let wanted = vec![text("/"), Piece::Group(2), text("0"), Piece::Host, text("_"), Piece::Header("x-id".into())];
        assert_eq!(Template::parse("/$20${host}_$http_x_id"), Ok(Template(wanted)));
        for bad in ["$", "$0", "$hostname", "${host", "/a b", "/a\r\nB: c"] {
            assert!(Template::parse(bad).is_err(), "{bad}");
        }
        assert!(Template::url("https://$http_x_to/").is_err());
    }

    #[test]
    fn a_pattern_stays_anchored_and_small() {
        let pattern = Pattern::start("/a|/b(.*)$").unwrap();
        assert_eq!(["/A1", "/b\n/c", "/c/b"].map(|path| pattern.is_match(path)), [true, true, false]);
        for bad in ["/a)|(b", "/(?!a)", "/(a{1000}){1000}", &"a".repeat(1025)] {
            assert!(Pattern::start(bad).is_err(), "{bad}");
        }
    }
}
