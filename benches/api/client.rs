//! A client that costs little, since it shares the cores with the server: one HTTP/2 connection, and no parsing of objects.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{Request, Response, request};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use regex::bytes::Regex;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

/// Each object holds this once, so objects can be counted in any encoding.
pub const MARK: &str = "~#mark#~";

static MARKS: LazyLock<Regex> = LazyLock::new(|| Regex::new(&regex::escape(MARK)).unwrap());
static REVISION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#""resourceVersion":"([0-9]+)""#).unwrap());

#[derive(Clone)]
pub struct Client {
    sender: http2::SendRequest<Full<Bytes>>,
    port: u16,
    token: Option<&'static str>,
}

impl Client {
    pub async fn connect(port: u16, mut tls: rustls::ClientConfig, token: Option<&'static str>) -> Result<Self> {
        tls.alpn_protocols = vec![b"h2".to_vec()];
        let stream = TcpStream::connect(("127.0.0.1", port)).await?;
        stream.set_nodelay(true)?;
        let stream = TlsConnector::from(Arc::new(tls)).connect("127.0.0.1".try_into()?, stream).await?;
        // The windows of Go's client.
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .initial_stream_window_size(4 << 20)
            .initial_connection_window_size(1 << 30)
            .handshake(TokioIo::new(stream))
            .await?;
        tokio::spawn(connection);
        Ok(Self { sender, port, token })
    }

    pub async fn get(&self, path: &str, encoding: &str) -> Result<Incoming> {
        let media_type =
            if encoding == "protobuf" { "application/vnd.kubernetes.protobuf" } else { "application/json" };
        Ok(self.send(Request::get(self.url(path)).header(ACCEPT, media_type), String::new()).await?.into_body())
    }

    /// Returns the object's revision.
    pub async fn create(&self, path: &str, object: Value) -> Result<u64> {
        self.write(Request::post(self.url(path)).header(CONTENT_TYPE, "application/json"), object).await
    }

    /// Returns the object's revision.
    pub async fn patch(&self, path: &str, patch: Value) -> Result<u64> {
        self.write(Request::patch(self.url(path)).header(CONTENT_TYPE, "application/merge-patch+json"), patch).await
    }

    async fn write(&self, head: request::Builder, body: Value) -> Result<u64> {
        let reply = self.send(head, body.to_string()).await?.collect().await?.to_bytes();
        ensure!(MARKS.is_match(&reply), "the reply is not the object");
        let found = REVISION.captures(&reply).context("the reply has no resourceVersion")?;
        Ok(str::from_utf8(&found[1])?.parse()?)
    }

    async fn send(&self, mut head: request::Builder, body: String) -> Result<Response<Incoming>> {
        if let Some(token) = self.token {
            head = head.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        let reply = self.sender.clone().send_request(head.body(body.into())?).await?;
        if !reply.status().is_success() {
            let status = reply.status();
            bail!("{status}: {}", String::from_utf8_lossy(&reply.collect().await?.to_bytes()));
        }
        Ok(reply)
    }

    fn url(&self, path: &str) -> String {
        format!("https://127.0.0.1:{}{path}", self.port)
    }
}

/// Counts the marks in a stream, wherever its chunks are cut.
#[derive(Default)]
pub struct Marks {
    /// The last bytes seen: too few to hold a whole mark.
    tail: Vec<u8>,
}

impl Marks {
    pub fn count(&mut self, chunk: &[u8]) -> usize {
        let edge = chunk.len().min(MARK.len() - 1);
        self.tail.extend_from_slice(&chunk[..edge]);
        let found = usize::from(MARKS.is_match(&self.tail)) + MARKS.find_iter(chunk).count();
        if edge < chunk.len() {
            self.tail.extend_from_slice(&chunk[chunk.len() - edge..]);
        }
        self.tail.drain(..self.tail.len().saturating_sub(MARK.len() - 1));
        found
    }
}
