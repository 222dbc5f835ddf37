//! Request bodies. One takes no more memory than the limit, whatever its sender claims or sends.

use std::time::Duration;

use bytes::Bytes;
use flotilla_api::codec::{self, Decoded};
use flotilla_api::error::ApiError;
use flotilla_queue::Aside;
use http::header::CONTENT_TYPE;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};

use super::pipeline::Request;

const LIMIT: usize = 3 << 20;
/// The limit on writes in flight is enough to bound the bodies up to this size.
const SMALL: usize = 64 << 10;
const DISCARD_FOR: Duration = Duration::from_secs(5);

static DECODING: Aside = Aside::new("decoding the body", 4, None);

/// `admit` is asked for room before a large body is held.
pub(super) async fn read(
    incoming: &mut Incoming,
    mut admit: impl FnMut(usize) -> Result<(), ApiError>,
) -> Result<Bytes, ApiError> {
    let too_large = || ApiError::too_large(format!("Request entity too large: limit is {LIMIT} bytes"));
    let declared =
        usize::try_from(incoming.size_hint().lower()).ok().filter(|size| *size <= LIMIT).ok_or_else(too_large)?;
    if declared > SMALL {
        admit(declared)?;
    }
    // Copied into one buffer as it comes: a list of tiny frames would cost many times their size.
    let mut body = Vec::with_capacity(declared);
    while let Some(frame) = incoming.frame().await {
        let frame = frame.map_err(|error| ApiError::bad_request(format!("cannot read the request body: {error}")))?;
        let Some(data) = frame.data_ref() else { continue };
        if body.len() + data.len() > LIMIT {
            return Err(too_large());
        }
        if body.len() + data.len() > SMALL.max(declared) {
            admit(LIMIT)?;
        }
        body.extend_from_slice(data);
    }
    Ok(body.into())
}

/// Reads and drops the rest of a refused request. Many clients send it all before they look for a reply, and would
/// otherwise see a broken connection in place of the reason.
pub(super) fn discard(mut incoming: Incoming) {
    if !incoming.is_end_stream() {
        tokio::spawn(tokio::time::timeout(
            DISCARD_FOR,
            async move { while let Some(Ok(_)) = incoming.frame().await {} },
        ));
    }
}

impl Request {
    /// The body's media type, without parameters.
    pub fn media_type(&self) -> &str {
        match self.header(CONTENT_TYPE).split(';').next().unwrap_or_default().trim() {
            "" => "application/json",
            media_type => media_type,
        }
    }

    pub async fn decode(&self) -> Result<Decoded, ApiError> {
        if self.body.len() <= SMALL {
            return codec::decode(self.media_type(), &self.body);
        }
        let (media_type, body) = (self.media_type().to_owned(), self.body.clone());
        Box::pin(DECODING.run(&self.user.username, move || codec::decode(&media_type, &body))).await?
    }
}
