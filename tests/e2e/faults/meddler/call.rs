//! A request and a reply, whole and in memory, as hooks see them.

use bytes::Bytes;
use http::{HeaderMap, Method};
use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub struct Call {
    pub method: Method,
    pub path: String,
    pub query: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

#[derive(Clone, Debug)]
pub struct Answer {
    pub code: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Call {
    pub fn is_write(&self) -> bool {
        !self.method.is_safe()
    }

    pub fn is_watch(&self) -> bool {
        self.parameter("watch").is_some_and(|value| value == "true" || value == "1")
    }

    /// `None` if it is absent or empty.
    pub fn parameter(&self, name: &str) -> Option<String> {
        let mut all = form_urlencoded::parse(self.query.as_bytes());
        all.find(|(key, value)| key == name && !value.is_empty()).map(|(_, value)| value.into_owned())
    }

    /// `Null` unless the body is JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    pub fn set_json(&mut self, body: &Value) {
        self.body = body.to_string().into();
    }
}

impl Answer {
    pub fn new(code: u16, body: &Value) -> Self {
        Self { code, headers: HeaderMap::new(), body: body.to_string().into() }.with("content-type", "application/json")
    }

    /// A failure, as Kubernetes words one.
    pub fn status(code: u16, reason: &str) -> Self {
        Self::new(code, &status(code, reason))
    }

    pub fn with(mut self, header: &'static str, value: &str) -> Self {
        self.headers.insert(header, value.try_into().unwrap());
        self
    }

    pub fn set_json(&mut self, body: &Value) {
        self.body = body.to_string().into();
    }
}

pub(super) fn status(code: u16, reason: &str) -> Value {
    let message = format!("the meddler says {reason}");
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message})
}
