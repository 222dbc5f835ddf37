//! One lazy channel for each etcd server, built from the flags and from the TLS files as they were last read.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use flotilla_client::{grpc_connector, tls};
use rustls::ClientConfig;
use tonic::transport::{Channel, Endpoint};

use super::EtcdOptions;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// etcd hangs up on clients that ping more often than every 5 s.
const PING_INTERVAL: Duration = Duration::from_secs(6);
const PING_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Endpoints {
    pub channels: Vec<Channel>,
    pub credentials: Credentials,
}

/// The PEM text of the CA, the certificate and its key.
#[derive(PartialEq)]
pub struct Credentials([Option<String>; 3]);

impl Endpoints {
    pub fn new(servers: &[String], credentials: Credentials) -> anyhow::Result<Self> {
        ensure!(!servers.is_empty(), "--etcd-servers names no server");
        let tls = credentials.tls()?;
        let connect = |url: &String| {
            channel(url.trim(), tls.as_ref()).with_context(|| format!("cannot use {url:?} in --etcd-servers"))
        };
        Ok(Self { channels: servers.iter().map(connect).collect::<anyhow::Result<_>>()?, credentials })
    }
}

impl Credentials {
    pub fn read(options: &EtcdOptions) -> anyhow::Result<Self> {
        let read = |flag: &str, path: &Option<PathBuf>| {
            let Some(path) = path else { return Ok(None) };
            let pem =
                flotilla_files::read_text(path).with_context(|| format!("cannot read {flag} {}", path.display()))?;
            ensure!(pem.contains("-----BEGIN "), "{flag} {} is not a PEM file", path.display());
            Ok(Some(pem))
        };
        Ok(Self([
            read("--etcd-cafile", &options.ca_file)?,
            read("--etcd-certfile", &options.cert_file)?,
            read("--etcd-keyfile", &options.key_file)?,
        ]))
    }

    fn tls(&self) -> anyhow::Result<Option<ClientConfig>> {
        let (ca, identity) = match &self.0 {
            [None, None, None] => return Ok(None),
            [Some(ca), None, None] => (ca, None),
            [Some(ca), Some(cert), Some(key)] => (ca, Some(tls::identity(cert.as_bytes(), key.as_bytes()))),
            _ => bail!("--etcd-certfile and --etcd-keyfile need each other, and --etcd-cafile"),
        };
        let roots = tls::certificates(ca.as_bytes()).context("--etcd-cafile holds no certificate")?;
        let config = identity.transpose().and_then(|identity| tls::client_config(tls::Trust::Only(&roots), identity));
        config.map(Some).context("check --etcd-cafile, --etcd-certfile and --etcd-keyfile")
    }
}

fn channel(url: &str, tls: Option<&ClientConfig>) -> anyhow::Result<Channel> {
    let (scheme, address) = url.split_once("://").unwrap_or((if tls.is_some() { "https" } else { "http" }, url));
    let endpoint = Endpoint::from_shared(format!("http://{address}"))
        .context("write it like https://10.0.0.11:2379")?
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT);
    match (scheme, tls) {
        ("http", None) => Ok(endpoint.connect_lazy()),
        ("https", Some(tls)) => {
            let endpoint = endpoint.origin(format!("https://{address}").parse()?);
            Ok(endpoint.connect_with_connector_lazy(grpc_connector(tls.clone())))
        }
        ("https", None) => bail!("https needs --etcd-cafile"),
        ("http", Some(_)) => bail!("with --etcd-cafile it must start with https://"),
        _ => bail!("it must start with https:// or http://"),
    }
}
