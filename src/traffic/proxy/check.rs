//! Active health checks. A fault of the proxy's own, such as running out of files, never counts against a server.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, str};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use http::header::{CONNECTION, HOST, USER_AGENT};
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{MissedTickBehavior, interval, timeout};
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use super::config::{Check, Name, Pool, Protocol};
use super::health::{State, Verdict};
use super::plan::Plan;
use super::pool::Server;
use super::worker::{Command, Workers};
use super::{header, sockets};

/// How flotilla and kube-apiserver say in `/readyz` that they are about to stop.
const SHUTTING_DOWN: &str = "[-]shutdown failed";
/// A hub whose store is full must stay in reach, or nobody could delete anything.
const FULL: &str = "[-]space failed";
const MAX_BODY_BYTES: usize = 64 << 10;

/// The running checks, by pool and server.
#[derive(Default)]
pub struct Checks(HashMap<(Name, SocketAddr), (Arc<Server>, AbortOnDropHandle<()>)>);

impl Checks {
    /// Checks the servers of `plan` and no others. A check that is running keeps its pace, or in a pool that changes
    /// often none would ever time out.
    pub fn follow(&mut self, plan: &Plan, workers: &Workers) {
        let mut running = std::mem::take(&mut self.0);
        for pool in &plan.pools {
            for server in pool.members.iter().map(|member| &member.server) {
                if pool.config.check.is_none() {
                    server.health.forget();
                    continue;
                }
                let key = (pool.config.name.value.clone(), server.address);
                let check =
                    running.remove(&key).filter(|(checked, _)| Arc::ptr_eq(checked, server)).unwrap_or_else(|| {
                        let task = tokio::spawn(run(pool.config.clone(), server.clone(), workers.clone()));
                        (server.clone(), AbortOnDropHandle::new(task))
                    });
                self.0.insert(key, check);
            }
        }
    }
}

async fn run(pool: Arc<Pool>, server: Arc<Server>, workers: Workers) {
    let Some(check) = &pool.check else { return };
    let (name, address) = (&pool.name.value, server.address);
    let mut ticks = interval(check.interval.0);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut tls = None;
    loop {
        ticks.tick().await;
        if check.protocol.value == Protocol::Https {
            // Read each time, so that a rotated CA needs no reload. While the file is unreadable the last one serves.
            tls = connector(check).ok().or(tls);
        }
        let outcome = timeout(check.timeout.0, probe(&pool, check, &server, tls.as_ref())).await;
        let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("no answer within {:?}", check.timeout.0)));
        let verdict = match outcome.as_ref().map_err(|error| error.downcast_ref::<io::Error>()) {
            Ok(verdict) => *verdict,
            Err(Some(error)) if sockets::is_local(error) => continue,
            Err(Some(error)) if error.kind() == io::ErrorKind::ConnectionRefused => Verdict::Refused,
            Err(_) => Verdict::Failed,
        };
        server.check_failures.fetch_add(outcome.is_err().into(), Relaxed);
        match (server.health.checked(verdict, check.fall, check.rise), outcome) {
            (Some(State::Dead), Err(error)) => {
                tracing::warn!("{address} in {name} is dead: {error:#}");
                workers.tell_each(|| Command::CloseDead);
            }
            (Some(State::Draining), _) => tracing::info!("{address} in {name} is shutting down"),
            (Some(_), _) => tracing::info!("{address} in {name} is up"),
            (None, _) => {}
        }
    }
}

async fn probe(pool: &Pool, check: &Check, server: &Server, tls: Option<&TlsConnector>) -> Result<Verdict> {
    let mut stream = TcpStream::connect(server.address).await?;
    stream.set_nodelay(true)?;
    if let Some(version) = pool.send_proxy_protocol {
        stream.write_all(&header::encode(version, stream.local_addr()?, server.address)).await?;
    }
    let host = check.host.as_ref().map_or(&server.host, |host| &host.value);
    let authority = if host.contains(':') { format!("[{host}]") } else { host.clone() };
    let request = Request::get(check.path.as_ref().map_or("/readyz", |path| path.0.as_str()))
        .header(HOST, authority)
        .header(USER_AGENT, "flotilla-proxy")
        .header(CONNECTION, "close")
        .body(Empty::new())?;
    match check.protocol.value {
        Protocol::Tcp => Ok(Verdict::Passed),
        Protocol::Http => ask(stream, request).await,
        Protocol::Https => {
            let tls = tls.context("the check's caFile cannot be read")?;
            ask(tls.connect(ServerName::try_from(host.clone())?, stream).await?, request).await
        }
    }
}

async fn ask(stream: impl AsyncRead + AsyncWrite + Unpin, request: Request<Empty<Bytes>>) -> Result<Verdict> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let exchange = async move {
        let response = sender.send_request(request).await?;
        let status = response.status();
        if (StatusCode::OK..StatusCode::BAD_REQUEST).contains(&status) {
            return Ok(Verdict::Passed);
        }
        let body = Limited::new(response.into_body(), MAX_BODY_BYTES).collect().await;
        let body = body.map(|body| body.to_bytes()).unwrap_or_default();
        let failed =
            Vec::from_iter(str::from_utf8(&body).unwrap_or_default().lines().filter(|line| line.starts_with("[-]")));
        if matches!(failed[..], [only] if only.starts_with(FULL)) {
            return Ok(Verdict::Passed);
        }
        ensure!(failed.iter().any(|line| line.starts_with(SHUTTING_DOWN)), "it answers {status}");
        Ok(Verdict::ShuttingDown)
    };
    // An error of the connection reaches the exchange too.
    let driver = async {
        connection.await.ok();
        std::future::pending().await
    };
    tokio::select! { verdict = exchange => verdict, never = driver => never }
}

fn connector(check: &Check) -> Result<TlsConnector> {
    let builder = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?;
    let builder = match &check.ca_file {
        Some(file) => builder.with_root_certificates(roots(&file.value)?),
        None => builder.dangerous().with_custom_certificate_verifier(Arc::new(SkipVerify)),
    };
    Ok(Arc::new(builder.with_no_client_auth()).into())
}

pub fn roots(file: &Path) -> Result<RootCertStore> {
    let pem = flotilla_files::read_text(file).with_context(|| format!("cannot read {}", file.display()))?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
    ensure!(!roots.is_empty(), "{} holds no PEM certificate", file.display());
    Ok(roots)
}

/// For `insecureSkipVerify`. A check sends nothing secret.
#[derive(Debug)]
struct SkipVerify;

impl ServerCertVerifier for SkipVerify {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, _: &[u8], _: &CertificateDer, _: &DigitallySignedStruct) -> Signature {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(&self, _: &[u8], _: &CertificateDer, _: &DigitallySignedStruct) -> Signature {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        rustls::crypto::aws_lc_rs::default_provider().signature_verification_algorithms.supported_schemes()
    }
}

type Signature = Result<HandshakeSignatureValid, rustls::Error>;
