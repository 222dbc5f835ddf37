//! The answers that the ingress gives itself. Each says its true cause, and names no Service, cluster or address.

use std::borrow::Cow;
use std::io::Write;

use http::StatusCode;

use super::Changes;
use super::fields::put;

#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub status: StatusCode,
    /// The body. For a redirect it is also the location.
    pub text: Cow<'static, str>,
}

impl Refusal {
    pub const NO_ROUTE: Self = Self::new(StatusCode::NOT_FOUND, "no route has this host and path");
    pub const SLOW_CLIENT: Self = Self::new(StatusCode::REQUEST_TIMEOUT, "the request did not arrive in time");
    pub const LARGE_BODY: Self = Self::new(StatusCode::PAYLOAD_TOO_LARGE, "the body is larger than this route allows");
    pub const LARGE_HEAD: Self =
        Self::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, "the limits are 100 headers, and 32 KiB with the URL");
    pub const BAD_ANSWER: Self = Self::new(StatusCode::BAD_GATEWAY, "the endpoint's answer is not valid HTTP");
    pub const NO_ANSWER: Self = Self::new(StatusCode::BAD_GATEWAY, "the endpoint closed the connection with no answer");
    pub const LARGE_ANSWER: Self =
        Self::new(StatusCode::BAD_GATEWAY, "the head of the endpoint's answer has over 100 headers or 32 KiB");
    pub const NO_ENDPOINT: Self = Self::new(StatusCode::SERVICE_UNAVAILABLE, "this route has no ready endpoint");
    pub const SLOW_ENDPOINT: Self = Self::new(StatusCode::GATEWAY_TIMEOUT, "the endpoint did not answer in time");

    pub const fn new(status: StatusCode, text: &'static str) -> Self {
        Self { status, text: Cow::Borrowed(text) }
    }

    pub const fn bad(text: &'static str) -> Self {
        Self::new(StatusCode::BAD_REQUEST, text)
    }

    pub fn closed(why: &str) -> Self {
        Self { status: StatusCode::SERVICE_UNAVAILABLE, text: format!("this route is closed, since {why}").into() }
    }

    pub fn redirect(code: u16, location: String) -> Self {
        Self { status: StatusCode::from_u16(code).unwrap_or(StatusCode::FOUND), text: location.into() }
    }

    pub fn headers(&self) -> impl Iterator<Item = (&'static str, String)> {
        let date = ("date", jiff::Timestamp::now().strftime("%a, %d %b %Y %H:%M:%S GMT").to_string());
        let of_body = [
            ("content-type", "text/plain; charset=utf-8".into()),
            ("x-content-type-options", "nosniff".into()),
            ("content-length", self.body().len().to_string()),
        ];
        let of_body = (self.status != StatusCode::NO_CONTENT).then_some(of_body).into_iter().flatten();
        of_body.chain([date]).chain(self.status.is_redirection().then(|| ("location", self.text.to_string())))
    }

    pub fn body(&self) -> String {
        if self.status == StatusCode::NO_CONTENT { String::new() } else { format!("{}\n", self.text) }
    }

    pub fn encode(&self, changes: &Changes, has_body: bool, keeps_alive: bool, out: &mut Vec<u8>) {
        write!(out, "HTTP/1.1 {}\r\n", self.status).ok();
        self.headers().for_each(|(name, value)| put(out, name, value.as_bytes()));
        changes.added().for_each(|(name, value)| put(out, name, value));
        put(out, "connection", if keeps_alive { b"keep-alive" } else { b"close" });
        out.extend_from_slice(b"\r\n");
        if has_body {
            out.extend_from_slice(self.body().as_bytes());
        }
    }
}
