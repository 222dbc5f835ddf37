//! One control plane: starts its parts in order, and stops them in reverse.
//!
//! It keeps no global state and handles no signals, so a process can run several.

mod address;
mod backups;
mod capacity;
mod fleet;
mod in_process;
mod leader;
mod open_files;
mod part;
mod renewal;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use flotilla_agent::estimator::grpc::Remotes;
use flotilla_agent::estimator::{self, Estimators};
use flotilla_apiserver::{self as apiserver, ApiServer};
use flotilla_controllers as controllers;
use flotilla_pki::{self as pki, AltName, Keyring, ServerUrl};
use flotilla_store::registry::{PlacementWarnings, Registry};
use flotilla_store::{self as store, Store};
use futures::future::LocalBoxFuture;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub use self::backups::Schedule;
use self::part::Part;

pub struct Config {
    /// Port 0 takes any free one.
    pub listen: SocketAddr,
    /// More names for the serving certificate.
    pub tls_names: Vec<AltName>,
    /// The URLs for `admin.kubeconfig`. With none, it names the local address.
    pub advertised: Vec<ServerUrl>,
    /// How long it goes on serving after it has said that it will stop.
    pub shutdown_delay: Duration,
    pub store: store::Options,
    pub backups: Schedule,
    pub api: apiserver::Options,
    pub controllers: controllers::Config,
    pub remote_estimators: estimator::grpc::Settings,
}

impl Config {
    /// The embedded store in `data_dir`, served on a free loopback port.
    pub fn local(data_dir: PathBuf) -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            tls_names: Vec::new(),
            advertised: Vec::new(),
            shutdown_delay: Duration::ZERO,
            store: store::Options { data_dir, ..Default::default() },
            backups: Schedule::default(),
            api: apiserver::Options::default(),
            controllers: controllers::Config::default(),
            remote_estimators: estimator::grpc::Settings::default(),
        }
    }
}

pub struct Server {
    url: String,
    kubeconfig: PathBuf,
    store: Store,
    /// Renewals and backups.
    chores: AbortOnDropHandle<()>,
    leaving: CancellationToken,
    shutdown_delay: Duration,
    api: Part,
    controllers: Part,
}

impl Server {
    /// Returns once requests are served.
    pub fn start(config: Config) -> LocalBoxFuture<'static, Result<Self>> {
        Box::pin(async move {
            // First, because it locks the data directory and checks what is in it: if either fails, nothing has changed.
            let store = Store::open(&config.store).await?;
            let started = Self::start_on(store.clone(), config).await;
            if started.is_err() {
                store.close().await;
            }
            started
        })
    }

    async fn start_on(store: Store, mut config: Config) -> Result<Self> {
        let estimators = Arc::new(Estimators::default());
        let remote = Remotes::new(config.remote_estimators)?;

        let data_dir = &config.store.data_dir;
        let listener = address::bind(config.listen).await?;
        let bound = listener.local_addr()?;
        let urls = if config.advertised.is_empty() { vec![address::url(bound)] } else { config.advertised };
        let names = address::names(bound, &urls, config.tls_names);
        let keyring = Arc::new(Keyring::open(data_dir.join(pki::DIRECTORY), names)?);
        let registry = Registry::open(store.clone()).await.context("cannot store the built-in namespaces")?;

        registry.admit_with(Arc::new(controllers::interpreters::ScriptChecks));
        registry.admit_with(Arc::new(controllers::UndoChecks));
        registry.admit_with(Arc::new(PlacementWarnings(flotilla_store::Tenants::new(registry.cache()))));
        registry.admit_with(Arc::new(controllers::HostClaims::new(registry.cache())));
        let scope = config.controllers.scope.clone();
        let claims = controllers::ClaimWarnings::new(registry.cache(), scope.clone());

        let stop_api = CancellationToken::new();
        let survival =
            apiserver::Survival::new(config.controllers.moves.clone(), controllers::interpreters::built_in_vitals());
        let api =
            ApiServer::new(registry.clone(), keyring.clone(), config.api, scope, survival, stop_api.clone()).await?;
        let sources = capacity::Sources::new(estimators.clone(), remote, api.members(), store.cache().clone());
        config.controllers.scheduling.capacity = Arc::new(sources);
        // After the checks of rights, so that a refused policy tells its author nothing of what exists.
        registry.admit_with(Arc::new(claims));
        registry.admit_with(Arc::new(controllers::QuotaWarnings::new(registry.cache())));
        // Last, so that whoever waits for this file finds a server that answers.
        let (url, kubeconfig) = (address::url(bound).to_string(), data_dir.join(pki::ADMIN_KUBECONFIG));
        keyring.current().write_admin_kubeconfig(&kubeconfig, &urls)?;
        let renewal = renewal::run(keyring.clone(), kubeconfig.clone(), urls);
        let backups = backups::run(store.clone(), config.backups, data_dir.clone());
        let chores = AbortOnDropHandle::new(tokio::spawn(async { tokio::join!(renewal, backups).0 }));
        let (leaving, shutdown_delay) = (api.leaving(), config.shutdown_delay);
        let members = api.members();
        let api = Part::spawn(stop_api, api.serve(listener));

        let stop_leading = CancellationToken::new();
        let leading = leader::run(
            store.clone(),
            registry,
            keyring,
            config.controllers,
            leader::Reach { estimators, members },
            config.store.etcd,
            stop_leading.clone(),
        );
        Ok(Self {
            url,
            kubeconfig,
            store,
            chores,
            leaving,
            shutdown_delay,
            api,
            controllers: Part::spawn(stop_leading, leading),
        })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn kubeconfig_path(&self) -> &Path {
        &self.kubeconfig
    }

    /// Serves until `stop` resolves or a part dies, and then shuts down.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<()> {
        let dead = tokio::select! {
            () = stop => None,
            () = self.api.ended() => Some("API server"),
            () = self.controllers.ended() => Some("controllers"),
        };
        self.shutdown().await;
        match dead {
            Some(part) => bail!("the {part} stopped by itself, which is a bug: the log above says where"),
            None => Ok(()),
        }
    }

    /// Goes unready, hands over the leadership, lets requests in flight finish, and frees the data directory.
    pub async fn shutdown(self) {
        self.leaving.cancel();
        tokio::join!(self.controllers.stop(), tokio::time::sleep(self.shutdown_delay));
        self.api.stop().await;
        self.chores.abort();
        self.store.close().await;
    }
}
