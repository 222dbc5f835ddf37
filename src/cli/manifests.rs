//! Reads the objects in users' files: YAML or JSON, one or many documents, or a `kubectl get` list.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use flotilla_api::codec;
use flotilla_api::json::Json;
use serde_json::Value;

const MAX_FILE_BYTES: u64 = 64 << 20;

// For the commands that take manifests.
#[derive(clap::Args)]
#[group(required = true)]
pub struct Input {
    /// A YAML or JSON file, a directory of them, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,

    /// A directory with a kustomization, which kubectl builds
    #[arg(short, long, value_name = "DIR")]
    kustomize: Option<PathBuf>,
}

impl Input {
    pub fn read(&self) -> Result<Vec<(String, Value)>> {
        let Some(directory) = &self.kustomize else { return read(&self.files) };
        let built = Command::new("kubectl").args(["kustomize", "--"]).arg(directory).stderr(Stdio::inherit()).output();
        let built =
            built.context("cannot run kubectl, which -k needs: put it on PATH, or pipe the manifests to -f -")?;
        let name = directory.display().to_string();
        ensure!(built.status.success(), "kubectl cannot build {name}");
        let objects = named(&name, codec::yaml_documents(&built.stdout)?)?;
        ensure!(!objects.is_empty(), "{name} holds no objects");
        Ok(objects)
    }
}

/// The objects in some files, in order, each with the name of its file. A directory stands for its manifests.
pub fn read(paths: &[PathBuf]) -> Result<Vec<(String, Value)>> {
    let mut objects = Vec::new();
    for path in paths {
        for file in files(path).with_context(|| format!("cannot read {}", path.display()))? {
            let name = if file == Path::new("-") { "standard input".into() } else { file.display().to_string() };
            objects.extend(named(&name, documents(&file).with_context(|| format!("cannot read {name}"))?)?);
        }
    }
    ensure!(!objects.is_empty(), "the files hold no objects");
    Ok(objects)
}

fn named(name: &str, objects: Vec<Value>) -> Result<Vec<(String, Value)>> {
    for (index, object) in objects.iter().enumerate() {
        for path in [&["apiVersion"][..], &["kind"], &["metadata", "name"]] {
            ensure!(!object.text(path).is_empty(), "{name}: object {} has no {}", index + 1, path.join("."));
        }
    }
    Ok(objects.into_iter().map(|object| (name.into(), object)).collect())
}

fn files(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.retain(|file| {
        file.extension().is_some_and(|ending| ["yaml", "yml", "json"].iter().any(|known| ending == *known))
    });
    files.sort();
    Ok(files)
}

fn documents(file: &Path) -> Result<Vec<Value>> {
    let source: Box<dyn Read> =
        if file == Path::new("-") { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(file)?) };
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is over {} MiB: split it", MAX_FILE_BYTES >> 20);
    let flatten = |document: Value| match document["items"].as_array() {
        Some(items) if document.text(&["kind"]).ends_with("List") => items.clone(),
        _ => vec![document],
    };
    Ok(codec::yaml_documents(&bytes)?.into_iter().flat_map(flatten).collect())
}
