//! The rules that span several values of a config file.

use std::collections::HashSet;

use flotilla_api::karmada::endpoints::is_dns_label;
use rustls::pki_types::ServerName;
use serde_saphyr::Spanned;

use super::{Check, Config, Listener, Pool, Protocol, Service};
use crate::backends::Port;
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
    if let Some(file) = &config.kubeconfig {
        require!(config.pools.iter().any(|pool| pool.service.is_some()), file, "no pool has a service to use this for");
    }
    config.pools.iter().try_for_each(|each| pool(each, config))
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

fn pool(pool: &Pool, config: &Config) -> Result<(), Refusal> {
    match &pool.service {
        None => {
            require!(!pool.servers.is_empty(), pool.name, "the pool {} needs servers or a service", pool.name.value)
        }
        Some(each) => service(each, pool, config)?,
    }
    let mut seen = HashSet::new();
    for endpoint in pool.servers.iter().map(|server| &server.address) {
        for address in &endpoint.value.addresses {
            require!(seen.insert(address), endpoint, "{address} is already in this pool: raise its weight instead");
        }
    }
    pool.check.iter().try_for_each(check)
}

fn service(service: &Service, pool: &Pool, config: &Config) -> Result<(), Refusal> {
    let Service { namespace, name, port, weights, standby, .. } = service;
    require!(
        config.kubeconfig.is_some(),
        name,
        "a pool with a service needs the hub's kubeconfig at the top of the file"
    );
    let clusters = weights.keys().chain(standby).map(|cluster| (cluster, name));
    for (text, at) in [namespace, name].map(|at| (&at.value.0, at)).into_iter().chain(clusters) {
        require!(
            is_dns_label(text),
            at,
            "{text:?} is not a name in Kubernetes: use lower case letters, digits and '-'"
        );
    }
    let is_port = match port {
        Port::Number(number) => *number != 0,
        Port::Name(text) => is_dns_label(text) && text.parse::<u64>().is_err(),
    };
    require!(is_port, name, "this service's port must be a number from 1 to 65535, with no quotes, or a port's name");
    for server in &pool.servers {
        require!(server.backup, server.address, "beside a service, a server needs backup: true");
    }
    Ok(())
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
