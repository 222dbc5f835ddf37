//! `--config FILE`: a command's flags as a YAML mapping.
//!
//! The file is turned into arguments and checked by the command's own parser, so it accepts exactly what the command
//! line does. A flag that is given on the command line replaces the file's value.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fmt, fs};

use anyhow::{Context, Result, anyhow, bail};
use clap::error::ContextKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, Command, ValueHint};
use flotilla_api::codec;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;
use serde_saphyr::Spanned;

/// The id of the argument that names the file. Any command that declares it can be configured this way.
pub const ID: &str = "flag_file";

/// The arguments that the file named in `args`, if there is one, adds to them.
pub fn arguments(cli: &Command, args: &[OsString]) -> Result<Vec<OsString>> {
    // A flag may need another one that only the file gives. The parse that follows reports what is really wrong.
    let Ok(matches) = cli.clone().ignore_errors(true).try_get_matches_from(args) else { return Ok(Vec::new()) };
    let Some((name, given)) = matches.subcommand() else { return Ok(Vec::new()) };
    let (Some(command), Ok(Some(path))) = (cli.find_subcommand(name), given.try_get_one::<PathBuf>(ID)) else {
        return Ok(Vec::new());
    };

    let mut added = Vec::new();
    for (key, value) in read(path).with_context(|| format!("cannot read the config file {}", path.display()))? {
        let at = || format!("{}:{}", path.display(), key.referenced.line());
        // `restore` takes the storage flags from the file that was written for `serve`.
        let is_known_to = |command| find(command, &key.value).is_ok();
        if name == "restore" && !is_known_to(command) && cli.find_subcommand("serve").is_some_and(is_known_to) {
            continue;
        }
        let flag = find(command, &key.value).with_context(at)?;
        let arguments = to_arguments(flag, &key.value, value, path).with_context(at)?;
        if given.value_source(flag.get_id().as_str()).is_none_or(|source| source == ValueSource::DefaultValue) {
            added.extend(arguments);
        }
    }
    Ok(added)
}

fn read(path: &Path) -> Result<Vec<(Spanned<String>, Value)>> {
    let bytes = fs::read(path)?;
    let text = codec::text(&bytes)?;
    let mut documents: Vec<Settings> = serde_saphyr::from_multiple(&text)
        .map_err(|error| anyhow!("{}: write each flag as `name: value`, with plain spaces", error.without_snippet()))?;
    if documents.len() > 1 {
        bail!("it holds {} YAML documents: merge them into one", documents.len());
    }
    Ok(documents.pop().map(|settings| settings.0).unwrap_or_default())
}

fn find<'a>(command: &'a Command, key: &str) -> Result<&'a Arg> {
    let flags = || command.get_arguments().filter(|flag| flag.get_id() != ID);
    if let Some(flag) = flags().find(|flag| flag.get_long() == Some(key)) {
        return Ok(flag);
    }
    let letters = |name: &str| name.to_ascii_lowercase().replace(['-', '_'], "");
    match flags().filter_map(Arg::get_long).find(|name| letters(name) == letters(key)) {
        Some(name) => bail!("unknown key {key:?}: write it as {name:?}"),
        None => bail!("unknown key {key:?}: the keys are the flags in `flotilla {} --help`", command.get_name()),
    }
}

fn to_arguments(flag: &Arg, key: &str, value: Value, file: &Path) -> Result<Vec<OsString>> {
    let values = match (flag.get_action(), value) {
        (ArgAction::SetTrue, Value::Bool(on)) => return Ok(Vec::from_iter(on.then(|| format!("--{key}").into()))),
        (ArgAction::SetTrue, _) => bail!("{key} must be true or false"),
        (ArgAction::Append, Value::Array(values)) => values,
        (_, value) => vec![value],
    };
    let one = |value| {
        let text = match value {
            Value::String(text) => text,
            Value::Null => bail!("{key} has no value: give it one, or remove it"),
            Value::Array(_) | Value::Object(_) => bail!("{key} takes a plain value, not a list or a mapping"),
            scalar => scalar.to_string(),
        };
        check(flag, key, &text)?;
        let mut argument = OsString::from(format!("--{key}="));
        match flag.get_value_hint() {
            ValueHint::AnyPath | ValueHint::FilePath | ValueHint::DirPath => argument.push(resolve(&text, file)),
            _ => argument.push(text),
        }
        Ok(argument)
    };
    values.into_iter().map(one).collect()
}

/// Parses one value alone, so that an error can name its line.
fn check(flag: &Arg, key: &str, text: &str) -> Result<()> {
    let value = Arg::new("value").value_parser(flag.get_value_parser().clone());
    let value = value.value_delimiter(flag.get_value_delimiter()).action(ArgAction::Append);
    let Err(error) = Command::new("").arg(value).try_get_matches_from(["", "--", text]) else { return Ok(()) };
    let reason = match (std::error::Error::source(&error), error.get(ContextKind::ValidValue)) {
        (Some(source), _) => source.to_string(),
        (None, Some(valid)) if !text.is_empty() => format!("expected one of {valid}"),
        _ => error.kind().to_string(),
    };
    bail!("invalid value {text:?} for {key}: {reason}")
}

/// A path in the file is relative to the file. No shell is there to expand `~`, and `-` means a standard stream.
fn resolve(path: &str, file: &Path) -> PathBuf {
    match path.strip_prefix("~/").zip(env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None if path == "-" => path.into(),
        None => file.parent().unwrap_or(file).join(path),
    }
}

/// The entries of a mapping, each with the place of its key.
struct Settings(Vec<(Spanned<String>, Value)>);

impl<'de> Deserialize<'de> for Settings {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Settings(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Settings {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a mapping from flag names to values")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::Cli;

    /// What a file adds to `flotilla serve FLAGS`, with the file's directory shown as `DIR`.
    fn added(file: impl AsRef<[u8]>, flags: &[&str]) -> Result<String, String> {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("c.yaml");
        fs::write(&path, file).unwrap();
        let args = [&["flotilla", "serve", "--config", path.to_str().unwrap()], flags].concat();
        let plain = |text: String| text.replace(dir.path().to_str().unwrap(), "DIR");
        match arguments(&Cli::command(), &Vec::from_iter(args.into_iter().map(OsString::from))) {
            Ok(added) => Ok(plain(added.join(" ".as_ref()).into_string().unwrap())),
            Err(error) => Err(plain(format!("{error:#}"))),
        }
    }

    const FILE: &str = "data-dir: state\ntls-san: [a.example, 10.0.0.1]\nmax-requests-inflight: 7\n";
    const FLAGS: &str = "--data-dir=DIR/state --tls-san=a.example --tls-san=10.0.0.1 --max-requests-inflight=7";

    #[test]
    fn every_ordinary_spelling_of_a_file_reads_the_same() {
        let utf16 = Vec::from_iter(format!("\u{feff}{FILE}").encode_utf16().flat_map(u16::to_le_bytes));
        let texts = [
            FILE.into(),
            format!("\u{feff}{FILE}"),
            FILE.replace('\n', " # why\r\n"),
            format!("---\n---\n{FILE}---\n"),
        ];
        for file in texts.map(String::into_bytes).into_iter().chain([utf16]) {
            assert_eq!(added(&file, &[]).as_deref(), Ok(FLAGS), "{file:?}");
        }
        assert_eq!(added("# nothing yet\n", &[]).as_deref(), Ok(""));
    }

    #[test]
    fn a_flag_replaces_the_files_value() {
        let flags = ["--tls-san", "b.example", "--max-requests-inflight=400"];
        assert_eq!(added(FILE, &flags).as_deref(), Ok("--data-dir=DIR/state"));
    }

    #[test]
    fn an_error_names_the_line_and_the_fix() {
        let cases = [
            ("\nlissen: x", "DIR/c.yaml:2: unknown key \"lissen\""),
            ("dataDir: x", "DIR/c.yaml:1: unknown key \"dataDir\": write it as \"data-dir\""),
            ("config: other.yaml", "unknown key \"config\""),
            (
                "\n\ntls-san:\n- ok\n- https://no",
                "DIR/c.yaml:3: invalid value \"https://no\" for tls-san: expected a DNS",
            ),
            ("max-requests-inflight: -1", "c.yaml:1: invalid value \"-1\""),
            ("data-dir: [a, b]", "data-dir takes a plain value"),
            ("data-dir:", "data-dir has no value"),
            ("data-dir: a\ndata-dir: b", "line 2"),
            ("data-dir:\u{a0}a", "write each flag as `name: value`"),
            ("data-dir: a\n---\ndata-dir: b", "2 YAML documents"),
        ];
        for (file, message) in cases {
            let error = added(file, &[]).unwrap_err();
            assert!(error.contains(message), "{file}: {error}");
        }
    }
}
