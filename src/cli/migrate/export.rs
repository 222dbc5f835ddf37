//! Writes a plan as files for Git, one an object, named so that `kubectl apply -R -f` takes the namespace and the
//! policy first. It overwrites nothing, and keeps Secrets where Git does not see them.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flotilla_api::codec::to_yaml;
use flotilla_api::digest;
use flotilla_api::json::Json;
use flotilla_api::resource::{Origin, Resource};
use flotilla_client::escape;
use flotilla_ops::adoption::Plan;
use flotilla_ops::neat;
use flotilla_ops::text::quoted;

use crate::cli::console::{note, say};

const SECRETS: &str = "secrets";
/// With its ending, a file's name must fit in 255 bytes.
const MAX_STEM: usize = 240;

pub fn write(plan: &Plan, directory: &Path) -> Result<()> {
    let mut files: Vec<(PathBuf, String)> = vec![
        ("00-namespace.yaml".into(), to_yaml(&plan.namespace)),
        ("01-policy.yaml".into(), to_yaml(&neat::clean(plan.policy.clone()))),
    ];
    files
        .extend(plan.steps.iter().map(|step| (file_of(&step.resource, step.template.name()), to_yaml(&step.template))));
    let (count, has_secrets) = (files.len(), files.iter().any(|(file, _)| file.starts_with(SECRETS)));
    if has_secrets {
        files.insert(0, (Path::new(SECRETS).join(".gitignore"), "*\n".into()));
    }
    for (file, text) in &files {
        let path = directory.join(file);
        ensure!(
            fs::read(&path).ok().is_none_or(|held| held == text.as_bytes()),
            "{} exists and differs, so nothing was written: remove it, or choose another directory",
            path.display()
        );
    }
    for (file, text) in &files {
        let (path, mode) = (directory.join(file), if file.starts_with(SECRETS) { 0o600 } else { 0o666 });
        let write = || {
            fs::create_dir_all(path.parent().unwrap_or(directory))?;
            OpenOptions::new()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(mode)
                .open(&path)?
                .write_all(text.as_bytes())
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
    }
    if has_secrets {
        note(format!("{} holds Secrets in the clear, and Git is told to ignore it", directory.join(SECRETS).display()));
    }
    say(format_args!(
        "Wrote {count} files. To migrate with them, on the hub: kubectl apply -R -f {}",
        quoted(directory)
    ));
    Ok(())
}

fn file_of(resource: &Resource, name: &str) -> PathBuf {
    let kind = if resource.origin == Origin::Custom { resource.collection.as_str() } else { &resource.singular };
    let stem = format!("{}-{}", escape(kind), escape(name));
    let stem = if stem.len() > MAX_STEM { digest::name(&stem, &stem) } else { stem };
    Path::new(if resource.is("", "Secret") { SECRETS } else { "" }).join(format!("{stem}.yaml"))
}
