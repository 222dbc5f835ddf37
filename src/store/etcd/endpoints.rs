//! One lazy channel for each etcd server, built from the flags and from the TLS files as they were last read.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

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
            let endpoint = endpoint(url.trim(), tls.as_ref());
            Ok(endpoint.with_context(|| format!("cannot use {url:?} in --etcd-servers"))?.connect_lazy())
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

    fn tls(&self) -> anyhow::Result<Option<ClientTlsConfig>> {
        let trusting = |ca| {
            ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca)).timeout(CONNECT_TIMEOUT).assume_http2(true)
        };
        match &self.0 {
            [None, None, None] => Ok(None),
            [Some(ca), None, None] => Ok(Some(trusting(ca))),
            [Some(ca), Some(cert), Some(key)] => Ok(Some(trusting(ca).identity(Identity::from_pem(cert, key)))),
            _ => bail!("--etcd-certfile and --etcd-keyfile need each other, and --etcd-cafile"),
        }
    }
}

fn endpoint(url: &str, tls: Option<&ClientTlsConfig>) -> anyhow::Result<Endpoint> {
    let url = match tls {
        _ if url.contains("://") => url.to_owned(),
        Some(_) => format!("https://{url}"),
        None => format!("http://{url}"),
    };
    let endpoint = Endpoint::from_shared(url)
        .context("write it like https://10.0.0.11:2379")?
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT);
    match (endpoint.uri().scheme_str(), tls) {
        (Some("http"), None) => Ok(endpoint),
        (Some("https"), Some(tls)) => {
            // tonic would take the brackets of an IPv6 address as part of the name.
            let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']);
            let tls = tls.clone().domain_name(host);
            endpoint.tls_config(tls).context("check --etcd-cafile, --etcd-certfile and --etcd-keyfile")
        }
        (Some("https"), None) => bail!("https needs --etcd-cafile"),
        (Some("http"), Some(_)) => bail!("with --etcd-cafile it must start with https://"),
        _ => bail!("it must start with https:// or http://"),
    }
}
