//! A pod that answers with the request that it got, in HTTP/1.1 or HTTP/2, with or without TLS.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tokio_util::task::AbortOnDropHandle;

use crate::harness::{Pki, block_on};

pub struct Echo {
    pub address: SocketAddr,
    /// All its answers.
    pub seen: Arc<Mutex<Vec<String>>>,
    _task: AbortOnDropHandle<()>,
}

impl Echo {
    /// With a `pki`, it has that one's certificate, and asks its clients for one too.
    pub fn start(name: &'static str, pki: Option<&Pki>) -> Self {
        let (tls, seen) = (pki.map(acceptor), Arc::<Mutex<Vec<String>>>::default());
        let log = seen.clone();
        let service = hyper::service::service_fn(move |request| answer(name, request, log.clone()));
        block_on(async {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            let address = listener.local_addr().unwrap();
            let task = tokio::spawn(async move {
                while let Ok((stream, _)) = listener.accept().await {
                    let (tls, service) = (tls.clone(), service.clone());
                    tokio::spawn(async move {
                        let stream = match tls {
                            Some(tls) => Either::Left(tls.accept(stream).await.ok()?),
                            None => Either::Right(stream),
                        };
                        let builder = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
                        builder.serve_connection(TokioIo::new(stream), service).await.ok()
                    });
                }
            });
            Self { address, seen, _task: AbortOnDropHandle::new(task) }
        })
    }
}

async fn answer(
    name: &str,
    request: Request<Incoming>,
    seen: Arc<Mutex<Vec<String>>>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (head, body) = request.into_parts();
    if head.uri.path().ends_with("/hang") {
        std::future::pending::<()>().await;
    }
    let mut text = format!("{name} got {} {} {:?}\n", head.method, head.uri.path_and_query().unwrap(), head.version);
    for (name, value) in &head.headers {
        text += &format!("> {name}: {}\n", value.to_str().unwrap());
    }
    text += &String::from_utf8_lossy(&body.collect().await.map(|body| body.to_bytes()).unwrap_or_default());
    seen.lock().push(text.clone());
    Ok(Response::builder().header("x-pod", name).header("x-private", "1").body(text.into()).unwrap())
}

fn acceptor(pki: &Pki) -> TlsAcceptor {
    let (provider, mut roots) = (Arc::new(rustls::crypto::aws_lc_rs::default_provider()), RootCertStore::empty());
    roots.add(CertificateDer::from_pem_file(&pki.ca).unwrap()).unwrap();
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap();
    let chain = vec![CertificateDer::from_pem_file(&pki.cert).unwrap()];
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let key = PrivateKeyDer::from_pem_file(&pki.key).unwrap();
    Arc::new(builder.with_client_cert_verifier(clients).with_single_cert(chain, key).unwrap()).into()
}
