//! Which headers belong to one connection, and what those say about the message and the connection.

use httparse::Header;

use super::{Body, Refusal};

const MAX_CONNECTION_OPTIONS: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Host,
    Length,
    Encoding,
    Connection,
    Upgrade,
    Expect,
    /// Ends here, and says nothing that matters.
    Hop,
    Other,
}

/// What one pass over the headers finds.
#[derive(Default)]
pub(super) struct Fields<'a> {
    pub host: Option<&'a [u8]>,
    pub length: Option<u64>,
    pub is_chunked: bool,
    pub says_close: bool,
    pub says_keep_alive: bool,
    pub expects_continue: bool,
    says_upgrade: bool,
    names_websocket: bool,
    /// The other headers that `Connection` names.
    options: Vec<&'a [u8]>,
    all: &'a [Header<'a>],
}

impl<'a> Fields<'a> {
    pub fn scan(headers: &'a [Header<'a>]) -> Result<Self, Refusal> {
        let mut fields = Self { all: headers, ..Self::default() };
        for &Header { name, value } in headers {
            match Kind::of(name) {
                Kind::Host if fields.host.is_some() => return Err(Refusal::bad("there are two Host headers")),
                Kind::Host => fields.host = Some(value),
                Kind::Length | Kind::Encoding if fields.length.is_some() || fields.is_chunked => {
                    return Err(Refusal::bad("give one Content-Length or one Transfer-Encoding"));
                }
                Kind::Length => fields.length = Some(number(value, 10).ok_or(Refusal::bad("bad Content-Length"))?),
                Kind::Encoding if value.eq_ignore_ascii_case(b"chunked") => fields.is_chunked = true,
                Kind::Encoding => return Err(Refusal::bad("the only Transfer-Encoding is chunked")),
                Kind::Connection => fields.read_options(value)?,
                Kind::Upgrade => fields.names_websocket = value.eq_ignore_ascii_case(b"websocket"),
                Kind::Expect => fields.expects_continue = value.eq_ignore_ascii_case(b"100-continue"),
                Kind::Hop | Kind::Other => {}
            }
        }
        Ok(fields)
    }

    fn read_options(&mut self, value: &'a [u8]) -> Result<(), Refusal> {
        for option in value.split(|byte| *byte == b',').map(<[u8]>::trim_ascii) {
            match option {
                _ if option.eq_ignore_ascii_case(b"keep-alive") => self.says_keep_alive = true,
                _ if option.eq_ignore_ascii_case(b"close") => self.says_close = true,
                _ if option.eq_ignore_ascii_case(b"upgrade") => self.says_upgrade = true,
                _ if self.options.len() < MAX_CONNECTION_OPTIONS => self.options.push(option),
                _ => return Err(Refusal::bad("Connection has too many options")),
            }
        }
        Ok(())
    }

    /// No other protocol is let through: after an upgrade to h2c, a client could ask for paths that have no route.
    pub fn is_websocket(&self) -> bool {
        self.says_upgrade && self.names_websocket
    }

    pub fn keeps_alive(&self, is_http10: bool) -> bool {
        !self.says_close && (!is_http10 || self.says_keep_alive)
    }

    pub fn body(&self) -> Option<Body> {
        if self.is_chunked { Some(Body::ChunkSize) } else { self.length.map(Body::Length) }
    }

    pub fn get(&self, name: &str) -> Option<&'a [u8]> {
        self.get_all(name).next()
    }

    pub fn get_all(&self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        self.all.iter().filter(move |header| header.name.eq_ignore_ascii_case(name)).map(|header| header.value)
    }

    /// The headers that are meant for the other end.
    pub fn end_to_end(&self) -> impl Iterator<Item = &'a Header<'a>> {
        let is_option = |name: &str| self.options.iter().any(|option| option.eq_ignore_ascii_case(name.as_bytes()));
        self.all.iter().filter(move |header| Kind::of(header.name) == Kind::Other && !is_option(header.name))
    }

    pub fn put_framing(&self, chunks: bool, out: &mut Vec<u8>) {
        if chunks {
            out.extend_from_slice(b"Transfer-Encoding: chunked\r\n");
        } else if let Some(length) = self.length {
            put(out, "Content-Length", itoa::Buffer::new().format(length).as_bytes());
        }
    }
}

impl Kind {
    pub fn of(name: &str) -> Self {
        let is = |known: &str| name.eq_ignore_ascii_case(known);
        match name.len() {
            4 if is("host") => Self::Host,
            6 if is("expect") => Self::Expect,
            7 if is("upgrade") => Self::Upgrade,
            10 if is("connection") => Self::Connection,
            14 if is("content-length") => Self::Length,
            17 if is("transfer-encoding") => Self::Encoding,
            2 if is("te") => Self::Hop,
            // CGI turns it into HTTP_PROXY.
            5 if is("proxy") => Self::Hop,
            7 if is("trailer") => Self::Hop,
            10 if is("keep-alive") => Self::Hop,
            14 if is("http2-settings") => Self::Hop,
            16 if is("proxy-connection") => Self::Hop,
            _ => Self::Other,
        }
    }
}

pub fn put(out: &mut Vec<u8>, name: &str, value: &[u8]) {
    out.reserve(name.len() + value.len() + 4);
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(b": ");
    out.extend_from_slice(value);
    out.extend_from_slice(b"\r\n");
}

/// Digits and nothing else: no sign, no space. It fits the signed 64 bits that most servers keep it in.
pub(super) fn number(digits: &[u8], radix: u32) -> Option<u64> {
    let add =
        |sum: i64, digit: &u8| sum.checked_mul(radix.into())?.checked_add(char::from(*digit).to_digit(radix)?.into());
    digits.iter().try_fold(0, add).filter(|_| !digits.is_empty()).map(i64::unsigned_abs)
}
