//! TLS to back ends. Routes with the same terms share their connections, and no others do.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use flotilla_client::tls::{self, client_config_for};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use rustls::sign::CertifiedKey;
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::ingress::secrets::Authorities;

/// rustls alone would read 4 KiB at a time.
const READ_BYTES: usize = 64 * 1024;

#[derive(Clone)]
pub struct Terms {
    pub trust: Trust,
    /// The certificate must have this name, unless there are `alternatives`.
    pub name: String,
    pub sends_name: bool,
    /// Host names or URIs, of which the certificate must have one.
    pub alternatives: Vec<String>,
    pub identity: Option<Arc<CertifiedKey>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Trust {
    System,
    Only(Arc<Authorities>),
    Anyone,
}

pub struct BackendTls {
    /// Never 0, and never used for other terms.
    pub id: u64,
    connector: TlsConnector,
    name: ServerName<'static>,
}

#[derive(Default)]
pub struct Connectors {
    /// The system's CAs take a while to load, so many names share a config.
    configs: HashMap<ConfigKey, Arc<ClientConfig>>,
    named: HashMap<(ConfigKey, String), Arc<BackendTls>>,
    last_id: u64,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct ConfigKey {
    trust: Trust,
    sends_name: bool,
    alternatives: Vec<String>,
    /// The certificate's address in memory, which the config keeps from being used again.
    identity: usize,
}

impl Connectors {
    pub fn get(
        &mut self,
        Terms { trust, name, sends_name, alternatives, identity }: Terms,
    ) -> Result<Arc<BackendTls>, String> {
        let address = identity.as_ref().map_or(0, |identity| Arc::as_ptr(identity).addr());
        let key = (ConfigKey { trust, sends_name, alternatives, identity: address }, name);
        if let Some(known) = self.named.get(&key) {
            return Ok(known.clone());
        }
        let name = ServerName::try_from(key.1.clone()).map_err(|_| format!("{} is not a host name", key.1))?;
        let config = match self.configs.get(&key.0) {
            Some(config) => config.clone(),
            None => Arc::new(key.0.config(identity)?),
        };
        self.configs.insert(key.0.clone(), config.clone());
        self.last_id += 1;
        Ok(self
            .named
            .entry(key)
            .or_insert(Arc::new(BackendTls { id: self.last_id, connector: config.into(), name }))
            .clone())
    }

    pub fn forget_unused(&mut self) {
        self.named.retain(|_, tls| Arc::strong_count(tls) > 1);
        self.configs.retain(|_, config| Arc::strong_count(config) > 1);
    }
}

impl ConfigKey {
    fn config(&self, identity: Option<Arc<CertifiedKey>>) -> Result<ClientConfig, String> {
        let trust = match &self.trust {
            Trust::System => tls::Trust::System,
            Trust::Only(authorities) => tls::Trust::Only(&authorities.certificates),
            Trust::Anyone => tls::Trust::Anyone,
        };
        let mut config = client_config_for(trust, None, self.alternatives.clone()).map_err(|why| why.to_string())?;
        config.enable_sni = self.sends_name;
        if let Some(identity) = identity {
            config.client_auth_cert_resolver = Arc::new(rustls::sign::SingleCertAndKey::from(identity));
        }
        Ok(config)
    }
}

impl BackendTls {
    pub async fn connect(&self, stream: TcpStream, is_http2: bool) -> io::Result<TlsStream<BufReader<TcpStream>>> {
        let protocol = if is_http2 { "h2" } else { "http/1.1" };
        let stream = BufReader::with_capacity(READ_BYTES, stream);
        self.connector.with_alpn(vec![protocol.into()]).connect(self.name.clone(), stream).await
    }
}
