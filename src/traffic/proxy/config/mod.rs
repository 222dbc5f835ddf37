//! The proxy's config file. One that loads can be served, and every refusal names its line and its fix.

mod refusal;
mod validate;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::num::{NonZeroU8, NonZeroU32};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, anyhow};
use flotilla_api::codec;
use serde::Deserialize;
use serde_saphyr::Spanned;

pub(super) use self::values::{Endpoint, HostPattern, Listen, Name, Network, Time, UrlPath};
use crate::backends::{Policy, Port, Target, Via};

/// More threads than this only pay on hosts that are tuned for it.
const MAX_DEFAULT_THREADS: usize = 16;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    pub(super) threads: Option<Spanned<NonZeroU8>>,
    pub(super) metrics: Option<Spanned<Listen>>,
    #[serde(default = "seconds::<30>")]
    pub(super) drain_timeout: Time,
    /// The hub's, for pools with a `service`.
    pub(super) kubeconfig: Option<Spanned<PathBuf>>,
    pub(super) listeners: Vec<Listener>,
    pub(super) pools: Vec<Pool>,
    #[serde(skip)]
    path: PathBuf,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Listener {
    pub name: Spanned<Name>,
    pub listen: Spanned<Listen>,
    /// Takes what no route does.
    pub pool: Option<Spanned<Name>>,
    #[serde(default)]
    pub routes: Vec<Route>,
    pub max_connections: Option<NonZeroU32>,
    #[serde(default = "seconds::<3600>")]
    pub idle_timeout: Time,
    pub wait_for_hello: Option<Time>,
    #[serde(default)]
    pub accept_proxy_protocol_from: Vec<Network>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Route {
    pub sni: Vec<Spanned<HostPattern>>,
    pub pool: Spanned<Name>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Pool {
    pub name: Spanned<Name>,
    #[serde(default)]
    pub balance: Balance,
    #[serde(default = "seconds::<2>")]
    pub connect_timeout: Time,
    #[serde(default = "two")]
    pub retries: u8,
    pub send_proxy_protocol: Option<ProxyProtocol>,
    pub check: Option<Check>,
    #[serde(default)]
    pub passive: Passive,
    pub service: Option<Service>,
    #[serde(default)]
    pub servers: Vec<Server>,
}

/// An exported Service, whose back ends the hub knows.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Service {
    pub namespace: Spanned<Name>,
    pub name: Spanned<Name>,
    pub port: Port,
    #[serde(default)]
    pub via: Via,
    #[serde(default)]
    pub weights: BTreeMap<String, u32>,
    #[serde(default)]
    pub standby: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Balance {
    #[default]
    RoundRobin,
    LeastConnections,
    SourceHash,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProxyProtocol {
    V1,
    V2,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Check {
    #[serde(rename = "type")]
    pub protocol: Spanned<Protocol>,
    pub path: Option<UrlPath>,
    pub host: Option<Spanned<String>>,
    pub ca_file: Option<Spanned<PathBuf>>,
    #[serde(default)]
    pub insecure_skip_verify: bool,
    #[serde(default = "seconds::<2>")]
    pub interval: Time,
    #[serde(default = "seconds::<2>")]
    pub timeout: Time,
    #[serde(default = "times::<3>")]
    pub fall: NonZeroU8,
    #[serde(default = "times::<2>")]
    pub rise: NonZeroU8,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Protocol {
    Tcp,
    Http,
    Https,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Passive {
    /// Zero turns passive checks off.
    pub failures: u32,
    pub cooldown: Time,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Server {
    pub address: Spanned<Endpoint>,
    #[serde(default = "one")]
    pub weight: u16,
    #[serde(default)]
    pub backup: bool,
}

impl Config {
    /// Reads and checks a file, and looks up its host names.
    pub fn load(path: &Path) -> Result<Self> {
        let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        Self::parse(&bytes, path)
    }

    pub(super) fn parse(bytes: &[u8], path: &Path) -> Result<Self> {
        let in_file = |problem: String| anyhow!("{}: {problem}", path.display());
        let text = codec::text(bytes).map_err(|error| in_file(error.to_string()))?;
        let documents: Vec<Self> =
            serde_saphyr::from_str_multiple(&text).map_err(|error| in_file(refusal::describe(&error, &text)))?;
        let [mut config]: [Self; 1] = documents.try_into().map_err(|all: Vec<_>| {
            in_file(format!("it must hold one YAML document, with listeners and pools, not {}", all.len()))
        })?;
        config.path = path.to_owned();
        let authorities = config.pools.iter_mut().filter_map(|pool| pool.check.as_mut()?.ca_file.as_mut());
        for file in authorities.chain(&mut config.kubeconfig) {
            file.value = path.with_file_name("").join(&file.value);
        }
        validate::config(&config).map_err(|(line, problem)| anyhow!("{}: {problem}", config.place(line)))?;
        Ok(config)
    }

    pub(super) fn threads(&self) -> usize {
        match &self.threads {
            Some(threads) => threads.value.get().into(),
            None => thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_DEFAULT_THREADS)),
        }
    }

    pub(super) fn place(&self, line: u64) -> String {
        format!("{}: line {line}", self.path.display())
    }

    pub(super) fn cannot_listen(&self, listen: &Spanned<Listen>) -> String {
        format!("{}: cannot listen on {}", self.place(listen.referenced.line()), listen.value.0)
    }
}

impl Pool {
    pub fn target(&self) -> Option<Target> {
        let Service { namespace, name, port, via, weights, standby } = self.service.clone()?;
        Some(Target {
            namespace: namespace.value.0.into(),
            service: name.value.0.into(),
            port,
            policy: Policy { via, weights, standby }.into(),
            host: None,
        })
    }
}

impl Default for Passive {
    fn default() -> Self {
        Self { failures: 3, cooldown: seconds::<10>() }
    }
}

fn seconds<const N: u64>() -> Time {
    Time(Duration::from_secs(N))
}

fn times<const N: u8>() -> NonZeroU8 {
    const { NonZeroU8::new(N).unwrap() }
}

fn one() -> u16 {
    1
}

fn two() -> u8 {
    2
}

#[cfg(test)]
mod tests;
