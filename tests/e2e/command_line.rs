//! kubectl's habits, checked on every command that the binary has.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::harness::{Hub, flotilla, run, scratch};

const BINARY: &str = env!("CARGO_BIN_EXE_flotilla");

/// Each command that does something, with the words that lead to it.
fn leaves() -> Vec<(Vec<String>, clap::Command)> {
    let mut root = flotilla::cli::commands();
    root.build();
    let (mut open, mut found) = (vec![(Vec::new(), root)], Vec::new());
    while let Some((path, command)) = open.pop() {
        let below = command.get_subcommands().filter(|below| below.get_name() != "help");
        open.extend(below.map(|below| ([&path[..], &[below.get_name().to_owned()]].concat(), below.clone())));
        if !command.has_subcommands() {
            found.push((path, command));
        }
    }
    assert!(found.len() > 25, "the walk found only {}", found.len());
    found
}

/// The arguments in each example of a command, from its own help or from that of its parent.
fn examples(path: &[String]) -> Vec<Vec<String>> {
    let root = flotilla::cli::commands();
    let mut command = &root;
    let mut text = String::new();
    for name in path {
        command = command.find_subcommand(name).unwrap();
        text += &format!("\n{}", command.get_after_help().cloned().unwrap_or_default());
    }
    let text = text.replace("\\\n", " ").replace("$(date +%F)", "today");
    let text = text.replace("sha256:HASH", &format!("sha256:{}", "0".repeat(64)));
    let calls = text.lines().filter(|line| line.starts_with("  ")).filter_map(|line| line.split_once("flotilla "));
    let mut calls: Vec<_> = calls.map(|(_, call)| words(call)).collect();
    calls.retain(|call| call.starts_with(path));
    calls
}

/// As a shell splits them, up to a pipe, a redirection or a comment.
pub fn words(call: &str) -> Vec<String> {
    let word = regex::Regex::new(r#"(?:'[^']*'|"[^"]*"|\S)+"#).unwrap();
    let words = word.find_iter(call).map(|word| word.as_str()).take_while(|word| !["|", ">", "#", "&&"].contains(word));
    words.map(|word| word.replace(['\'', '"'], "")).collect()
}

/// The exit code and standard error of a run whose reader has gone.
fn into_closed_pipe(directory: &Path, kubeconfig: &str, args: &[impl AsRef<std::ffi::OsStr>]) -> (Option<i32>, String) {
    let (_, writer) = std::io::pipe().unwrap();
    let mut command = Command::new(BINARY);
    command.args(args).env_clear().env("KUBECONFIG", kubeconfig).env("HOME", directory).current_dir(directory);
    let output = command.stdin(Stdio::null()).stdout(writer).output().unwrap();
    (output.status.code(), String::from_utf8_lossy(&output.stderr).into())
}

#[test]
fn every_command_has_examples_that_parse_and_kubectls_names_for_its_flags() {
    let mut faults = Vec::new();
    for (path, command) in leaves() {
        let mut fault = |what: String| faults.push(format!("{}: {what}", path.join(" ")));
        if examples(&path).is_empty() {
            fault("has no example".into());
        }
        for example in examples(&path) {
            let line = ["flotilla".to_owned()].into_iter().chain(example);
            if let Err(error) = flotilla::cli::commands().try_get_matches_from(line) {
                fault(format!("an example does not parse: {error}"));
            }
        }
        let has = |long| command.get_arguments().any(|flag| flag.get_long() == Some(long));
        for (flag, companion) in [("kubeconfig", "context"), ("all-namespaces", "namespace")] {
            if has(flag) && !has(companion) {
                fault(format!("has --{flag} without --{companion}"));
            }
        }
        for flag in command.get_arguments().filter(|flag| !flag.is_hide_set()) {
            let name = flag.get_long().unwrap_or(flag.get_id().as_str());
            let shorts = [("namespace", 'n'), ("all-namespaces", 'A'), ("output", 'o'), ("filename", 'f')];
            let formats = flag.get_possible_values();
            let offers = |format| formats.iter().any(|value| value.get_name() == format);
            if flag.get_help().is_none() {
                fault(format!("{name} has no help"));
            } else if shorts.iter().any(|(long, short)| *long == name && flag.get_short() != Some(*short)) {
                fault(format!("--{name} lacks kubectl's short form"));
            } else if name == "output" && offers("json") != offers("yaml") {
                fault("-o has only one of json and yaml".into());
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn every_command_helps_a_closed_pipe_quietly_and_answers_a_mistake_with_2() {
    let directory = scratch("cli");
    for (path, _) in leaves() {
        let with = |flag: &str| into_closed_pipe(&directory, "", &[&path[..], &[flag.to_owned()]].concat());
        assert_eq!(with("--help"), (Some(0), String::new()), "{path:?}");
        let (code, error) = with("--no-such-flag");
        assert!(code == Some(2) && error.contains("--no-such-flag"), "{path:?}: {code:?} {error}");
    }
    for args in [&["explain", "web"][..], &["promote", "web", "-C", "east"], &["prune"], &["taint", "East", "a-"]] {
        assert_eq!(into_closed_pipe(&directory, "", args).0, Some(2), "{args:?}");
    }
}

/// No context exists, so no command gets as far as a server.
#[test]
fn every_command_for_the_hub_reads_kubeconfig_and_context() {
    let directory = scratch("cli");
    let config = json!({"kind": "Config", "contexts": [{"name": "only", "context": {"cluster": "none"}}]});
    fs::write(directory.join("hub.conf"), config.to_string()).unwrap();
    fs::write(directory.join("web.yaml"), "{apiVersion: v1, kind: ConfigMap, metadata: {name: web}}").unwrap();
    let for_hub = |command: &clap::Command| command.get_arguments().any(|flag| flag.get_long() == Some("as-group"));
    for (path, _) in leaves().into_iter().filter(|(_, command)| for_hub(command)) {
        let mut example = examples(&path).swap_remove(0).split_off(path.len()).into_iter();
        let mut args = [&["--context".to_owned(), "absent".to_owned()], &path[..]].concat();
        while let Some(word) = example.next() {
            match &*word {
                "--kubeconfig" | "--cluster-kubeconfig" | "--context" => drop(example.next()),
                "-f" if !path.ends_with(&["logs".into()]) => {
                    args.extend([word, example.next().map(|_| "web.yaml".into()).unwrap()])
                }
                _ => args.push(word),
            }
        }
        let (code, error) = into_closed_pipe(&directory, "gone.conf:hub.conf", &args);
        // Join loads the member's too, and may name that one first.
        let names_it =
            error.contains("hub.conf has no context \"absent\"") || path == ["join"] && error.contains("hub.conf");
        assert!(code == Some(1) && names_it, "{args:?}: {code:?} {error}");
    }
}

#[test]
fn results_go_to_a_closed_pipe_quietly_and_work_goes_on_without_a_reader() {
    let (hub, directory) = (Hub::start(), scratch("cli"));
    let maps = ["one", "two"].map(|name| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}));
    fs::write(directory.join("maps.yaml"), format!("{}\n---\n{}", maps[0], maps[1])).unwrap();
    fs::write(directory.join("unchosen.conf"), "kind: Config\ncurrent-context: \"\"\n").unwrap();
    let kubeconfigs = format!("unchosen.conf:gone.conf:{}", hub.kubeconfig.display());
    for line in [
        "apply -f maps.yaml --all-clusters",
        "-n default explain cm/two -o yaml",
        "plan -f maps.yaml",
        "prune -A --keep-copies",
        "get orphans -A -o json",
        "get cm -s karmada",
        "token list",
        "status",
        "completion zsh",
        "kubeconfig --user ci -n default",
        &format!("certs list -o yaml --data-dir {}", hub.data_dir.display()),
    ] {
        let (code, error) = into_closed_pipe(&directory, &kubeconfigs, &words(line));
        assert!(code == Some(0) && !error.contains("error") && !error.contains("panic"), "{line}: {code:?} {error}");
    }
    let report = |format| {
        flotilla_api::codec::yaml_documents(hub.flotilla(&["explain", "cm/two", "-o", format]).ok().as_bytes())
    };
    let reports: [Vec<Value>; 2] =
        ["json", "yaml"].map(|format| report(format).unwrap().iter().map(|one| one["policies"].clone()).collect());
    assert_eq!((&reports[0], &reports[0][0][0]["claims"]), (&reports[1], &json!(true)));
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = flotilla(&["completion", "bash"]).ok();
    let complete = |words: &str, typed: &str| {
        let count = words.split(' ').count();
        let previous = words.rsplit(' ').next().unwrap();
        let ask = format!(
            "COMP_WORDS=({words} {typed}); COMP_CWORD={count}; _flotilla flotilla {typed} {previous}; echo \"${{COMPREPLY[*]}}\""
        );
        run(&mut Command::new("bash"), &format!("{script}\n{ask}\n")).ok()
    };
    assert_eq!(complete("flotilla", "migr"), "migrate\n");
    assert_eq!(complete("flotilla prune", "--keep"), "--keep-copies\n");
}
