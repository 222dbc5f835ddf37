//! The connections to one server, and what is added to each request on them: the URL, the credential and headers.
//!
//! With an [`Identity`], a connection joins the pool only once the right cluster has answered on it.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use http::header::{AUTHORIZATION, HOST, UPGRADE, USER_AGENT};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1;
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tower::{BoxError, Service, ServiceExt};

use super::dial::{Connector, Connectors, Stream};
use super::identity::{Identity, Unchecked, Unconfirmed};
use super::multiplex::Multiplexer;
use super::{Body, Client, Config};

const PRODUCT: HeaderValue = HeaderValue::from_static(concat!("flotilla/", env!("CARGO_PKG_VERSION")));
/// The largest piece of a reply. A relay whose caller stops reading holds several, and hyper's own are 400 KiB.
const READ_BYTES: usize = 64 << 10;
/// Health checks keep one connection in use. The others, which a burst opened, each hold a descriptor and buffers.
const IDLE: Duration = Duration::from_secs(15);

/// Takes a request with only a path, and returns the reply as it comes.
pub(super) type Wire =
    Arc<dyn Fn(Request<Bytes>) -> BoxFuture<'static, Result<Response<Body>, BoxError>> + Send + Sync>;

pub(super) struct Additions {
    /// With no slash at its end. It may have a path, as a server behind a gateway does.
    base: String,
    headers: HeaderMap,
}

#[derive(Clone)]
struct Dialer {
    connector: Connector,
    check: Option<(Arc<Identity>, Arc<Additions>)>,
}

pub(super) fn pooled(
    Connectors { http1: connector, either }: Connectors,
    config: &Config,
    authorization: Option<HeaderValue>,
    identity: Option<Arc<Identity>>,
) -> Wire {
    let mut headers = config.impersonation.clone();
    headers.insert(USER_AGENT, PRODUCT);
    headers.extend(authorization.map(|value| (AUTHORIZATION, value)));
    let additions = Arc::new(Additions { base: config.cluster_url.to_string().trim_end_matches('/').into(), headers });
    let pool = |check| {
        let mut builder = legacy::Builder::new(TokioExecutor::new());
        builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE).http1_max_buf_size(READ_BYTES);
        builder.build(Dialer { connector: connector.clone(), check })
    };
    let (unchecked, checked) = (pool(None), identity.clone().map(|identity| pool(Some((identity, additions.clone())))));
    let own = additions.clone();
    let one_each: Wire = Arc::new(move |request| {
        let checked = checked.as_ref().filter(|_| request.extensions().get::<Unchecked>().is_none());
        let reply = own.to(request).map(|request| checked.unwrap_or(&unchecked).request(request));
        Box::pin(async move { Ok(reply?.await?.map(boxed_body)) })
    });
    if !config.shares_connections || config.cluster_url.scheme_str() != Some("https") {
        return one_each;
    }
    let shared = Multiplexer::new(config.cluster_url.clone(), either, identity, additions, one_each.clone());
    Arc::new(move |request| {
        let stands_alone = request.extensions().get::<Unchecked>().is_some() || request.headers().contains_key(UPGRADE);
        if stands_alone { one_each(request) } else { Box::pin(shared.clone().send(request)) }
    })
}

pub(super) fn boxed_body<B>(body: B) -> Body
where
    B: hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    body.map_err(std::io::Error::other).boxed_unsync()
}

impl Additions {
    pub fn to(&self, mut request: Request<Bytes>) -> Result<Request<Full<Bytes>>, BoxError> {
        let path = request.uri().path_and_query().map_or("/", PathAndQuery::as_str);
        *request.uri_mut() = [&self.base, path].concat().try_into()?;
        request.headers_mut().extend(self.headers.clone());
        Ok(request.map(Full::new))
    }
}

impl Service<Uri> for Dialer {
    type Response = Stream;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Stream, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, server: Uri) -> Self::Future {
        let dial = || -> Self::Future { Box::pin(self.connector.clone().oneshot(server.clone())) };
        let Some((identity, additions)) = self.check.clone().filter(|(identity, _)| identity.is_known()) else {
            return dial();
        };
        // The second is never dialled, unless the server closes each connection after one reply.
        let (first, second) = (dial(), dial());
        Box::pin(async move {
            let stream = first.await?;
            let confirmed = confirmed(stream, &identity, additions).await?;
            match confirmed {
                Some(stream) => Ok(stream),
                None => second.await,
            }
        })
    }
}

/// Gives the connection back, unless the server has closed it.
async fn confirmed(stream: Stream, identity: &Identity, additions: Arc<Additions>) -> Result<Option<Stream>, BoxError> {
    let (sender, connection) = http1::handshake::<Stream, Full<Bytes>>(stream).await.map_err(boxed)?;
    let sender = parking_lot::Mutex::new(sender);
    let wire: Wire = Arc::new(move |request| {
        let reply = additions.to(request).map(|request| sender.lock().send_request(in_origin_form(request)));
        Box::pin(async move { Ok(reply?.await?.map(boxed_body)) })
    });
    let client = Client::of(vec![wire], "");
    // The connection ends, with its stream intact, when the client is dropped.
    let checked = async move { identity.check(&client).await.map_err(|error| boxed(Unconfirmed(error))) };
    let driven = async { Ok(connection.without_shutdown().await.ok()) };
    let (stays_open, parts) = futures::future::try_join(checked, driven).await?;
    Ok(parts.filter(|_| stays_open).map(|parts| parts.io))
}

/// What the pool does to a request before it goes on the wire.
fn in_origin_form<B>(mut request: Request<B>) -> Request<B> {
    let url = std::mem::take(request.uri_mut()).into_parts();
    let host: Option<HeaderValue> =
        url.authority.and_then(|authority| authority.as_str().rsplit('@').next()?.try_into().ok());
    request.headers_mut().extend(host.map(|host| (HOST, host)));
    *request.uri_mut() = url.path_and_query.unwrap_or(PathAndQuery::from_static("/")).into();
    request
}

fn boxed(error: impl std::error::Error + Send + Sync + 'static) -> BoxError {
    Box::new(error)
}
