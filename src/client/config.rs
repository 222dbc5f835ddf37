//! Where a server is, how to trust it, and who to be there.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use http::{HeaderMap, Uri};

use super::Login;

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[derive(Clone)]
pub struct Config {
    pub cluster_url: Uri,
    pub default_namespace: String,
    /// In DER. With `None`, the system's roots are trusted.
    pub root_cert: Option<Vec<Vec<u8>>>,
    /// Takes their place, and is read again as it changes.
    pub root_cert_file: Option<PathBuf>,
    pub accept_invalid_certs: bool,
    pub tls_server_name: Option<String>,
    /// One that is meant for this server. Without it, the environment decides.
    pub proxy_url: Option<Uri>,
    /// The environment's proxy does not apply, as between the replicas of a hub.
    pub is_near: bool,
    /// Requests share HTTP/2 connections if the server offers that. Only for a caller that reads each reply as it comes.
    pub shares_connections: bool,
    pub login: Login,
    /// The `Impersonate-*` headers of each request.
    pub impersonation: HeaderMap,
}

impl Config {
    pub fn new(cluster_url: Uri) -> Self {
        Self {
            cluster_url,
            default_namespace: "default".into(),
            root_cert: None,
            root_cert_file: None,
            accept_invalid_certs: false,
            tls_server_name: None,
            proxy_url: None,
            is_near: false,
            shares_connections: false,
            login: Login::default(),
            impersonation: HeaderMap::new(),
        }
    }

    /// For the cluster of the pod that this runs in, as its service account.
    pub fn in_cluster() -> Result<Self> {
        let [host, port] = ["KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"]
            .map(|name| env::var(name).with_context(|| format!("{name} is not set")));
        let (host, port, files) = (host?, port?, Path::new(SERVICE_ACCOUNT));
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        Ok(Self {
            is_near: true,
            root_cert_file: Some(files.join("ca.crt")),
            login: Login { token_file: Some(files.join("token")), ..Login::default() },
            ..Self::new(format!("https://{host}:{port}").parse()?)
        })
    }

    /// The proxy that requests go through, if any.
    pub fn proxy(&self) -> Result<Option<Uri>> {
        match &self.proxy_url {
            None if !self.is_near => super::proxy::from_environment(&self.cluster_url),
            own => Ok(own.clone()),
        }
    }
}
