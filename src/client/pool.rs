//! The connections to one server, and what is added to each request on them: the URL, the credential and headers.
//!
//! With an [`Identity`], a connection joins the pool only once the right cluster has answered on it.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use http::header::HOST;
use http::uri::PathAndQuery;
use http::{HeaderValue, Request, Response, Uri};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::rt::{Read, Write};
use hyper_util::client::legacy::connect::Connection;
use hyper_util::client::legacy::{self};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::middleware::{AuthLayer, BaseUriLayer, ExtraHeadersLayer};
use kube::client::{Body, ConfigExt};
use tower::util::BoxCloneService;
use tower::{BoxError, Service, ServiceBuilder, service_fn};

use super::Client;
use super::identity::{Identity, Unchecked, Unconfirmed};

/// The largest piece of a reply. A relay whose caller stops reading holds several, and hyper's own are 400 KiB.
const READ_BYTES: usize = 64 << 10;
/// Health checks keep one connection in use. The others, which a burst opened, each hold a descriptor and buffers.
const IDLE: Duration = Duration::from_secs(15);

type Wire = BoxCloneService<Request<Body>, Response<Incoming>, BoxError>;

struct Layers {
    base: BaseUriLayer,
    auth: Option<AuthLayer>,
    headers: ExtraHeadersLayer,
    namespace: String,
}

#[derive(Clone)]
struct Dialer<C> {
    connector: C,
    check: Option<(Arc<Identity>, Arc<Layers>)>,
}

pub(super) fn pooled<C>(
    connector: C,
    config: &kube::Config,
    identity: Option<Arc<Identity>>,
) -> Result<kube::Client, BoxError>
where
    C: Service<Uri, Error = BoxError> + Clone + Send + Sync + 'static,
    C::Response: Connection + Read + Write + Send + Unpin + 'static,
    C::Future: Send + 'static,
{
    let layers = Arc::new(Layers {
        base: config.base_uri_layer(),
        auth: config.auth_layer()?,
        headers: config.extra_headers_layer()?,
        namespace: config.default_namespace.clone(),
    });
    let pool = |check| {
        let mut builder = legacy::Builder::new(TokioExecutor::new());
        builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE).http1_max_buf_size(READ_BYTES);
        builder.build::<_, Body>(Dialer { connector: connector.clone(), check })
    };
    let (unchecked, checked) = (pool(None), identity.map(|identity| pool(Some((identity, layers.clone())))));
    Ok(layers.over(Wire::new(service_fn(move |request: Request<Body>| {
        let checked = checked.as_ref().filter(|_| request.extensions().get::<Unchecked>().is_none());
        let reply = checked.unwrap_or(&unchecked).request(request);
        async move { reply.await.map_err(boxed) }
    }))))
}

impl Layers {
    fn over(&self, wire: Wire) -> kube::Client {
        let stack = ServiceBuilder::new().layer(&self.base).option_layer(self.auth.as_ref()).layer(&self.headers);
        kube::Client::new(stack.service(wire), self.namespace.clone())
    }
}

impl<C> Service<Uri> for Dialer<C>
where
    C: Service<Uri, Error = BoxError> + Clone + Send + 'static,
    C::Response: Read + Write + Send + Unpin + 'static,
    C::Future: Send + 'static,
{
    type Response = C::Response;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<C::Response, BoxError>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.connector.poll_ready(context)
    }

    fn call(&mut self, server: Uri) -> Self::Future {
        let connecting: Self::Future = Box::pin(self.connector.call(server.clone()));
        let Some((identity, layers)) = self.check.clone().filter(|(identity, _)| identity.is_known()) else {
            return connecting;
        };
        // Unused, and so never dialled, unless the server closes each connection after one reply.
        let second: Self::Future = Box::pin(self.connector.clone().call(server));
        Box::pin(async move {
            let stream = connecting.await?;
            let confirmed = confirmed(stream, &identity, &layers).await?;
            match confirmed {
                Some(stream) => Ok(stream),
                None => second.await,
            }
        })
    }
}

/// Gives the connection back, unless the server has closed it.
async fn confirmed<S>(stream: S, identity: &Identity, layers: &Layers) -> Result<Option<S>, BoxError>
where
    S: Read + Write + Send + Unpin + 'static,
{
    let (sender, connection) = http1::handshake::<S, Body>(stream).await.map_err(boxed)?;
    let sender = Arc::new(parking_lot::Mutex::new(sender));
    let wire = Wire::new(service_fn(move |request| {
        let reply = sender.lock().send_request(in_origin_form(request));
        async move { reply.await.map_err(boxed) }
    }));
    let client = Client::of(vec![layers.over(wire)]);
    // The connection ends, with its stream intact, when the client is dropped.
    let checked = async move { identity.check(&client).await.map_err(|error| boxed(Unconfirmed(error))) };
    let driven = async { Ok(connection.without_shutdown().await.ok()) };
    let (stays_open, parts) = futures::future::try_join(checked, driven).await?;
    Ok(parts.filter(|_| stays_open).map(|parts| parts.io))
}

/// What the pool does to a request before it goes on the wire.
fn in_origin_form(mut request: Request<Body>) -> Request<Body> {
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
