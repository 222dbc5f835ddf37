//! A real HTTP server that stands for a pod, and clients for the ingress in front of it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::harness::{block_on, eventually};

/// When dropped, it finishes its requests and closes, as a pod does on SIGTERM.
pub struct Origin {
    pub address: SocketAddr,
    /// Requests that have reached it.
    pub hits: Arc<AtomicUsize>,
    _stop: DropGuard,
}

impl Origin {
    pub fn start(greeting: &str) -> Self {
        Self::start_at(([127, 0, 0, 1], crate::harness::free_port()).into(), greeting)
    }

    pub fn start_at(address: SocketAddr, greeting: &str) -> Self {
        Self::start_with(address, greeting, None)
    }

    pub fn start_with(address: SocketAddr, greeting: &str, tls: Option<TlsAcceptor>) -> Self {
        let (stop, hits, greeting) = (CancellationToken::new(), Arc::<AtomicUsize>::default(), greeting.to_owned());
        let this = Self { address, hits: hits.clone(), _stop: stop.clone().drop_guard() };
        let service =
            hyper::service::service_fn(move |request| answer(request, greeting.clone(), hits.fetch_add(1, Relaxed)));
        block_on(async {
            let listener = tokio::net::TcpListener::bind(address).await.unwrap();
            tokio::spawn(async move {
                while let Some(Ok((stream, _))) = stop.run_until_cancelled(listener.accept()).await {
                    let (stop, builder) = (stop.clone(), hyper::server::conn::http1::Builder::new());
                    stream.set_nodelay(true).unwrap();
                    let (tls, service) = (tls.clone(), service.clone());
                    tokio::spawn(async move {
                        let stream = match tls {
                            None => Either::Left(stream),
                            Some(tls) => match tls.accept(stream).into_fallible().await {
                                Ok(stream) => Either::Right(stream),
                                // To close at once could reset its alert away.
                                Err((_, mut stream)) => {
                                    return drop(tokio::io::copy(&mut stream, &mut tokio::io::sink()).await);
                                }
                            },
                        };
                        let mut connection =
                            Box::pin(builder.serve_connection(TokioIo::new(stream), service).with_upgrades());
                        if stop.run_until_cancelled(&mut connection).await.is_none() {
                            connection.as_mut().graceful_shutdown();
                            connection.await.ok();
                        }
                    });
                }
            });
        });
        this
    }
}

async fn answer(
    request: Request<Incoming>,
    greeting: String,
    hit: usize,
) -> io::Result<Response<UnsyncBoxBody<Bytes, io::Error>>> {
    let whole = |text: String| Response::new(Full::from(text).map_err(io::Error::other).boxed_unsync());
    Ok(match request.uri().path() {
        "/headers" => whole(request.headers().iter().map(|(name, value)| format!("{name}={value:?}\n")).collect()),
        "/echo" => Response::new(request.into_body().map_err(io::Error::other).boxed_unsync()),
        path if path.starts_with("/where") => whole(request.uri().to_string()),
        // An authentication service, which answers the status that it is shown.
        "/check" => {
            let header = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap());
            let asked = ["x-original-method", "x-original-url"].map(|name| header(name).unwrap_or_default()).join(" ");
            let head = Response::builder().status(header("authorization").unwrap_or("401")).header("x-user", asked);
            let head = head.header("www-authenticate", "Bearer").header("set-cookie", "session=fresh");
            head.body(whole("private".into()).into_body()).unwrap()
        }
        "/slow" => {
            tokio::time::sleep(Duration::from_millis(20)).await;
            whole(greeting)
        }
        "/hang" => std::future::pending().await,
        "/crash-every-other" if hit.is_multiple_of(2) => return Err(io::Error::other("crashed")),
        "/break-off" => {
            let failure = async {
                tokio::task::yield_now().await;
                Err(io::Error::other("crashed"))
            };
            let frames =
                futures::stream::iter([Ok(Frame::data(Bytes::from("half")))]).chain(futures::stream::once(failure));
            Response::new(StreamBody::new(frames).boxed_unsync())
        }
        "/socket" => {
            assert_eq!(request.headers()["upgrade"], "websocket");
            tokio::spawn(async {
                let (mut reader, mut writer) =
                    tokio::io::split(TokioIo::new(hyper::upgrade::on(request).await.unwrap()));
                tokio::io::copy(&mut reader, &mut writer).await.ok();
                writer.shutdown().await.ok();
            });
            let head = Response::builder().status(101).header("connection", "upgrade").header("upgrade", "websocket");
            head.header("sec-websocket-accept", "proof").body(whole(String::new()).into_body()).unwrap()
        }
        _ => whole(greeting),
    })
}

/// One connection, byte by byte.
pub struct Wire(BufReader<TcpStream>);

impl Wire {
    pub fn open(port: u16) -> Self {
        Self::open_from([127, 0, 0, 1], port)
    }

    pub fn open_from(source: [u8; 4], port: u16) -> Self {
        let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from((source, 0)).into()).unwrap();
        socket.connect(&SocketAddr::from(([127, 0, 0, 1], port)).into()).unwrap();
        let stream = TcpStream::from(socket);
        stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        Self(BufReader::new(stream))
    }

    pub fn send(&mut self, text: &str) -> &mut Self {
        self.0.get_mut().write_all(text.as_bytes()).unwrap();
        self
    }

    /// Everything up to and with `end`.
    #[track_caller]
    pub fn until(&mut self, end: &str) -> String {
        let mut read = Vec::new();
        while !read.ends_with(end.as_bytes()) {
            let size = self.0.read_until(end.as_bytes()[end.len() - 1], &mut read).unwrap();
            assert!(size > 0, "closed before {end:?}, after {:?}", String::from_utf8_lossy(&read));
        }
        String::from_utf8(read).unwrap()
    }

    pub fn until_closed(&mut self) -> String {
        io::read_to_string(&mut self.0).unwrap()
    }

    /// The status and the body of a response with a length.
    pub fn response(&mut self) -> (u16, String) {
        let head = self.until("\r\n\r\n").to_lowercase();
        let length = head.split("content-length: ").nth(1).unwrap().lines().next().unwrap().parse().unwrap();
        (head[9..12].parse().unwrap(), io::read_to_string((&mut self.0).take(length)).unwrap())
    }

    /// `url` is a host and a path.
    pub fn get(&mut self, url: &str) -> (u16, String) {
        let (host, path) = url.split_at(url.find('/').unwrap());
        self.send(&format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n")).response()
    }
}

/// Clients that each keep one connection busy. None of them ever tries again.
pub struct Load {
    stop: Arc<AtomicBool>,
    done: Arc<AtomicUsize>,
    clients: Vec<JoinHandle<()>>,
}

impl Load {
    pub fn start(port: u16, url: &'static str) -> Self {
        let (stop, done) = (Arc::<AtomicBool>::default(), Arc::<AtomicUsize>::default());
        let client = |_| {
            let (stop, done, mut wire) = (stop.clone(), done.clone(), Wire::open(port));
            thread::spawn(move || {
                while !stop.load(Relaxed) {
                    let (status, body) = wire.get(url);
                    assert_eq!(status, 200, "{body}");
                    done.fetch_add(1, Relaxed);
                }
            })
        };
        let load = Self { clients: (0..4).map(client).collect(), stop, done };
        load.goes_on();
        load
    }

    #[track_caller]
    pub fn goes_on(&self) {
        let before = self.done.load(Relaxed);
        eventually("the load goes on", || {
            assert!(!self.clients.iter().any(JoinHandle::is_finished), "a request failed");
            self.done.load(Relaxed) > before + 100
        });
    }

    #[track_caller]
    pub fn ends_with_no_failure(mut self) {
        self.goes_on();
        self.stop.store(true, Relaxed);
        self.clients.drain(..).for_each(|client| client.join().expect("no request failed"));
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
    }
}
