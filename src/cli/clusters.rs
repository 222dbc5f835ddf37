//! What the commands that read the members share: where to look, and telling which did not answer.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use flotilla_ops::text::printable;
use flotilla_search::Missing;

/// Where a command looks for one object.
#[derive(clap::Args)]
pub struct Place {
    /// The member cluster [default: the one that has the object]
    #[arg(long, value_name = "NAME", short = 'C')]
    pub cluster: Option<String>,

    /// The namespace [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    pub namespace: Option<String>,
}

pub fn report(missing: &[Missing]) {
    for missing in missing {
        writeln!(io::stderr(), "warning: {}", printable(&missing.to_string())).ok();
    }
}

/// Fails a command whose output lacks clusters, so that no script takes it for whole.
pub fn require_all(mut missing: Vec<Missing>) -> Result<()> {
    missing.sort_by(|one, other| one.cluster.cmp(&other.cluster));
    missing.dedup_by(|one, other| one.cluster == other.cluster);
    report(&missing);
    let names = Vec::from_iter(missing.into_iter().map(|missing| missing.cluster));
    ensure!(names.is_empty(), "the answer is partial: it lacks {}", names.join(", "));
    Ok(())
}
