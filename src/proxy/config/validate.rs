//! The rules that span several values of a config file.

use std::collections::HashSet;

use rustls::pki_types::ServerName;
use serde_saphyr::Spanned;

use super::{Check, Config, Listener, Pool, Protocol};
use crate::proxy::check;

/// A line, and what is wrong there.
type Refusal = (u64, String);

macro_rules! require {
    ($condition:expr, $at:expr, $($problem:tt)*) => {
        if !$condition {
            return Err(($at.referenced.line(), format!($($problem)*)));
        }
    };
}

pub(super) fn config(config: &Config) -> Result<(), Refusal> {
    if config.listeners.is_empty() {
        return Err((1, "listeners must not be empty".into()));
    }
    distinct("listener", config.listeners.iter().map(|listener| &listener.name))?;
    distinct("pool", config.pools.iter().map(|pool| &pool.name))?;

    let listens = Vec::from_iter(config.listeners.iter().map(|listener| &listener.listen).chain(&config.metrics));
    for (index, listen) in listens.iter().enumerate() {
        for earlier in &listens[..index] {
            let (a, b) = (listen.value.0, earlier.value.0);
            let any_host = a.is_ipv4() == b.is_ipv4() && (a.ip().is_unspecified() || b.ip().is_unspecified());
            let overlap = a == b || (any_host && a.port() == b.port());
            require!(!overlap, listen, "{a} is already taken by line {}", earlier.referenced.line());
        }
    }
    config.listeners.iter().try_for_each(|each| listener(each, config))?;
    config.pools.iter().try_for_each(pool)
}

fn distinct<'a>(kind: &str, names: impl Iterator<Item = &'a Spanned<super::Name>>) -> Result<(), Refusal> {
    let mut seen = HashSet::new();
    for name in names {
        require!(seen.insert(&name.value), name, "there is already a {kind} named {}", name.value);
    }
    Ok(())
}

fn listener(listener: &Listener, config: &Config) -> Result<(), Refusal> {
    let Listener { name, listen, pool, routes, .. } = listener;
    require!(pool.is_some() || !routes.is_empty(), name, "the listener {} needs a pool or routes", name.value);
    for name in pool.iter().chain(routes.iter().map(|route| &route.pool)) {
        let Some(pool) = config.pools.iter().find(|pool| pool.name.value == name.value) else {
            return Err((name.referenced.line(), format!("there is no pool named {}", name.value)));
        };
        for address in pool.servers.iter().map(|server| &server.address) {
            let loops = address.value.addresses.iter().any(|address| listen.value.covers(*address));
            require!(!loops, address, "this server is the listener {} itself", listener.name.value);
        }
    }
    let mut seen = HashSet::new();
    for route in routes {
        require!(!route.sni.is_empty(), route.pool, "this route's sni must not be empty");
        for host in &route.sni {
            require!(seen.insert(&host.value), host, "there is already a route for {}", host.value.0);
        }
    }
    Ok(())
}

fn pool(pool: &Pool) -> Result<(), Refusal> {
    require!(!pool.servers.is_empty(), pool.name, "the pool {} needs servers", pool.name.value);
    let mut seen = HashSet::new();
    for endpoint in pool.servers.iter().map(|server| &server.address) {
        for address in &endpoint.value.addresses {
            require!(seen.insert(address), endpoint, "{address} is already in this pool: raise its weight instead");
        }
    }
    pool.check.iter().try_for_each(check)
}

fn check(check: &Check) -> Result<(), Refusal> {
    let Check { protocol, path, host, ca_file, insecure_skip_verify, .. } = check;
    if protocol.value == Protocol::Https {
        let chosen = ca_file.is_some() != *insecure_skip_verify;
        require!(chosen, protocol, "an https check needs either caFile or insecureSkipVerify: true");
    } else {
        let has_tls = ca_file.is_some() || *insecure_skip_verify;
        require!(!has_tls, protocol, "caFile and insecureSkipVerify need type: https");
    }
    let has_request = path.is_some() || host.is_some();
    require!(protocol.value != Protocol::Tcp || !has_request, protocol, "path and host need type: http or https");
    if let Some(host) = host {
        require!(ServerName::try_from(host.value.as_str()).is_ok(), host, "{:?} is not a host name", host.value);
    }
    if let Some(file) = ca_file {
        check::roots(&file.value).map_err(|error| (file.referenced.line(), format!("{error:#}")))?;
    }
    Ok(())
}
