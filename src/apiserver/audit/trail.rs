//! The events of one request. The last is written when the trail is dropped, so no way out of a request skips it.

use std::net::IpAddr;
use std::sync::Arc;

use flotilla_api::json::Json;
use flotilla_api::user::User;
use http::HeaderValue;
use http::header::{HeaderName, USER_AGENT};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::log::Log;
use super::policy::{Level, Stage, Verdict};
use crate::action::Target;
use crate::listener::Peer;
use crate::pipeline::Request;
use crate::response::{self, Response};

const AUDIT_ID: HeaderName = HeaderName::from_static("audit-id");
/// The most that is logged of a header that the client chose.
const MAX_HEADER_BYTES: usize = 1024;

pub struct Trail {
    log: Arc<Log>,
    verdict: Verdict,
    event: Value,
}

impl Trail {
    pub(super) fn begin(log: Arc<Log>, verdict: Verdict, request: &Request, peer: &Peer) -> Self {
        let header = |name| {
            let text = request.header(name);
            &text[..text.floor_char_boundary(MAX_HEADER_BYTES)]
        };
        let id = Some(header(AUDIT_ID)).filter(|id| !id.is_empty());
        // As in Kubernetes, only the last address is more than the client's word.
        let claimed = ["x-forwarded-for", "x-real-ip"].map(HeaderName::from_static).map(header);
        let mut sources: Vec<IpAddr> =
            claimed.iter().flat_map(|list| list.split(',')).filter_map(|one| one.trim().parse().ok()).collect();
        sources.push(peer.address.ip().to_canonical());
        sources.dedup();
        let mut event = json!({
            "kind": "Event",
            "apiVersion": "audit.k8s.io/v1",
            "level": verdict.level,
            "auditID": id.map_or_else(|| uuid::Uuid::new_v4().to_string(), Into::into),
            "requestURI": request.head.uri.path_and_query().map(|uri| uri.as_str()),
            "verb": request.action.verb,
            "user": request.user,
            "sourceIPs": sources,
            "userAgent": header(USER_AGENT),
            "requestReceivedTimestamp": now(),
        });
        if let Target::Resource(target) = &request.action.target {
            for (field, value) in [
                ("apiGroup", &target.group),
                ("apiVersion", &target.version),
                ("resource", &target.resource),
                ("subresource", &target.subresource),
                ("namespace", &target.namespace),
                ("name", &target.name),
            ] {
                event.set(&["objectRef", field], Some(value.as_str()).filter(|value| !value.is_empty()));
            }
        }
        let mut trail = Self { log, verdict, event };
        trail.write(Stage::RequestReceived);
        trail
    }

    pub fn note_impersonation(&mut self, user: &User) {
        self.event.set(&["impersonatedUser"], json!(user));
    }

    pub fn note_authorization(&mut self, is_allowed: bool) {
        self.annotate("authorization.k8s.io/decision", if is_allowed { "allow" } else { "forbid" });
    }

    pub fn annotate(&mut self, key: &str, value: &str) {
        self.event.set(&["annotations", key], value);
    }

    /// Takes from a request's body what the level asks for, and the name of an object that it creates.
    pub async fn with_body(mut self, request: &Request) -> Self {
        let is_wanted = self.verdict.level >= Level::Request || self.lacks_a_name();
        if is_wanted && let Ok(decoded) = request.decode().await {
            self.note_object("requestObject", Level::Request, decoded.value);
        }
        self
    }

    /// The trail ends here, or for a streamed reply when its stream does.
    pub fn finish(mut self, mut response: Response) -> Response {
        if let Ok(id) = HeaderValue::from_str(self.event.text(&["auditID"])) {
            response.headers_mut().insert(AUDIT_ID, id);
        }
        let status = response.status();
        self.event.set(&["responseStatus"], json!({"metadata": {}, "code": status.as_u16()}));
        let Some(pieces) = response::pieces(&response) else {
            if self.event["verb"] == "watch" {
                self.write(Stage::ResponseStarted);
            }
            return response::holding(response, self);
        };
        let is_wanted = !status.is_success() || self.verdict.level == Level::RequestResponse || self.lacks_a_name();
        let body = is_wanted.then(|| pieces.concat());
        if let Some(body) = body.and_then(|body| serde_json::from_slice::<Value>(&body).ok()) {
            // A complaint about a body may quote it.
            let may_quote = self.verdict.is_secret && !matches!(status.as_u16(), 401 | 403 | 404 | 409);
            if !status.is_success() {
                self.event.set(&["responseStatus", "status"], body["status"].clone());
                self.event.set(&["responseStatus", "reason"], body["reason"].clone());
                self.event.set(&["responseStatus", "message"], body["message"].as_str().filter(|_| !may_quote));
            }
            self.note_object("responseObject", Level::RequestResponse, body);
        }
        response
    }

    fn lacks_a_name(&self) -> bool {
        self.event["verb"] == "create" && self.event.at(&["objectRef", "name"]).is_null()
    }

    fn note_object(&mut self, field: &str, from_level: Level, mut object: Value) {
        if self.lacks_a_name() && !object.name().is_empty() {
            self.event.set(&["objectRef", "name"], object.name());
        }
        if self.verdict.level >= from_level && self.event["objectRef"].is_object() {
            if self.verdict.omit_managed_fields {
                object.unset(&["metadata", "managedFields"]);
                object
                    .items_mut(&["items"])
                    .iter_mut()
                    .for_each(|item| drop(item.unset(&["metadata", "managedFields"])));
            }
            self.event.set(&[field], object);
        }
    }

    fn write(&mut self, stage: Stage) {
        if !self.verdict.omit_stages.contains(&stage) {
            self.event.set(&["stage"], json!(stage));
            self.event.set(&["stageTimestamp"], now());
            self.log.append(format!("{}\n", self.event).as_bytes());
        }
    }
}

impl Drop for Trail {
    fn drop(&mut self) {
        let (stage, code, message) = match std::thread::panicking() {
            true => (Stage::Panic, 500, "the handler panicked"),
            false => (Stage::ResponseComplete, 499, "the client left before the reply; a write may have taken effect"),
        };
        if self.event["responseStatus"].is_null() {
            let status = json!({"metadata": {}, "status": "Failure", "code": code, "message": message});
            self.event.set(&["responseStatus"], status);
        }
        self.write(stage);
    }
}

fn now() -> String {
    format!("{:.6}", Timestamp::now())
}
