//! Connections that a test drives by hand, to a server that it started on loopback.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use kube::client::ConfigExt;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustls::ClientConfig;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use crate::harness::Api;

pub const MAPS: &str = "/api/v1/namespaces/default/configmaps";

pub type Tls = tokio_rustls::client::TlsStream<TcpStream>;
pub type Sender = http2::SendRequest<UnsyncBoxBody<Bytes, io::Error>>;

/// A server, and its administrator's credentials.
pub struct Target {
    address: SocketAddr,
    tls: ClientConfig,
}

impl Target {
    pub fn of(api: &Api) -> Self {
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
        let config = kube::Config::try_from(kube::config::Kubeconfig::read_from(&api.kubeconfig).unwrap()).unwrap();
        let address = ([127, 0, 0, 1], config.cluster_url.port_u16().unwrap()).into();
        Self { address, tls: config.rustls_client_config().unwrap() }
    }

    pub async fn tcp(&self) -> io::Result<TcpStream> {
        let socket = TcpSocket::new_v4()?;
        // Or the kernel would read much of a reply on a stalled client's behalf.
        socket.set_recv_buffer_size(64 << 10)?;
        let stream = socket.connect(self.address).await?;
        stream.set_nodelay(true).map(|()| stream)
    }

    pub async fn tls(&self, protocol: &str) -> io::Result<Tls> {
        let mut config = self.tls.clone();
        config.alpn_protocols = vec![protocol.into()];
        TlsConnector::from(Arc::new(config)).connect(self.address.ip().into(), self.tcp().await?).await
    }

    /// Sends the head of an HTTP/1.1 request. Each of `headers` ends its line.
    pub async fn begin(&self, method: &str, path: &str, headers: &str) -> io::Result<Tls> {
        let mut stream = self.tls("http/1.1").await?;
        send(&mut stream, format!("{method} {path} HTTP/1.1\r\nHost: hub\r\n{headers}\r\n").as_bytes()).await?;
        Ok(stream)
    }

    /// A whole request on a connection of its own, as a probe makes it.
    pub async fn ask(&self, method: &str, path: &str, body: &str) -> io::Result<(u16, String)> {
        let exchange = async {
            let headers = format!("Connection: close\r\nContent-Length: {}\r\n", body.len());
            let (mut stream, mut rest) = (self.begin(method, path, &headers).await?, String::new());
            send(&mut stream, body.as_bytes()).await?;
            let code = status(&mut stream).await?;
            stream.read_to_string(&mut rest).await.map(|_| (code, rest))
        };
        tokio::time::timeout(Duration::from_secs(60), exchange).await?
    }

    /// A connection that takes 1 KiB of each reply until that is read, and the task that keeps it open.
    pub async fn http2(&self) -> (Sender, AbortOnDropHandle<hyper::Result<()>>) {
        let stream = TokioIo::new(self.tls("h2").await.unwrap());
        let handshake = http2::Builder::new(TokioExecutor::new()).initial_stream_window_size(1024).handshake(stream);
        let (sender, connection) = handshake.await.unwrap();
        (sender, AbortOnDropHandle::new(tokio::spawn(connection)))
    }
}

pub async fn send(stream: &mut Tls, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

/// Reads an HTTP/1.1 reply as far as its code.
pub async fn status(stream: &mut Tls) -> io::Result<u16> {
    let mut start = [0; "HTTP/1.1 200".len()];
    stream.read_exact(&mut start).await?;
    String::from_utf8_lossy(&start[9..]).parse().map_err(io::Error::other)
}
