//! `flotilla init`: writes the bundles of a highly available hub, and with `--ssh` installs them.

use std::io::{self, Write};
use std::net::Ipv6Addr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use flotilla_ops::text::export_line;
use flotilla_pki::{AltName, ServerUrl};

use super::console::say;
use crate::install::{Cluster, Init, Node, Origin, OuterEtcd, Ports, Rollout, Ssh};

/// Write a bundle for each node of a highly available hub, and with --ssh install, replace or upgrade the nodes
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  flotilla init --node a=192.0.2.11 --node b=192.0.2.12 --node c=192.0.2.13 --endpoint hub.example.com")]
pub struct Args {
    /// A node's name, and the address at which the others reach it; repeat it for each
    #[arg(long, value_name = "NAME=IP", required = true, value_delimiter = ',')]
    node: Vec<Node>,

    /// DNS name or floating address for the nodes [default: kubeconfigs name each node]
    #[arg(long, value_name = "HOST[:PORT]")]
    endpoint: Option<String>,

    /// More DNS names or IP addresses for the serving certificates
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    tls_san: Vec<AltName>,

    /// Where the bundles go. Keys that are there already are kept
    #[arg(long, value_name = "DIR", default_value = "flotilla-ha")]
    out: PathBuf,

    /// Install the bundles and this program on the nodes, one at a time. It needs root or sudo there
    #[arg(long, help_heading = "Over ssh")]
    ssh: bool,

    /// Whom to log in as [default: what ssh's settings say]
    #[arg(long, value_name = "USER", requires = "ssh", help_heading = "Over ssh")]
    ssh_user: Option<String>,

    /// Start the new nodes from this backup. It needs the keys in --out, or --keys-from
    #[arg(long, value_name = "FILE", requires = "ssh", help_heading = "Over ssh")]
    restore: Option<PathBuf>,

    /// Take all keys from a copy of a hub's data directory, so that its kubeconfigs and backups stay good
    #[arg(long, value_name = "DIR", conflicts_with = "ca_cert", help_heading = "Existing keys")]
    keys_from: Option<PathBuf>,

    /// Sign serving and client certificates with this CA
    #[arg(long, value_name = "FILE", requires = "ca_key", help_heading = "Existing keys")]
    ca_cert: Option<PathBuf>,

    /// That CA's key, which each node gets a copy of
    #[arg(long, value_name = "FILE", requires = "ca_cert", help_heading = "Existing keys")]
    ca_key: Option<PathBuf>,

    #[command(flatten, next_help_heading = "Existing etcd")]
    etcd: EtcdFlags,

    #[command(flatten, next_help_heading = "Ports")]
    ports: PortFlags,
}

#[derive(clap::Args)]
struct EtcdFlags {
    /// Use the etcd at these URLs, and run none on the nodes
    #[arg(long, value_name = "URL", value_delimiter = ',', conflicts_with_all = ["etcd_client_port", "etcd_peer_port"])]
    etcd_servers: Vec<String>,

    /// CA that signed its certificates
    #[arg(long, value_name = "FILE", requires = "etcd_servers")]
    etcd_cafile: Option<PathBuf>,

    /// Client certificate for it
    #[arg(long, value_name = "FILE", requires_all = ["etcd_cafile", "etcd_keyfile"])]
    etcd_certfile: Option<PathBuf>,

    /// Key of that certificate
    #[arg(long, value_name = "FILE", requires = "etcd_certfile")]
    etcd_keyfile: Option<PathBuf>,

    /// Prefix of every key in it [default: /flotilla]
    #[arg(long, value_name = "PREFIX", requires = "etcd_servers")]
    etcd_prefix: Option<String>,
}

#[derive(clap::Args)]
struct PortFlags {
    /// The proxy's, which clients use
    #[arg(long, value_name = "PORT", default_value_t = 32443)]
    port: u16,

    /// The replica's, behind the proxy
    #[arg(long, value_name = "PORT", default_value_t = 32444, value_parser = clap::value_parser!(u16).range(1024..))]
    replica_port: u16,

    /// etcd's, for the replicas
    #[arg(long, value_name = "PORT", default_value_t = 2379, value_parser = clap::value_parser!(u16).range(1024..))]
    etcd_client_port: u16,

    /// etcd's, for its other members
    #[arg(long, value_name = "PORT", default_value_t = 2380, value_parser = clap::value_parser!(u16).range(1024..))]
    etcd_peer_port: u16,
}

pub async fn run(mut args: Args) -> Result<()> {
    let (is_remote, user, backup) = (args.ssh, args.ssh_user.take(), args.restore.take());
    let init = args.into_init()?;
    let kubeconfig = init.run()?;
    if is_remote {
        Rollout { init: &init, ssh: Ssh { user }, backup, tell: say }.run(&kubeconfig).await?;
        say(format_args!("The hub serves.\n\n  {}", export_line(&kubeconfig)));
        return Ok(());
    }
    let mut out = io::stdout().lock();
    writeln!(out, "The bundles hold the hub's private keys. Add --ssh to install them, or do that by hand:\n")?;
    for Node { name, address } in &init.cluster.nodes {
        let host = if address.is_ipv6() { format!("[{address}]") } else { address.to_string() };
        let bundle = init.out.join(name);
        writeln!(out, "  scp -rp {} \"$(command -v flotilla)\" {host}:", bundle.display())?;
        writeln!(out, "  ssh -t {address} 'sudo ./flotilla install {name} && rm -r {name} flotilla'")?;
    }
    Ok(writeln!(out, "\nThen:\n\n  {}\n  kubectl get clusters", export_line(&kubeconfig))?)
}

impl Args {
    fn into_init(self) -> Result<Init> {
        let PortFlags { port, replica_port, etcd_client_port, etcd_peer_port } = self.ports;
        let ports =
            Ports { proxy: port, replica: replica_port, etcd_client: etcd_client_port, etcd_peer: etcd_peer_port };
        let EtcdFlags { etcd_servers: servers, etcd_cafile: ca, etcd_certfile, etcd_keyfile, etcd_prefix } = self.etcd;
        let runs_etcd = servers.is_empty();
        let outer_etcd = OuterEtcd { servers, prefix: etcd_prefix, ca, client: etcd_certfile.zip(etcd_keyfile) };
        Ok(Init {
            out: self.out,
            cluster: Cluster { nodes: self.node, ports, runs_etcd, this_node: None },
            endpoint: self.endpoint.map(|text| endpoint(&text, port)).transpose()?,
            tls_names: self.tls_san,
            origin: match (self.keys_from, self.ca_cert.zip(self.ca_key)) {
                (Some(hub), _) => Origin::Hub(hub),
                (None, Some((certificate, key))) => Origin::Ca { certificate, key },
                (None, None) => Origin::New,
            },
            outer_etcd: (!runs_etcd).then_some(outer_etcd),
        })
    }
}

fn endpoint(text: &str, port: u16) -> Result<ServerUrl> {
    let host = text.trim().trim_start_matches("https://").trim_end_matches('/');
    let host = if host.parse::<Ipv6Addr>().is_ok() { format!("[{host}]") } else { host.into() };
    let url = format!("https://{host}:{port}").parse().or_else(|_| format!("https://{host}").parse());
    url.ok().with_context(|| format!("--endpoint {text:?} must be a DNS name or an IP address, with or without a port"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_gets_the_proxys_port_unless_it_has_one() {
        let cases = [
            ("hub.example", Some("https://hub.example:32443")),
            ("https://hub.example:443/", Some("https://hub.example:443")),
            ("2001:db8::1", Some("https://[2001:db8::1]:32443")),
            ("[2001:db8::1]:443", Some("https://[2001:db8::1]:443")),
            ("http://hub.example", None),
            ("192.0.2.10/24", None),
        ];
        for (text, url) in cases {
            assert_eq!(endpoint(text, 32443).ok().map(|url| url.to_string()).as_deref(), url, "{text}");
        }
    }
}
