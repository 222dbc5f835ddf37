//! flotilla beside Karmada, and beside writing straight to the members: `cargo bench --bench beside -- [--karmada DIR]`.
//!
//! Each control plane is measured from outside, with two fresh members of its own: writes go to it, and watches sit on
//! the members. It needs Linux, and `etcd`, `kube-apiserver`, `kube-controller-manager` and `kubectl` on `PATH`.

mod karmada;
mod kubernetes;
mod measure;
mod plane;
#[path = "../common/process.rs"]
mod process;
#[path = "../common/programs.rs"]
mod programs;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use self::kubernetes::Members;
use self::measure::Figures;
use self::plane::Plane;

#[derive(Parser)]
struct Options {
    /// A folder with `karmadactl`, `karmada-controller-manager`, `karmada-scheduler`, `karmada-webhook`,
    /// `karmada-aggregated-apiserver`, and the release's `crds.tar.gz` unpacked
    #[arg(long, value_name = "DIR")]
    karmada: Option<PathBuf>,
    /// How many Deployments the burst has
    #[arg(long, default_value_t = 1000)]
    count: usize,
    /// What to measure; by default, all that there are programs for
    subjects: Vec<Subject>,
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Subject {
    Flotilla,
    OnEtcd,
    Karmada,
    Straight,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    let mut options = Options::parse();
    if options.subjects.is_empty() {
        let has_programs = |subject: &&Subject| **subject != Subject::Karmada || options.karmada.is_some();
        options.subjects = Subject::value_variants().iter().filter(has_programs).copied().collect();
    }
    for subject in &options.subjects {
        let dir = tempfile::tempdir()?;
        match run(*subject, &options, dir.path()).await {
            Ok(figures) => println!("{subject:?}\n{figures}"),
            Err(error) => return Err(error.context(format!("{subject:?} failed; see {}/log", dir.keep().display()))),
        }
    }
    Ok(())
}

async fn run(subject: Subject, options: &Options, dir: &Path) -> Result<Figures> {
    let members = Members::start(dir).await?;
    let plane = match subject {
        Subject::Straight => return measure::straight(&members, options.count).await,
        Subject::Flotilla | Subject::OnEtcd => Plane::flotilla(dir, subject == Subject::OnEtcd).await?,
        Subject::Karmada => {
            let programs = options.karmada.as_ref().context("give the folder with its programs as --karmada")?;
            karmada::start(dir, &programs.canonicalize().context("--karmada names no folder")?).await?
        }
    };
    measure::plane(&plane, &members, options.count).await
}
