//! Replies that are read as they come: watches, logs, and connections that leave HTTP behind.

use bytes::Bytes;
use flotilla_api::error::ApiError;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use http::Request;
use http::header::ACCEPT;
use http_body_util::BodyExt;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;

use super::failure::{broken, within};
use super::{Client, REQUEST_TIMEOUT};

pub type Chunks = BoxStream<'static, Result<Bytes, ApiError>>;

impl Client {
    /// Only the head of the reply has a deadline.
    pub async fn chunks(&self, path: &str, accept: &str) -> Result<Chunks, ApiError> {
        let reply = within(REQUEST_TIMEOUT, self.open(Request::get(path).header(ACCEPT, accept), Vec::new())).await?;
        Ok(reply.into_body().into_data_stream().map_err(broken).boxed())
    }

    /// Sends a request with an `Upgrade` header. Gives the reply's headers, and the connection.
    pub async fn upgrade(
        &self,
        request: http::request::Builder,
    ) -> Result<(http::HeaderMap, TokioIo<Upgraded>), ApiError> {
        let mut reply = within(REQUEST_TIMEOUT, self.open(request, Vec::new())).await?;
        let refused = ApiError::new(502, "BadGateway", format!("the server answered {} to an upgrade", reply.status()));
        let connection = hyper::upgrade::on(&mut reply).await.map_err(|_| refused)?;
        Ok((reply.into_parts().0.headers, TokioIo::new(connection)))
    }
}
