//! `flotilla proxy` between plain sockets.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use parking_lot::Mutex;
use socket2::SockRef;

use crate::harness::{Hub, Pki, Process, eventually, flotilla, free_port, scratch};

const BINARY: &str = env!("CARGO_BIN_EXE_flotilla");
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Proxy {
    process: Process,
    file: PathBuf,
    head: String,
    pub port: u16,
    metrics: u16,
    systemd: UnixDatagram,
}

impl Proxy {
    /// `listener` is more keys for the one listener, whose pool is `main`.
    fn start(listener: &str, pools: &str) -> Self {
        Self::start_with("", listener, pools)
    }

    /// `head` is lines for the top of the file.
    pub fn start_with(head: &str, listener: &str, pools: &str) -> Self {
        let dir = scratch("proxy");
        let (file, socket, port, metrics) = (dir.join("proxy.yaml"), dir.join("notify"), free_port(), free_port());
        fs::write(&file, head.to_owned() + &config(port, metrics, listener, pools)).unwrap();
        let systemd = UnixDatagram::bind(&socket).unwrap();
        systemd.set_read_timeout(Some(PATIENCE)).unwrap();
        let notify = format!("NOTIFY_SOCKET={}", socket.display());
        let process = Process::start("env", [&notify, BINARY, "proxy", "--config", file.to_str().unwrap()]);
        let proxy = Self { process, file, head: head.into(), port, metrics, systemd };
        proxy.notification("READY=1");
        proxy
    }

    /// Returns what the proxy then tells systemd.
    pub fn reload(&self, listener: &str, pools: &str) -> String {
        fs::write(&self.file, self.head.clone() + &config(self.port, self.metrics, listener, pools)).unwrap();
        self.process.signal("HUP");
        self.notification("READY=1")
    }

    fn notification(&self, state: &str) -> String {
        let mut bytes = [0; 1024];
        loop {
            let count = self.systemd.recv(&mut bytes).unwrap();
            if bytes.starts_with(state.as_bytes()) {
                return String::from_utf8_lossy(&bytes[..count]).into();
            }
        }
    }

    fn connect(&self) -> TcpStream {
        connect(self.port)
    }

    /// A new connection, and the name of the server that took it.
    pub fn visit(&self) -> (TcpStream, char) {
        let mut stream = self.connect();
        let name = char::from(take(&mut stream, 1)[0]);
        (stream, name)
    }

    pub fn visits(&self, count: usize) -> String {
        (0..count).map(|_| self.visit().1).collect()
    }

    pub fn metrics(&self) -> String {
        let (mut stream, mut page) = (connect(self.metrics), String::new());
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut page).unwrap();
        page
    }

    /// The value of the first series with this name whose labels have `label`.
    fn metric(&self, name: &str, label: impl ToString) -> u64 {
        let (page, name) = (self.metrics(), format!("flotilla_proxy_{name}"));
        let line = page.lines().find(|line| line.starts_with(&name) && line.contains(&label.to_string()));
        line.unwrap_or_else(|| panic!("no {name} in {page}")).rsplit(' ').next().unwrap().parse().unwrap()
    }
}

fn config(port: u16, metrics: u16, listener: &str, pools: &str) -> String {
    format!(
        "threads: 2\nmetrics: 127.0.0.1:{metrics}\n\
         listeners: [{{name: front, listen: 127.0.0.1:{port}, pool: main, {listener}}}]\npools: [{pools}]\n"
    )
}

/// The pool `main`, with more keys for it and for each server.
fn pool(keys: &str, servers: &[(u16, &str)]) -> String {
    let servers = Vec::from_iter(servers.iter().map(|(port, keys)| format!("{{address: 127.0.0.1:{port}, {keys}}}")));
    format!("{{name: main, servers: [{}], {keys}}}", servers.join(", "))
}

fn connect(port: u16) -> TcpStream {
    let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

fn server(serve: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> u16 {
    let (listener, serve) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(serve));
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for (stream, serve) in listener.incoming().flatten().zip(std::iter::repeat(serve)) {
            thread::spawn(move || serve(stream));
        }
    });
    port
}

/// Says its name, and then echoes.
pub fn echo(name: char) -> u16 {
    server(move |stream| write!(&stream, "{name}").and_then(|()| io::copy(&mut &stream, &mut &stream).map(drop)))
}

fn take(stream: &mut TcpStream, count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count];
    stream.read_exact(&mut bytes).unwrap();
    bytes
}

#[track_caller]
pub fn assert_echoes(stream: &mut TcpStream) {
    stream.write_all(b"ping").unwrap();
    assert_eq!(take(stream, 4), b"ping");
}

#[track_caller]
fn assert_ends(stream: &mut TcpStream, expected: Result<usize, ErrorKind>) {
    assert_eq!(stream.read(&mut [0]).map_err(|error| error.kind()), expected);
}

#[test]
fn weights_are_exact_and_a_reload_drains_without_dropping() {
    let (a, b) = (echo('a'), echo('b'));
    let proxy = Proxy::start("", &pool("", &[(a, "weight: 70"), (b, "weight: 30")]));
    let mut held = Vec::from_iter((0..100).map(|_| proxy.visit()));
    assert_eq!(held.iter().filter(|(_, name)| *name == 'a').count(), 70);
    assert_eq!(proxy.metric("server_open_connections", b), 30);

    proxy.reload("", &pool("", &[(a, "weight: 0"), (echo('c'), "")]));
    assert_eq!(proxy.visits(4), "cccc");
    held.iter_mut().for_each(|(stream, _)| assert_echoes(stream));
    eventually("bytes are counted", || proxy.metric("server_sent_bytes_total", a) == 70 * 4);
    drop(held);
    eventually("all are closed", || proxy.metric("listener_open_connections", "front") == 0);
}

#[test]
fn no_connection_fails_during_reloads() {
    let pools = pool("", &[(echo('a'), "")]);
    let proxy = Proxy::start("", &pools);
    thread::scope(|scope| {
        let visitor = scope.spawn(|| proxy.visits(1000));
        while !visitor.is_finished() {
            proxy.reload("", &pools);
        }
        assert_eq!(visitor.join().unwrap(), "a".repeat(1000));
    });
}

#[test]
fn a_bad_config_is_refused_with_its_line_and_the_old_one_stays() {
    let proxy = Proxy::start("", &pool("", &[(echo('a'), "")]));
    let check = ["proxy", "--config", proxy.file.to_str().unwrap(), "--check"];
    assert!(flotilla(&check).ok().contains("is valid"));
    assert!(flotilla(&check[..3]).err().contains("line 3: cannot listen on"));

    let b = echo('b');
    assert!(proxy.reload("", &pool("", &[(b, "weight: heavy")])).contains("line 4"));
    assert!(flotilla(&check).err().contains("line 4"));
    let taken = format!("}}, {{name: taken, listen: 127.0.0.1:{}, pool: main", echo('c'));
    assert!(proxy.reload(&taken, &pool("", &[(b, "")])).contains("line 3: cannot listen on"));
    assert_eq!((proxy.visits(2).as_str(), proxy.metric("last_reload_failed", "")), ("aa", 1));
}

#[test]
fn a_failed_connect_is_retried_elsewhere_and_suspends_the_server() {
    let (down, backup) = (free_port(), echo('b'));
    let proxy = Proxy::start("", &pool("passive: {cooldown: 1h}", &[(down, ""), (backup, "backup: true")]));
    assert_eq!(proxy.visits(6), "bbbbbb");
    assert_eq!(proxy.metric("server_connect_failures_total", down), 3);

    proxy.reload("", &pool("", &[(down, "")]));
    assert_ends(&mut proxy.connect(), Ok(0));
    assert_eq!(proxy.metric("listener_cut_connections_total", "no_server"), 1);
}

#[test]
fn a_connect_that_hangs_times_out() {
    // With its queue full, a listener drops SYNs as a dead host would.
    let full = TcpListener::bind("127.0.0.1:0").unwrap();
    SockRef::from(&full).listen(0).unwrap();
    let port = full.local_addr().unwrap().port();
    let _queued = connect(port);
    let proxy = Proxy::start("", &pool("connectTimeout: 300ms", &[(port, ""), (echo('b'), "backup: true")]));
    assert_eq!(proxy.visits(1), "b");
}

#[test]
fn a_server_that_shuts_down_keeps_its_connections_and_a_dead_one_loses_them() {
    let reply = Arc::new(Mutex::new("200 OK\r\n\r\n"));
    let answer = reply.clone();
    let port = server(move |stream| {
        for line in BufReader::new(&stream).lines() {
            match line?.as_str() {
                "" => return write!(&stream, "HTTP/1.0 {}", answer.lock()),
                "who" => write!(&stream, "a")?,
                _ => {}
            }
        }
        Ok(())
    });
    let ask = |stream: &mut TcpStream| stream.write_all(b"who\n").map(|()| take(stream, 1)).unwrap();
    let proxy = Proxy::start("", &pool("check: {type: http, interval: 20ms, timeout: 20s}", &[(port, "")]));
    let mut stream = proxy.connect();
    assert_eq!(ask(&mut stream), b"a");

    *reply.lock() = "500 No\r\n\r\n[-]shutdown failed: reason withheld";
    eventually("it drains", || proxy.metric("server_up", port) == 0);
    assert_eq!(ask(&mut stream), b"a");
    *reply.lock() = "500 No\r\n\r\n";
    assert_ends(&mut stream, Err(ErrorKind::ConnectionReset));
    assert_ends(&mut proxy.connect(), Ok(0));
    *reply.lock() = "200 OK\r\n\r\n";
    eventually("it rises", || proxy.metric("server_up", port) == 1);
    assert_eq!(ask(&mut proxy.connect()), b"a");
}

#[test]
fn an_https_check_verifies_the_certificate() {
    let hub = Hub::start();
    let port = hub.url().rsplit(':').next().unwrap().parse().unwrap();
    let ours = format!("caFile: {}", hub.data_dir.join("pki/ca.crt").display());
    let other = format!("caFile: {}", Pki::generate().ca);
    for (trust, state) in [(&*ours, "is up"), (&other, "is dead: invalid peer"), ("insecureSkipVerify: true", "is up")]
    {
        let proxy = Proxy::start("", &pool(&format!("check: {{type: https, {trust}}}"), &[(port, "")]));
        eventually(state, || proxy.process.log().contains(state));
    }
}

#[test]
fn large_streams_survive_back_pressure_and_half_close() {
    let data = Vec::from_iter((0..6_000_000u32).flat_map(u32::to_le_bytes));
    // It answers only once the client has finished, and so fills every buffer on the way back.
    let port = server(|mut stream| {
        let mut all = Vec::new();
        stream.read_to_end(&mut all).and_then(|_| stream.write_all(&all))
    });
    let proxy = Proxy::start("", &pool("", &[(port, "")]));
    thread::scope(|scope| {
        for length in [0, 1, 32 << 10, 100_001, data.len(), data.len() - 1] {
            let (mut stream, sent) = (proxy.connect(), &data[..length]);
            scope.spawn(move || {
                stream.write_all(sent).and_then(|()| stream.shutdown(Shutdown::Write)).unwrap();
                let mut received = Vec::new();
                stream.read_to_end(&mut received).unwrap();
                assert!(received == sent, "{} bytes came back for {length}", received.len());
            });
        }
    });
}

#[test]
fn a_servers_half_close_and_reset_reach_the_client() {
    let port = server(|mut stream| {
        if take(&mut stream, 1) == b"h" {
            stream.shutdown(Shutdown::Write)?;
            return io::copy(&mut stream, &mut io::sink()).map(drop);
        }
        SockRef::from(&stream).set_linger(Some(Duration::ZERO))
    });
    let proxy = Proxy::start("", &pool("", &[(port, "")]));
    let (mut half, mut reset) = (proxy.connect(), proxy.connect());
    half.write_all(b"h").unwrap();
    assert_ends(&mut half, Ok(0));
    half.write_all(b"more").unwrap();
    eventually("the other direction stays open", || proxy.metric("server_sent_bytes_total", port) == 5);
    reset.write_all(b"r").unwrap();
    assert_ends(&mut reset, Err(ErrorKind::ConnectionReset));
}

#[test]
fn bytes_after_an_urgent_mark_are_not_lost() {
    let proxy = Proxy::start("", &pool("", &[(echo('a'), "")]));
    let (mut stream, mut received) = (proxy.visit().0, String::new());
    proxy.process.signal("STOP");
    stream.write_all(b"before ").unwrap();
    SockRef::from(&stream).send_out_of_band(b"!").unwrap();
    stream.write_all(b"after").and_then(|()| stream.shutdown(Shutdown::Write)).unwrap();
    proxy.process.signal("CONT");
    stream.read_to_string(&mut received).unwrap();
    assert_eq!(received, "before after");
}

#[test]
fn the_server_name_picks_the_pool_and_silent_clients_reach_none() {
    let shop = format!("{{name: shop, servers: [address: 127.0.0.1:{}]}}", echo('s'));
    let routes = "routes: [{sni: ['*.shop.test'], pool: shop}]";
    let pools = format!("{shop}, {}", pool("", &[(echo('m'), "")]));
    let proxy = Proxy::start(routes, &pools);
    for (host, name) in [("eu.shop.test", b"s"), ("other.test", b"m")] {
        let tls = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions();
        let tls = tls.unwrap().with_root_certificates(rustls::RootCertStore::empty());
        let client = rustls::ClientConnection::new(tls.with_no_client_auth().into(), host.try_into().unwrap());
        let (mut stream, mut hello) = (proxy.connect(), Vec::new());
        client.unwrap().write_tls(&mut hello).unwrap();
        stream.set_nodelay(true).unwrap();
        hello.chunks(7).for_each(|chunk| stream.write_all(chunk).unwrap());
        assert_eq!(take(&mut stream, 1 + hello.len()), [&name[..], &hello].concat());
    }
    proxy.reload("waitForHello: 50ms", &pools);
    assert_ends(&mut proxy.connect(), Ok(0));
}

#[test]
fn the_proxy_protocol_is_believed_only_from_listed_peers() {
    let pools = pool("sendProxyProtocol: v1", &[(echo('a'), "")]);
    let header = "PROXY TCP4 192.0.2.7 192.0.2.8 1234 443\r\n";
    let proxy = Proxy::start("", &pools);
    let seen = || {
        let (mut stream, mut seen) = (proxy.connect(), String::new());
        write!(stream, "{header}data").and_then(|()| stream.shutdown(Shutdown::Write)).unwrap();
        stream.read_to_string(&mut seen).unwrap();
        (seen, stream.local_addr().unwrap().port())
    };
    let (text, port) = seen();
    assert_eq!(text, format!("aPROXY TCP4 127.0.0.1 127.0.0.1 {port} {}\r\n{header}data", proxy.port));
    proxy.reload("acceptProxyProtocolFrom: [127.0.0.0/8]", &pools);
    assert_eq!(seen().0, format!("a{header}data"));
}

#[test]
fn the_limit_and_the_idle_timeout_close_connections() {
    let pools = pool("", &[(echo('a'), "")]);
    let proxy = Proxy::start("maxConnections: 2", &pools);
    let mut held = [proxy.visit().0, proxy.visit().0];
    assert_ends(&mut proxy.connect(), Ok(0));
    held.iter_mut().for_each(assert_echoes);

    proxy.reload("idleTimeout: 500ms", &pools);
    assert_ends(&mut proxy.visit().0, Ok(0));
    assert_eq!(["limit", "idle"].map(|reason| proxy.metric("listener_cut_connections_total", reason)), [1, 1]);
}

#[test]
fn sigterm_lets_open_connections_finish() {
    let mut proxy = Proxy::start("", &pool("", &[(echo('a'), "")]));
    let mut stream = proxy.visit().0;
    proxy.process.signal("TERM");
    proxy.notification("STOPPING=1");
    eventually("it stops listening", || TcpStream::connect(("127.0.0.1", proxy.port)).is_err());
    assert_echoes(&mut stream);
    drop(stream);
    eventually("it exits", || !proxy.process.is_running());
}
