//! A pod whose logs, exec and port-forward work: its node's kubelet is a small server in this process.
//!
//! The server speaks just enough SPDY. It tells streams apart by the order in which Kubernetes' clients open them, so
//! it never has to inflate a header.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::StreamBody;
use hyper::body::{Body, Frame, Incoming};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use rustls::pki_types::PrivateKeyDer;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::scene::arrives;
use super::{Api, JSON, block_on, eventually, path_of, unique};

const FIN: u8 = 1;
const SYN_STREAM: u32 = 0x8003_0001;
const SYN_REPLY: u32 = 0x8003_0002;

/// Its log is [`Self::LOG`]. An exec copies its input to its output if it has one, and else prints its command; one of
/// `false` exits with 3. Every port echoes.
pub struct StreamingPod {
    pub name: String,
    member: Api,
    objects: [Value; 2],
    _kubelet: AbortOnDropHandle<()>,
}

impl StreamingPod {
    pub const LOG: &str = "first line\nsecond line\n";

    /// `namespace` must be in the member.
    pub fn start(member: &Api, namespace: &str) -> Self {
        let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (name, port) = (unique("streaming"), listener.local_addr().unwrap().port());
        let _kubelet = block_on(async { (AbortOnDropHandle::new(tokio::spawn(serve(listener))),) }).0;
        let node = member.create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}], "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
        }}));
        let account = format!("/api/v1/namespaces/{namespace}/serviceaccounts/default");
        eventually("the namespace has its account", || member.get(&account));
        let pod = member.create(&json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": namespace},
            "spec": {"nodeName": name, "containers": [{"name": "main", "image": "nginx:1.27"}]},
        }));
        arrives(member, &pod, |pod| pod["status"]["phase"] == "Running");
        Self { name, member: member.clone(), objects: [pod, node], _kubelet }
    }
}

impl Drop for StreamingPod {
    fn drop(&mut self) {
        for object in &self.objects {
            self.member.send("DELETE", &format!("{}?gracePeriodSeconds=0", path_of(object)), JSON, "");
        }
    }
}

async fn serve(listener: TcpListener) {
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let (chain, key) = (vec![own.cert.der().clone()], PrivateKeyDer::from(own.signing_key));
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let tls = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let tls = tls.with_no_client_auth().with_single_cert(chain, key).unwrap();
    let tls = TlsAcceptor::from(Arc::new(tls));
    while let Ok((connection, _)) = listener.accept().await {
        let handshake = tls.accept(connection);
        tokio::spawn(async move {
            let (connection, service) = (TokioIo::new(handshake.await.ok()?), hyper::service::service_fn(answer));
            hyper::server::conn::http1::Builder::new().serve_connection(connection, service).with_upgrades().await.ok()
        });
    }
}

async fn answer(request: Request<Incoming>) -> http::Result<Response<impl Body<Data = Bytes, Error = Infallible>>> {
    let (path, query) = (request.uri().path().to_owned(), request.uri().query().unwrap_or_default().to_owned());
    let body = |text: &'static str, stays_open: bool| {
        let frames = stream::iter([Ok(Frame::data(text.into()))]);
        StreamBody::new(frames.chain(stream::pending().take(stays_open.into())))
    };
    if path.starts_with("/containerLogs/") {
        return Response::builder().body(body(StreamingPod::LOG, query.contains("follow=true")));
    }
    let is_exec = path.starts_with("/exec/");
    tokio::spawn(converse(hyper::upgrade::on(request), is_exec.then_some(query)));
    let protocol = if is_exec { "v4.channel.k8s.io" } else { "portforward.k8s.io" };
    let switched = Response::builder().status(101).header("connection", "Upgrade").header("upgrade", "SPDY/3.1");
    switched.header("x-stream-protocol-version", protocol).body(body("", false))
}

/// With the query of an exec, or else for a port-forward.
async fn converse(connection: OnUpgrade, exec: Option<String>) -> anyhow::Result<()> {
    let mut spdy = Spdy(TokioIo::new(connection.await?));
    let Some(query) = exec else {
        loop {
            // Each connection has an error stream, and then a data stream.
            if let Some((stream, flags, data)) = spdy.receive().await?.filter(|(stream, ..)| stream % 4 == 3) {
                spdy.send(stream, flags, &data).await?;
                if flags == FIN {
                    spdy.send(stream - 2, FIN, b"").await?;
                }
            }
        }
    };
    // The streams are: status, input if there is any, output, and errors.
    let (has_input, status) = (query.contains("input=1"), 1);
    let output = if has_input { 5 } else { 3 };
    for _ in 0..3 + u8::from(has_input) {
        while spdy.receive().await?.is_some() {}
    }
    let command = Vec::from_iter(query.split('&').filter_map(|pair| pair.strip_prefix("command="))).join(" ");
    let mut next =
        (if has_input { 0 } else { FIN }, if has_input { Vec::new() } else { format!("{command}\n").into() });
    loop {
        spdy.send(output, next.0, &next.1).await?;
        if next.0 == FIN {
            break;
        }
        next = spdy.receive().await?.map_or((0, Vec::new()), |(_, flags, data)| (flags, data));
    }
    let exit = json!({"causes": [{"reason": "ExitCode", "message": "3"}]});
    let verdict = match command.as_str() {
        "false" => json!({"status": "Failure", "reason": "NonZeroExitCode", "details": exit}),
        _ => json!({"status": "Success"}),
    };
    spdy.send(output + 2, FIN, b"").await?;
    spdy.send(status, FIN, verdict.to_string().as_bytes()).await?;
    loop {
        spdy.receive().await?;
    }
}

struct Spdy(TokioIo<Upgraded>);

impl Spdy {
    /// The next data with its stream and flags, or `None` for a new stream, which it accepts.
    async fn receive(&mut self) -> anyhow::Result<Option<(u32, u8, Vec<u8>)>> {
        loop {
            let (kind, flags_and_length) = (self.0.read_u32().await?, self.0.read_u32().await?);
            let mut data = vec![0; flags_and_length as usize & 0xff_ffff];
            self.0.read_exact(&mut data).await?;
            if kind == SYN_STREAM {
                // No headers, in a zlib stream of stored blocks that starts with the first reply.
                let start: &[u8] = if data[..4] == [0, 0, 0, 1] { &[0x78, 1] } else { &[] };
                let none = [0, 4, 0, 0xfb, 0xff, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff];
                self.send(SYN_REPLY, 0, &[&data[..4], start, &none].concat()).await?;
                return Ok(None);
            } else if kind >> 31 == 0 {
                return Ok(Some((kind, (flags_and_length >> 24) as u8, data)));
            }
        }
    }

    async fn send(&mut self, kind: u32, flags: u8, data: &[u8]) -> anyhow::Result<()> {
        let flags_and_length = u32::from(flags) << 24 | u32::try_from(data.len())?;
        self.0.write_all(&[&kind.to_be_bytes(), &flags_and_length.to_be_bytes(), data].concat()).await?;
        Ok(self.0.flush().await?)
    }
}
