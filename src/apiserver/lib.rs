//! The Kubernetes HTTP API, in front of the registry.
//!
//! [`listener`] hands each request to [`pipeline`], which decides whether it may go on, and then to a handler. No
//! handler sees a request that was not authenticated and authorized, except those for health and version.

mod accept;
mod access;
mod action;
mod aggregated;
mod audit;
mod backup;
mod body;
mod cluster_proxy;
mod discovery;
mod enrolment;
mod events;
mod extension;
mod fleet_metrics;
mod health;
mod limits;
mod listener;
mod metrics;
mod openapi;
mod pipeline;
mod query;
mod replica;
mod resources;
mod response;
mod search;
mod survival;
mod tls;
mod tunnel;
mod views;

use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_members::Members;
use flotilla_pki::Keyring;
use flotilla_plan::scope::Scope;
use flotilla_store::registry::Registry;
use ipnet::IpNet;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub use self::access::SignOn;
pub use self::audit::AuditOptions;
pub use self::survival::Survival;
use crate::extension::Aggregator;

#[derive(Clone, Debug)]
pub struct Options {
    /// Zero means no limit.
    pub max_reads_in_flight: u32,
    /// Zero means no limit.
    pub max_writes_in_flight: u32,
    pub audit: Option<AuditOptions>,
    pub sign_on: SignOn,
    /// Whose PROXY headers are believed.
    pub balancers: Vec<IpNet>,
}

impl Options {
    pub const DEFAULT_READS_IN_FLIGHT: u32 = 400;
    pub const DEFAULT_WRITES_IN_FLIGHT: u32 = 200;
}

impl Default for Options {
    fn default() -> Self {
        Self {
            max_reads_in_flight: Self::DEFAULT_READS_IN_FLIGHT,
            max_writes_in_flight: Self::DEFAULT_WRITES_IN_FLIGHT,
            audit: None,
            sign_on: SignOn::default(),
            balancers: Vec::new(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    File(anyhow::Error),
    #[error("cannot set up TLS")]
    Tls(#[from] rustls::Error),
    #[error("cannot store the default roles")]
    Roles(#[from] ApiError),
}

pub struct ApiServer {
    registry: Registry,
    tls: tls::CurrentTls,
    balancers: Vec<IpNet>,
    access: access::Access,
    audit: Option<audit::Audit>,
    aggregator: Aggregator,
    /// The admission that users configure.
    judges: extension::Judges,
    members: Members,
    pods: views::pods::Pods,
    scope: Arc<Scope>,
    survival: Arc<Survival>,
    limits: limits::Limits,
    openapi: openapi::Documents,
    keyring: Arc<Keyring>,
    leaving: CancellationToken,
    stopping: CancellationToken,
}

impl ApiServer {
    /// Once `stopping` is cancelled, the server ends its watches and takes no more connections.
    pub async fn new(
        registry: Registry,
        keyring: Arc<Keyring>,
        options: Options,
        scope: Scope,
        survival: Survival,
        stopping: CancellationToken,
    ) -> Result<Self, StartError> {
        let members = Members::new(registry.clone(), keyring.subscribe());
        let audit = options.audit.as_ref().map(audit::Audit::open).transpose().map_err(StartError::File)?;
        let access = access::Access::install(&registry, keyring.subscribe(), options.sign_on).await?;
        let authorize = access::authorizer(access.rbac.clone());
        let (aggregator, judges) = extension::install(&registry, keyring.subscribe(), authorize).await?;
        Ok(Self {
            audit,
            balancers: options.balancers,
            tls: tls::CurrentTls::new(keyring.clone())?,
            access,
            aggregator,
            judges,
            pods: views::pods::Pods::new(registry.clone(), members.clone()),
            members,
            limits: limits::Limits::new(options.max_reads_in_flight, options.max_writes_in_flight),
            openapi: openapi::Documents::default(),
            scope: Arc::new(scope),
            survival: Arc::new(survival),
            registry,
            keyring,
            leaving: stopping.child_token(),
            stopping,
        })
    }

    /// The way to the members, with the tunnels that end at this server.
    pub fn members(&self) -> Members {
        self.members.clone()
    }

    /// Once this is cancelled the server still serves, but is unready, and sends its clients elsewhere.
    pub fn leaving(&self) -> CancellationToken {
        self.leaving.clone()
    }

    /// Returns when the server has been told to stop and its last connection has closed.
    pub async fn serve(self, listener: TcpListener) {
        let server = Arc::new(self);
        tokio::select! {
            () = listener::serve(server.clone(), listener) => {}
            () = server.aggregator.run() => {}
            () = server.access.providers.run() => {}
        }
    }
}
