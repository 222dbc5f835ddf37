//! The manual against the code: its links and paths, and its commands.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::command_line::words;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn files(path: &Path, ending: &str) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path(), ending)).collect(),
        Err(_) => Vec::from_iter(path.extension().is_some_and(|own| own == ending).then(|| path.into())),
    }
}

fn pages() -> Vec<(PathBuf, String)> {
    let places = ["README.md", "CONTRIBUTING.md", "SECURITY.md", "docs"];
    let pages = places.iter().flat_map(|place| files(&Path::new(ROOT).join(place), "md"));
    pages.map(|page| (page.clone(), fs::read_to_string(page).unwrap())).collect()
}

/// The first group of each match.
fn found(pattern: &Regex, text: &str) -> Vec<String> {
    pattern.captures_iter(text).map(|found| found[1].into()).collect()
}

#[test]
fn every_link_and_every_path_of_the_repository_leads_somewhere() {
    let [link, heading, path] =
        [r"\]\(([^):]+)\)", r"(?m)^#+ (.*)", r"`((?:src|tests|benches|scripts|deploy|examples)/[\w./-]+)`"]
            .map(|it| Regex::new(it).unwrap());
    let anchor = |heading: &String| {
        heading.to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    let mut broken = Vec::new();
    for (page, text) in pages() {
        let leads = |link: &String| {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let headings = || found(&heading, &fs::read_to_string(&file).unwrap());
            file.exists() && (section.is_empty() || headings().iter().any(|heading| anchor(heading) == section))
        };
        let links = found(&link, &text).into_iter().filter(|link| !leads(link));
        let paths = found(&path, &text).into_iter().filter(|path| !Path::new(ROOT).join(path).exists());
        broken.extend(links.chain(paths).map(|target| format!("{}: {target}", page.display())));
    }
    assert!(broken.is_empty(), "{}", broken.join("\n"));
}

#[test]
fn every_flotilla_command_in_a_block_parses() {
    let call = Regex::new(r"(?m)(?:^ *|^\$ |\| |^sudo (?:-u \w+ )?(?:\./)?)(flotilla [a-z].*)").unwrap();
    let (mut count, mut faults) = (0, Vec::new());
    for (page, text) in pages() {
        let text = text.replace("\\\n", " ").replace("sha256:HASH", &format!("sha256:{}", "0".repeat(64)));
        for call in text.split("```").skip(1).step_by(2).flat_map(|block| found(&call, block)) {
            count += 1;
            if let Err(error) = flotilla::cli::commands().try_get_matches_from(words(&call)) {
                faults.push(format!("{}: {call}: {error}", page.display()));
            }
        }
    }
    assert!(count > 50 && faults.is_empty(), "of {count}:\n{}", faults.join("\n"));
}
