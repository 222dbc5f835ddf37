//! `flotilla estimator`: serves one member's estimates over gRPC. It speaks plain text only on loopback.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use flotilla_agent::estimator::Follower;
use flotilla_agent::estimator::grpc::{Server, TlsFiles};
use flotilla_client::{Client, load_config};
use tokio::net::TcpListener;

use super::{flag_file, termination};

/// Answer over gRPC how many replicas fit in one member, as karmada-scheduler-estimator does
#[derive(clap::Args)]
#[command(after_help = "\
`flotilla serve` has this built in for the members that it pushes to. Run it for any other member, or for Karmada.

Examples:
  flotilla estimator --cluster-name east --kubeconfig east.kubeconfig
  flotilla estimator --cluster-name east --kubeconfig east.kubeconfig \\
      --grpc-auth-cert-file tls.crt --grpc-auth-key-file tls.key --grpc-client-ca-file ca.crt")]
pub struct Args {
    /// YAML file with any of these flags, by their long names. A flag on the command line wins
    #[arg(id = flag_file::ID, long = "config", value_name = "FILE")]
    _config: Option<PathBuf>,

    /// The member's name on the hub. Requests for any other are refused
    #[arg(long, value_name = "NAME")]
    cluster_name: String,

    /// The member's kubeconfig. It must allow list and watch of nodes, pods and resourcequotas [default: $KUBECONFIG,
    /// or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// Context of the kubeconfig [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,

    /// Port to serve gRPC on
    #[arg(long, value_name = "PORT", default_value_t = 10352)]
    server_port: u16,

    /// Address to serve on [default: 0.0.0.0 with a certificate, else 127.0.0.1]
    #[arg(long, value_name = "IP")]
    bind_address: Option<IpAddr>,

    /// Serving certificate
    #[arg(long, value_name = "FILE", requires_all = ["grpc_auth_key_file", "clients"])]
    grpc_auth_cert_file: Option<PathBuf>,

    /// Key of the serving certificate
    #[arg(long, value_name = "FILE", requires = "grpc_auth_cert_file")]
    grpc_auth_key_file: Option<PathBuf>,

    /// Admit only clients with a certificate from this CA
    #[arg(long, value_name = "FILE", group = "clients", requires = "grpc_auth_cert_file")]
    grpc_client_ca_file: Option<PathBuf>,

    /// Serve TLS, but admit any client
    #[arg(long, group = "clients", requires = "grpc_auth_cert_file")]
    insecure_skip_grpc_client_verify: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let stop = termination()?;
    let tls =
        TlsFiles { cert_and_key: args.grpc_auth_cert_file.zip(args.grpc_auth_key_file), ca: args.grpc_client_ca_file };
    let has_tls = tls.cert_and_key.is_some();
    let address = args.bind_address.unwrap_or(if has_tls { Ipv4Addr::UNSPECIFIED } else { Ipv4Addr::LOCALHOST }.into());
    ensure!(
        has_tls || address.is_loopback(),
        "will not serve plain text on {address}: give --grpc-auth-cert-file, --grpc-auth-key-file and --grpc-client-ca-file"
    );
    let server = Server::new(&tls)?;
    let client = Client::new(load_config(args.kubeconfig.as_deref(), args.context.as_deref())?)?;
    let listener = TcpListener::bind((address, args.server_port)).await;
    let listener = listener.with_context(|| {
        format!("cannot listen on port {} of {address}: try another --server-port", args.server_port)
    })?;
    let follower = Follower::start(&args.cluster_name, client);
    tracing::info!(address = %listener.local_addr()?, tls = has_tls, cluster = args.cluster_name, "serving estimates");
    tokio::select! {
        result = server.run(listener, follower.clone()) => result,
        () = stop => Ok(()),
    }
}
