//! A request's head: read from a client, and written for a back end.

use std::borrow::Cow;

use http::StatusCode;
use httparse::{Header, Status};
use percent_encoding::percent_decode_str;

use super::fields::{Fields, put};
use super::{Body, Client, MAX_HEAD_BYTES, Outbound, Refusal, Slots};

pub struct Request<'a> {
    pub method: &'a str,
    /// As it came, with the port if there is one.
    pub authority: &'a str,
    /// The path and the query, as they came.
    pub target: &'a str,
    pub is_http10: bool,
    pub(super) fields: Fields<'a>,
}

impl<'a> Request<'a> {
    /// Also gives the size of the head. `None` if there is more of it to come.
    pub fn parse(input: &'a [u8], slots: &'a mut Slots<'a>) -> Result<Option<(Self, usize)>, Refusal> {
        let mut head = httparse::Request::new(&mut []);
        let size = match head.parse_with_uninit_headers(&input[..input.len().min(MAX_HEAD_BYTES)], slots) {
            Ok(Status::Complete(size)) => size,
            Ok(Status::Partial) if input.len() < MAX_HEAD_BYTES => return Ok(None),
            Ok(Status::Partial) | Err(httparse::Error::TooManyHeaders) => return Err(Refusal::LARGE_HEAD),
            Err(_) => return Err(Refusal::bad("the request is not HTTP/1.1")),
        };
        // With no early exit, this compiles to vector instructions.
        let pairs = input[..size].iter().zip(&input[1..size]);
        if pairs.fold(false, |found, (before, byte)| found | ((*byte == b'\n') & (*before != b'\r'))) {
            return Err(Refusal::bad("lines must end with CRLF"));
        }
        let (method, target) = (head.method.unwrap_or_default(), head.path.unwrap_or_default());
        Ok(Some((Self::new(method, target, head.version == Some(0), head.headers)?, size)))
    }

    pub fn new(method: &'a str, target: &'a str, is_http10: bool, headers: &'a [Header<'a>]) -> Result<Self, Refusal> {
        let fields = Fields::scan(headers)?;
        if method == "CONNECT" {
            return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "this is not a forward proxy"));
        }
        if is_http10 && fields.is_chunked {
            return Err(Refusal::bad("HTTP/1.0 has no Transfer-Encoding"));
        }
        let host = fields.host.or(is_http10.then_some(&[][..])).and_then(|host| str::from_utf8(host).ok());
        let (authority, target) = match target.strip_prefix("http://").or_else(|| target.strip_prefix("https://")) {
            Some(rest) => rest.find('/').map_or((rest, "/"), |at| rest.split_at(at)),
            None => (host.ok_or(Refusal::bad("the request needs a Host header"))?, target),
        };
        if !authority
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'_' | b':' | b'[' | b']'))
        {
            return Err(Refusal::bad("the host is not a name or an address"));
        }
        if !target.starts_with('/') || target.contains('#') {
            return Err(Refusal::bad("the path must start with / and have no #"));
        }
        let request = Self { method, authority, target, is_http10, fields };
        // `a.example:x` would pass by the rules for `a.example`, which is the host that a back end makes of it.
        match request.host_and_port().0.as_bytes() {
            [b'[', .., b']'] => Ok(request),
            host if host.contains(&b':') || host.ends_with(b"..") => {
                Err(Refusal::bad("the host or its port is malformed"))
            }
            _ => Ok(request),
        }
    }

    /// In lower case, with no port and no final dot.
    pub fn host(&self) -> Cow<'a, str> {
        let host = self.host_and_port().0;
        let host = host.strip_suffix('.').unwrap_or(host);
        if host.bytes().any(|byte| byte.is_ascii_uppercase()) { host.to_ascii_lowercase().into() } else { host.into() }
    }

    pub fn host_and_port(&self) -> (&'a str, Option<&'a str>) {
        match self.authority.bytes().rposition(|byte| !byte.is_ascii_digit()).map(|at| self.authority.split_at(at)) {
            Some((host, port)) if port.starts_with(':') => (host, Some(&port[1..]).filter(|port| !port.is_empty())),
            _ => (self.authority, None),
        }
    }

    pub fn raw_path(&self) -> &'a str {
        self.target.split_once('?').map_or(self.target, |(path, _)| path)
    }

    /// Decoded and with no doubled slashes, as most servers will read it. A dot segment is refused, since it would match
    /// one route here and may mean another path there.
    pub fn path(&self) -> Result<Cow<'a, str>, Refusal> {
        let path = self.raw_path();
        let is_odd = |pair: &[u8]| matches!(pair, [b'%', _] | [b'/', b'/' | b'.'] | [b'\\', b'.']);
        if !path.as_bytes().windows(2).any(is_odd) {
            return Ok(path.into());
        }
        let decoded = percent_decode_str(path).decode_utf8_lossy();
        refuse_dots(&decoded)?;
        let mut chars: Vec<_> = decoded.chars().collect();
        chars.dedup_by(|next, last| (*last, *next) == ('/', '/'));
        Ok(String::from_iter(chars).into())
    }

    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.fields.get(name)
    }

    pub fn headers(&self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        self.fields.get_all(name)
    }

    pub fn cookie(&self, name: &str) -> Option<&'a [u8]> {
        let mut crumbs = self.headers("cookie").flat_map(|line| line.split(|byte| *byte == b';'));
        crumbs.find_map(|crumb| crumb.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="))
    }

    /// Without its `?`.
    pub fn query(&self) -> Option<&'a str> {
        self.target.split_once('?').map(|(_, query)| query)
    }

    pub fn body(&self) -> Body {
        self.fields.body().unwrap_or(Body::DONE)
    }

    pub fn keeps_alive(&self) -> bool {
        self.fields.keeps_alive(self.is_http10)
    }

    pub fn expects_continue(&self) -> bool {
        self.fields.expects_continue && !self.is_http10
    }

    pub fn is_websocket(&self) -> bool {
        self.fields.is_websocket() && self.method == "GET" && !self.is_http10 && self.body() == Body::DONE
    }

    /// Whether it may be sent twice.
    pub fn is_idempotent(&self) -> bool {
        matches!(self.method, "GET" | "HEAD" | "OPTIONS" | "PUT" | "DELETE")
    }

    /// Its head for a back end, with no word of its body.
    pub fn to_http(&self, client: &Client, outbound: &Outbound) -> Result<http::Request<()>, Refusal> {
        let (authority, target) = self.destination(outbound);
        let mut head = http::Request::builder().method(self.method).uri(format!("http://{authority}{target}"));
        self.forward(client, outbound, |name, value| head = std::mem::take(&mut head).header(name, value));
        head.body(()).map_err(|_| Refusal::bad("the URL is malformed"))
    }

    fn destination<'b>(&'b self, outbound: &'b Outbound) -> (&'b str, &'b str) {
        (outbound.authority.as_deref().unwrap_or(self.authority), outbound.target.as_deref().unwrap_or(self.target))
    }

    fn forward(&self, client: &Client, outbound: &Outbound, mut emit: impl FnMut(&str, &[u8])) {
        client.forward(self, |name, value| {
            if outbound.headers.keeps(name) {
                emit(name, value);
            }
        });
        outbound.headers.added().for_each(|(name, value)| emit(name, value));
    }

    pub fn encode(&self, client: &Client, outbound: &Outbound, out: &mut Vec<u8>) {
        let (authority, target) = self.destination(outbound);
        for part in [self.method, " ", target, " HTTP/1.1\r\n"] {
            out.extend_from_slice(part.as_bytes());
        }
        put(out, "Host", authority.as_bytes());
        self.forward(client, outbound, |name, value| put(out, name, value));
        self.fields.put_framing(self.fields.is_chunked, out);
        if self.is_websocket() {
            out.extend_from_slice(b"Connection: Upgrade\r\nUpgrade: websocket\r\n");
        }
        out.extend_from_slice(b"\r\n");
    }
}

/// For a path that is decoded.
pub fn refuse_dots(path: &str) -> Result<(), Refusal> {
    match path.split(['/', '\\']).any(|segment| matches!(segment.split(';').next(), Some("." | ".."))) {
        true => Err(Refusal::bad("the path has a . or .. segment")),
        false => Ok(()),
    }
}
