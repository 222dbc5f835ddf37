//! A response's head: read from a back end, and written for a client.

use httparse::{Header, ParserConfig, Status};

use super::fields::{Fields, put};
use super::{Body, Changes, MAX_HEAD_BYTES, Refusal, Slots};

pub struct Response<'a> {
    pub code: u16,
    reason: &'a str,
    is_http10: bool,
    fields: Fields<'a>,
}

impl<'a> Response<'a> {
    /// Also gives the size of the head. `None` if there is more of it to come.
    pub fn parse(input: &'a [u8], slots: &'a mut Slots<'a>) -> Result<Option<(Self, usize)>, Refusal> {
        let (mut head, start) = (httparse::Response::new(&mut []), &input[..input.len().min(MAX_HEAD_BYTES)]);
        let size = match ParserConfig::default().parse_response_with_uninit_headers(&mut head, start, slots) {
            Ok(Status::Complete(size)) => size,
            Ok(Status::Partial) if input.len() < MAX_HEAD_BYTES => return Ok(None),
            Ok(Status::Partial) | Err(httparse::Error::TooManyHeaders) => return Err(Refusal::LARGE_ANSWER),
            Err(_) => return Err(Refusal::BAD_ANSWER),
        };
        let code = head.code.filter(|code| *code >= 100).ok_or(Refusal::BAD_ANSWER)?;
        let (reason, is_http10) = (head.reason.unwrap_or_default(), head.version == Some(0));
        let fields = Fields::scan(head.headers).map_err(|_| Refusal::BAD_ANSWER)?;
        Ok(Some((Self { code, reason, is_http10, fields }, size)))
    }

    /// Whether the real answer is still to come.
    pub fn is_interim(&self) -> bool {
        self.code < 200 && self.code != 101
    }

    pub fn body(&self, answers_head: bool) -> Body {
        match self.code {
            101 => Body::UntilClose,
            204 | 304 => Body::DONE,
            _ if answers_head => Body::DONE,
            _ => self.fields.body().unwrap_or(Body::UntilClose),
        }
    }

    pub fn keeps_alive(&self) -> bool {
        self.fields.keeps_alive(self.is_http10)
    }

    pub fn length(&self) -> Option<u64> {
        self.fields.length
    }

    pub fn end_to_end(&self) -> impl Iterator<Item = &'a Header<'a>> {
        self.fields.end_to_end()
    }

    /// `None` for one that only HTTP/1.1 can carry.
    pub fn to_http(&self) -> Option<http::Response<()>> {
        let head = http::Response::builder().status(self.code);
        let head = self.end_to_end().fold(head, |head, header| head.header(header.name, header.value));
        let head = self.length().into_iter().fold(head, |head, length| head.header("content-length", length));
        head.body(()).ok().filter(|_| self.code != 101)
    }

    /// `connection` is the value of that header, if it needs one.
    pub fn encode(&self, changes: &Changes, chunks: bool, connection: Option<&str>, out: &mut Vec<u8>) {
        for part in ["HTTP/1.1 ", itoa::Buffer::new().format(self.code), " ", self.reason, "\r\n"] {
            out.extend_from_slice(part.as_bytes());
        }
        self.end_to_end().filter(|it| changes.keeps(it.name)).for_each(|header| put(out, header.name, header.value));
        changes.added().for_each(|(name, value)| put(out, name, value));
        if self.code == 101 {
            return out.extend_from_slice(b"Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
        }
        self.fields.put_framing(chunks, out);
        if let Some(connection) = connection {
            put(out, "Connection", connection.as_bytes());
        }
        out.extend_from_slice(b"\r\n");
    }
}
