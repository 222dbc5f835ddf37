//! The flags that say where a hub's data is, for `serve` and `restore`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use flotilla_store::{self as store, EtcdOptions};

use super::values::{DataDir, duration};

#[derive(clap::Args)]
#[command(next_help_heading = "Storage")]
pub struct Storage {
    #[command(flatten)]
    data_dir: DataDir,

    /// Store in etcd, at these URLs, and not in the data directory
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    etcd_servers: Vec<String>,

    /// CA that signed etcd's certificates
    #[arg(long, value_name = "FILE", requires = "etcd_servers")]
    etcd_cafile: Option<PathBuf>,

    /// Client certificate for etcd
    #[arg(long, value_name = "FILE", requires_all = ["etcd_servers", "etcd_keyfile"])]
    etcd_certfile: Option<PathBuf>,

    /// Key of the client certificate for etcd
    #[arg(long, value_name = "FILE", requires = "etcd_certfile")]
    etcd_keyfile: Option<PathBuf>,

    /// Prefix of every key in etcd [default: /flotilla]
    #[arg(long, value_name = "PREFIX", requires = "etcd_servers")]
    etcd_prefix: Option<String>,

    /// How often etcd's history is compacted, or sooner under heavy writes. 0s leaves that to someone else [default: 5m]
    #[arg(long, value_name = "DURATION", requires = "etcd_servers", value_parser = duration)]
    etcd_compaction_interval: Option<Duration>,

    /// How often to look for an etcd member to defragment. Only for an etcd that is this hub's alone [default: never]
    #[arg(long, value_name = "DURATION", requires = "etcd_servers", value_parser = duration)]
    etcd_defragment_interval: Option<Duration>,

    /// A Kubernetes EncryptionConfiguration, in place of the one made at first start
    #[arg(long, value_name = "FILE")]
    encryption_provider_config: Option<PathBuf>,
}

impl Storage {
    pub fn into_options(self) -> Result<store::Options> {
        let data_dir = self.data_dir.path()?;
        let defaults = EtcdOptions::default();
        let etcd = (!self.etcd_servers.is_empty()).then(|| EtcdOptions {
            servers: self.etcd_servers,
            ca_file: self.etcd_cafile,
            cert_file: self.etcd_certfile,
            key_file: self.etcd_keyfile,
            prefix: self.etcd_prefix.unwrap_or(defaults.prefix),
            compaction_interval: self.etcd_compaction_interval.unwrap_or(defaults.compaction_interval),
            defragment_interval: self.etcd_defragment_interval.unwrap_or_default(),
        });
        Ok(store::Options { data_dir, etcd, encryption_config: self.encryption_provider_config })
    }
}
