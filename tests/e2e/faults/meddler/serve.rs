//! The meddler's server: carries each request to the upstream and its reply back, past the hooks.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, anyhow, bail};
use bytes::Bytes;
use futures::SinkExt;
use futures::channel::mpsc;
use http::header::{ACCEPT_ENCODING, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, HOST, TRANSFER_ENCODING};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Either, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use kube::config::{AuthInfo, KubeConfigOptions, Kubeconfig};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::call::status;
use super::{After, Answer, Before, Call, Logged, OnEvent, Shared};
use crate::harness::block_on;

type Piece = Result<Frame<Bytes>>;
type Body = Either<Full<Bytes>, StreamBody<mpsc::Receiver<Piece>>>;

#[derive(Clone)]
pub(super) struct Upstream {
    with_credential: kube::Client,
    anonymous: kube::Client,
}

impl Upstream {
    pub fn new(kubeconfig: &Path) -> Self {
        let file = Kubeconfig::read_from(kubeconfig).unwrap();
        block_on(async {
            let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
            (config.proxy_url, config.default_retry) = (None, false);
            let with_credential = config.clone().try_into().unwrap();
            config.auth_info = AuthInfo::default();
            Self { with_credential, anonymous: config.try_into().unwrap() }
        })
    }

    async fn send(self, call: &Call) -> Result<Response<kube::client::Body>> {
        let uri = format!("{}?{}", call.path, call.query);
        let request = Request::builder().method(&call.method).uri(uri.trim_end_matches('?'));
        let mut request = request.body(call.body.clone().into())?;
        *request.headers_mut() = call.headers.clone();
        let client = if call.headers.contains_key(AUTHORIZATION) { self.anonymous } else { self.with_credential };
        Ok(client.send(request).await?)
    }
}

pub(super) fn acceptor(certificate: &Path, key: &Path) -> TlsAcceptor {
    let chain = CertificateDer::pem_file_iter(certificate).unwrap().map(Result::unwrap).collect();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let tls = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    Arc::new(tls.with_no_client_auth().with_single_cert(chain, PrivateKeyDer::from_pem_file(key).unwrap()).unwrap())
        .into()
}

pub(super) async fn serve(listener: TcpListener, tls: TlsAcceptor, shared: Arc<Shared>) {
    // Dropped with this task, which closes every connection.
    let mut connections = tokio::task::JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        stream.set_nodelay(true).ok();
        let (tls, shared, mut cut) = (tls.clone(), shared.clone(), shared.cut.subscribe());
        // In a task of its own, so that a request that has arrived outlives its caller.
        let service = hyper::service::service_fn(move |request| {
            let exchange = tokio::spawn(exchange(shared.clone(), request));
            async { exchange.await.unwrap_or_else(|error| Err(error.into())) }
        });
        connections.spawn(async move {
            let Ok(stream) = tls.accept(stream).await else { return };
            tokio::select! {
                _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).with_upgrades() => {}
                _ = cut.changed() => {}
            }
        });
    }
}

/// An error closes the caller's connection.
async fn exchange(shared: Arc<Shared>, mut request: Request<Incoming>) -> Result<Response<Body>> {
    let caller = hyper::upgrade::on(&mut request);
    let (head, body) = request.into_parts();
    let (path, query) = (head.uri.path().into(), head.uri.query().unwrap_or_default().into());
    let body = body.collect().await?.to_bytes();
    let mut call = Call { method: head.method, path, query, headers: head.headers, body };
    for name in [ACCEPT_ENCODING, CONTENT_LENGTH, HOST, TRANSFER_ENCODING] {
        call.headers.remove(name);
    }
    let (arrived, mut released, mut verdict) = (Instant::now(), shared.released.subscribe(), Before::Pass);
    let hook = shared.hooks.read().before.clone();
    if let Some(hook) = hook {
        (verdict, call) = shared.run(move || (hook(&mut call), call)).await?;
    }
    let index = {
        let mut log = shared.log.lock();
        log.push(Logged { call: call.clone(), arrived, code: None });
        log.len() - 1
    };
    match verdict {
        Before::Pass => {}
        Before::Delay(time) => tokio::time::sleep(time).await,
        Before::Hold => released.changed().await?,
        Before::Hang => {
            released.changed().await?;
            bail!("it hung");
        }
        Before::Answer(answer) => return whole(answer),
    }

    let upstream = shared.upstream.read().clone();
    let mut reply = upstream.send(&call).await?;
    shared.log.lock()[index].code = Some(reply.status().as_u16());
    if reply.status() == StatusCode::SWITCHING_PROTOCOLS {
        let (joined, mut cut) =
            (flotilla_client::relay::join(caller, hyper::upgrade::on(&mut reply)), shared.cut.subscribe());
        tokio::spawn(async move { drop(futures::future::select(Box::pin(joined), Box::pin(cut.changed())).await) });
        return Ok(reply.map(|_| Either::Left(Full::default())));
    }
    let (mut head, body) = reply.into_parts();
    head.headers.remove(CONTENT_LENGTH);
    head.headers.remove(TRANSFER_ENCODING);
    if call.is_watch() && head.status.is_success() {
        let is_json =
            head.headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"));
        assert!(is_json, "the meddler carries only watches in JSON");
        let (mut sender, pieces) = mpsc::channel(16);
        tokio::spawn(async move {
            if let Err(error) = carry_events(&shared, call, body, &mut sender).await {
                sender.send(Err(error)).await.ok();
            }
        });
        return Ok(Response::from_parts(head, Either::Right(StreamBody::new(pieces))));
    }
    let mut answer = Answer { code: head.status.as_u16(), headers: head.headers, body: body.collect_bytes().await? };
    let hook = shared.hooks.read().after.clone();
    let Some(hook) = hook else { return whole(answer) };
    match shared.run(move || (hook(&call, &mut answer), answer)).await? {
        (After::Pass, answer) => whole(answer),
        (After::Lose, _) => bail!("the reply was lost"),
    }
}

fn whole(answer: Answer) -> Result<Response<Body>> {
    let mut reply = Response::builder().status(answer.code).body(Either::Left(Full::new(answer.body)))?;
    *reply.headers_mut() = answer.headers;
    Ok(reply)
}

async fn carry_events(
    shared: &Shared,
    call: Call,
    mut body: kube::client::Body,
    sender: &mut mpsc::Sender<Piece>,
) -> Result<()> {
    let (call, mut unread) = (Arc::new(call), Vec::new());
    let line = |event: &Value| Ok(Frame::data(Bytes::from(format!("{event}\n"))));
    while let Some(frame) = body.frame().await {
        unread.extend(frame?.into_data().unwrap_or_default());
        while let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
            let text = Bytes::from(Vec::from_iter(unread.drain(..=end)));
            let mut released = shared.released.subscribe();
            let hook = shared.hooks.read().on_event.clone();
            let Some(hook) = hook else {
                sender.send(Ok(Frame::data(text))).await?;
                continue;
            };
            if sender.is_closed() {
                return Ok(());
            }
            let (call, mut event) = (call.clone(), serde_json::from_slice::<Value>(&text)?);
            let (verdict, event) = shared.run(move || (hook(&call, &mut event), event)).await?;
            match verdict {
                OnEvent::Pass => {}
                OnEvent::Drop => continue,
                OnEvent::Repeat => sender.send(line(&event)).await?,
                OnEvent::Hold => released.changed().await?,
                OnEvent::End => return Ok(()),
                OnEvent::Expire => {
                    return Ok(sender.send(line(&json!({"type": "ERROR", "object": status(410, "Expired")}))).await?);
                }
            }
            sender.send(line(&event)).await?;
        }
    }
    Ok(())
}

impl Shared {
    async fn run<T: Send + 'static>(&self, hook: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        tokio::task::spawn_blocking(hook).await.map_err(|error| {
            *self.panic.lock() = Some(error.to_string());
            anyhow!("a hook failed")
        })
    }
}
