//! Where an agent keeps its credential: in a file, or in a Secret in its member. Either is replaced whole or not at all.

use std::path::PathBuf;
use std::{fmt, fs, io};

use anyhow::{Context, Result};
use flotilla_api::secret;
use flotilla_api::well_known::{SYSTEM_LABEL, SYSTEM_NAMESPACE};
use flotilla_client::{APPLY_PATCH, Client, object_path};
use flotilla_pki as pki;
use serde_json::json;

use super::credential::Credential;

/// In `karmada-system`, a namespace into which nothing is ever propagated.
pub const SECRET_NAME: &str = "flotilla-agent";
const SECRET_KEY: &str = "kubeconfig";

pub enum Storage {
    File(PathBuf),
    Secret(Client),
}

impl Storage {
    /// `None` if nothing is there.
    pub(super) async fn load(&self) -> Result<Option<Credential>> {
        let text = match self {
            Self::File(path) => match fs::read(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
                read => read.map(Some).map_err(anyhow::Error::new),
            },
            Self::Secret(member) => {
                let found = member.find(&secret_path()).await.map_err(anyhow::Error::new);
                found.map(|found| found.map(|stored| secret::text(&stored, SECRET_KEY).into_bytes()))
            }
        };
        let parsed =
            text.and_then(|text| text.filter(|text| !text.is_empty()).map(|it| Credential::parse(&it)).transpose());
        parsed.with_context(|| format!("cannot use {self}"))
    }

    pub(super) async fn save(&self, credential: &Credential) -> Result<()> {
        match self {
            Self::File(path) => Ok(pki::replace_file(path, &credential.to_yaml())?),
            Self::Secret(member) => self.apply(member, &credential.to_yaml(), "").await,
        }
    }

    /// Fails if saving would.
    pub(super) async fn check_writable(&self) -> Result<()> {
        match self {
            Self::File(path) => {
                let directory = std::path::absolute(path)?.with_file_name("");
                tempfile::tempfile_in(directory).map(drop).with_context(|| format!("cannot write {self}"))
            }
            Self::Secret(member) => self.apply(member, "trial", "&dryRun=All").await,
        }
    }

    async fn apply(&self, member: &Client, text: &str, options: &str) -> Result<()> {
        let metadata = json!({"name": SECRET_NAME, "labels": {SYSTEM_LABEL: "true"}});
        let mut object = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata});
        secret::set_text(&mut object, SECRET_KEY, text);
        let path = format!("{}?fieldManager=flotilla-agent&force=true{options}", secret_path());
        member.patch(&path, APPLY_PATCH, &object).await.map(drop).with_context(|| format!("cannot write {self}"))
    }
}

fn secret_path() -> String {
    object_path("v1", "secrets", SYSTEM_NAMESPACE, SECRET_NAME)
}

impl fmt::Display for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "{}", path.display()),
            Self::Secret(_) => write!(f, "the member's Secret {SYSTEM_NAMESPACE}/{SECRET_NAME}"),
        }
    }
}
