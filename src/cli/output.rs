//! How a report is printed.

use std::fmt;
use std::io::{self, Write};

use anyhow::Result;
use flotilla_api::codec::to_yaml;
use flotilla_ops::forecast::Hub;
use flotilla_ops::forecast::bindings::Bindings;
use serde::Serialize;

use super::hub::HubFlags;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
    Yaml,
}

impl Format {
    pub fn print(self, report: &(impl Serialize + fmt::Display)) -> Result<()> {
        match self {
            Self::Text => write!(io::stdout(), "{report}")?,
            Self::Json => writeln!(io::stdout(), "{}", serde_json::to_string_pretty(report)?)?,
            Self::Yaml => write!(io::stdout(), "{}", to_yaml(&serde_json::to_value(report)?))?,
        }
        Ok(())
    }
}

// For the commands that read the hub and print a report.
#[derive(clap::Args)]
pub struct Options {
    /// Namespace of what names none [default: the kubeconfig's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,

    /// How to print the answer
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,

    #[command(flatten)]
    hub: HubFlags,
}

impl Options {
    pub async fn hub(&self) -> Result<Hub> {
        Hub::connect(self.hub.config().await?, self.namespace.as_deref()).await
    }

    pub async fn hub_as_far_as_allowed(&self) -> Result<(Hub, bool)> {
        Hub::connect_as_far_as_allowed(self.hub.config().await?, self.namespace.as_deref()).await
    }

    pub async fn client(&self) -> Result<flotilla_client::Client> {
        self.hub.connect().await
    }

    pub async fn bindings(&self) -> Result<Bindings> {
        Ok(Bindings::new(self.hub.connect().await?, self.namespace.as_deref()))
    }

    pub fn print(&self, report: &(impl Serialize + std::fmt::Display)) -> Result<()> {
        self.output.print(report)
    }
}
