//! The ways in which a call fails: no answer, a refusal, or a reply that cannot be read.

use std::error::Error;
use std::time::Duration;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use http::Response;
use http::header::RETRY_AFTER;
use http_body_util::{BodyExt, Limited};
use rustls::CertificateError::{
    Expired, ExpiredContext, NotValidForName, NotValidForNameContext, NotValidYet, NotValidYetContext,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tower::BoxError;

use super::Body;

const UNREACHABLE: &str = "Unreachable";
/// A refusal may quote the whole of the largest object. One that is longer is known by its code alone.
const MAX_ERROR_BYTES: usize = 4 << 20;
/// kube-apiserver asks for 32 s at most. More is a gateway's mistake, which must not stop a member for hours.
const LONGEST_RETRY_AFTER: u64 = 60;

/// Whether the server gave no answer at all.
pub fn is_unreachable(error: &ApiError) -> bool {
    error.reason == UNREACHABLE
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum CertificateFault {
    WrongName,
    Untrusted,
}

/// Why the server's certificate was refused, if it was.
pub fn certificate_fault(error: &ApiError) -> Option<CertificateFault> {
    CertificateFault::deserialize(&error.details["certificate"]).ok()
}

/// Whether the server is there, and asks for fewer requests.
pub fn is_throttled(error: &ApiError) -> bool {
    error.code == 429 || error.code == 503 && !retry_after(error).is_zero()
}

/// How long the server asked to be left alone, which may be not at all.
pub fn retry_after(error: &ApiError) -> Duration {
    Duration::from_secs(error.details["retryAfterSeconds"].as_u64().unwrap_or(0).min(LONGEST_RETRY_AFTER))
}

/// Counts a call that takes too long as unanswered.
pub async fn within<T>(limit: Duration, call: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
    tokio::time::timeout(limit, call).await.unwrap_or_else(|_| Err(unreachable(format!("no answer within {limit:?}"))))
}

pub(crate) async fn refusal(reply: Response<Body>) -> ApiError {
    let (head, body) = reply.into_parts();
    let body = Limited::new(body, MAX_ERROR_BYTES).collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let code = head.status;
    let mut error = match serde_json::from_slice::<Value>(&body) {
        Ok(status) if status["kind"] == "Status" => ApiError::from_status(code.as_u16(), &status),
        _ => {
            let text = String::from_utf8_lossy(&body[..body.len().min(512)]);
            ApiError::new(code.as_u16(), "", format!("{code}: {}", text.trim()))
        }
    };
    // Priority and fairness refuses in plain text, with the time only in this header.
    if let Some(seconds) = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse::<u32>().ok()) {
        error.details.set(&["retryAfterSeconds"], seconds);
    }
    error
}

pub(crate) fn unreachable(why: String) -> ApiError {
    ApiError::new(503, UNREACHABLE, why)
}

pub(crate) fn broken(error: impl Into<BoxError>) -> ApiError {
    let error = error.into();
    let is_cut = |error: &(dyn Error + 'static)| {
        error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::UnexpectedEof)
    };
    let (fault, why) = match chain(&*error).find_map(tls_error) {
        Some(rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {
            (CertificateFault::WrongName, "its certificate is for another name than the one it was reached by")
        }
        Some(rustls::Error::InvalidCertificate(
            Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. },
        )) => {
            (CertificateFault::Untrusted, "its certificate has expired or is not valid yet: check it, and both clocks")
        }
        Some(rustls::Error::InvalidCertificate(_)) => {
            (CertificateFault::Untrusted, "its certificate is not from the CA that was given for it")
        }
        Some(rustls::Error::InvalidMessage(_)) => return unreachable("it does not speak TLS on that port".into()),
        Some(rustls::Error::AlertReceived(alert)) => {
            return unreachable(format!("it refused the connection ({alert:?})"));
        }
        _ if chain(&*error).any(is_cut) => return unreachable("it closed the connection".into()),
        _ => return unreachable(causes(&*error)),
    };
    let mut failure = unreachable(why.into());
    failure.details.set(&["certificate"], serde_json::json!(fault));
    failure
}

/// An I/O error does not give what it wraps as its source.
fn tls_error<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a rustls::Error> {
    error.downcast_ref().or_else(|| tls_error(error.downcast_ref::<std::io::Error>()?.get_ref()?))
}

/// Gives only the position of the fault: serde's own message may quote a Secret.
pub(crate) fn garbled(path: &str, error: serde_json::Error) -> ApiError {
    let why = format!("the reply for {path} is not the expected JSON at byte {}", error.column());
    ApiError::new(502, "BadGateway", why)
}

/// The innermost cause, which is the one that names the fault: "Connection refused", "invalid peer certificate".
pub(crate) fn causes(error: &(dyn Error + 'static)) -> String {
    chain(error).last().unwrap_or(error).to_string()
}

pub(crate) fn chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}
