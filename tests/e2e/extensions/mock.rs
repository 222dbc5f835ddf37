//! An HTTPS server on loopback that stands in for a webhook or an aggregated API server.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::WebPkiClientVerifier;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::harness::block_on;

type Handler = dyn Fn(&Parts, &Value) -> Option<Value> + Send + Sync;

/// Its certificate is for 127.0.0.1 and for the Service `default/mock`.
pub struct Mock {
    pub port: u16,
    pub ca_bundle: String,
    seen: Arc<Mutex<Vec<(Parts, Value)>>>,
    task: tokio::task::JoinHandle<()>,
}

impl Mock {
    /// A request for which `handler` gives `None` is never answered. One that asks for an upgrade gets its first four
    /// bytes back. With `client_ca`, clients must show a certificate from that CA.
    pub fn start(
        client_ca: Option<&str>,
        handler: impl Fn(&Parts, &Value) -> Option<Value> + Send + Sync + 'static,
    ) -> Self {
        let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let own = rcgen::generate_simple_self_signed(["127.0.0.1".into(), "mock.default.svc".into()]).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = client_ca.map_or_else(WebPkiClientVerifier::no_client_auth, |pem| {
            let mut roots = rustls::RootCertStore::empty();
            roots.add(CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()).unwrap();
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap()
        });
        let tls = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        let tls = tls.with_client_cert_verifier(verifier);
        let tls = tls.with_single_cert(vec![own.cert.der().clone()], own.signing_key.into()).unwrap();

        let (port, seen) = (listener.local_addr().unwrap().port(), Arc::<Mutex<_>>::default());
        let serving = serve(listener, Arc::new(tls).into(), Arc::new(handler), seen.clone());
        let (task,) = block_on(async { (tokio::spawn(serving),) });
        Self { port, ca_bundle: BASE64_STANDARD.encode(own.cert.pem()), seen, task }
    }

    /// A webhook's `clientConfig`.
    pub fn at(&self, path: &str) -> Value {
        json!({"url": format!("https://127.0.0.1:{}{path}", self.port), "caBundle": self.ca_bundle})
    }

    /// The head and the body of each request since the last call.
    pub fn take_seen(&self) -> Vec<(Parts, Value)> {
        std::mem::take(&mut self.seen.lock().unwrap())
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn serve(listener: TcpListener, tls: TlsAcceptor, handler: Arc<Handler>, seen: Arc<Mutex<Vec<(Parts, Value)>>>) {
    // Dropped with this task, which closes every connection.
    let mut connections = tokio::task::JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let (tls, handler, seen) = (tls.clone(), handler.clone(), seen.clone());
        connections.spawn(async move {
            let service = hyper::service::service_fn(|request| answer(request, &*handler, &seen));
            let stream = TokioIo::new(tls.accept(stream).await.ok()?);
            hyper::server::conn::http1::Builder::new().serve_connection(stream, service).with_upgrades().await.ok()
        });
    }
}

async fn answer(
    mut request: Request<Incoming>,
    handler: &Handler,
    seen: &Mutex<Vec<(Parts, Value)>>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    if let Some(protocol) = request.headers().get("upgrade").cloned() {
        let upgrade = hyper::upgrade::on(&mut request);
        tokio::spawn(async {
            let mut stream = TokioIo::new(upgrade.await.unwrap());
            let word = stream.read_u32().await.unwrap();
            stream.write_u32(word).await.unwrap();
            stream.flush().await.unwrap();
        });
        return Ok(Response::builder()
            .status(101)
            .header("upgrade", protocol)
            .header("connection", "upgrade")
            .body(Full::default())
            .unwrap());
    }
    let (head, body) = request.into_parts();
    let body = serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap_or_default();
    let reply = handler(&head, &body);
    seen.lock().unwrap().push((head, body));
    let Some(reply) = reply else { return std::future::pending().await };
    Ok(Response::builder().header("content-type", "application/json").body(reply.to_string().into()).unwrap())
}

/// The reply to an AdmissionReview or a ConversionReview.
pub fn reply(review: &Value, mut response: Value) -> Option<Value> {
    response["uid"] = review["request"]["uid"].clone();
    Some(json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}))
}
