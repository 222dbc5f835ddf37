//! Writes `.cargo/code-order.ld`: `code_order DIR...`. Each folder has LLD's map of one build, and Valgrind's traces of it.
//!
//! `scripts/order-code` makes those. Each function has a section of its own, which the script names by a pattern. That
//! leaves out what differs between builds, and is as short as it can be without taking much code that did not run.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use regex::Regex;

/// The commands, from the one that runs the least code. A function goes with the first that ran it. The number is how
/// many bytes that the command did not run one pattern may take along.
const COMMANDS: [(&str, u64); 4] = [("proxy", 512), ("ingress", 512), ("agent", 4096), ("serve", 8192)];

struct Section {
    /// With wildcards.
    name: String,
    size: u64,
    /// The place in [`COMMANDS`] of the first that ran it.
    rank: usize,
}

fn main() -> Result<()> {
    let mut sections = Vec::new();
    for dir in env::args().skip(1).map(PathBuf::from) {
        let mut own = read_map(&fs::read_to_string(dir.join("map"))?)?;
        for (rank, (command, _)) in COMMANDS.iter().enumerate() {
            let dir = dir.join("traces").join(command);
            for trace in fs::read_dir(&dir).with_context(|| format!("no trace in {}", dir.display()))? {
                mark(&mut own, &fs::read_to_string(trace?.path())?, rank)?;
            }
        }
        sections.extend(own.into_values());
    }
    sections.sort_by(|a, b| a.name.cmp(&b.name));
    println!("/* Written by scripts/order-code. See build.rs. */\nSECTIONS {{ .text.used : {{");
    // Which routines run there depends on the processor.
    println!("/* assembly */ *(.text)");
    for (rank, (command, slack)) in COMMANDS.into_iter().enumerate() {
        let patterns = patterns(&sections, rank, slack);
        ensure!(!patterns.is_empty(), "the traces of {command} are not of this binary");
        println!("/* {command} */ *(\n{}*\n)", patterns.join("*\n"));
    }
    println!("}} }} INSERT BEFORE .text;");
    Ok(())
}

/// By address.
fn read_map(map: &str) -> Result<BTreeMap<u64, Section>> {
    let line = Regex::new(r"(?m)^ *(\w+) +\w+ +(\w+) .*:\((\.text\.[\w.]+)\)$")?;
    let section = |[address, size, name]: [&str; 3]| {
        let size = u64::from_str_radix(size, 16)?;
        Ok((u64::from_str_radix(address, 16)?, Section { name: portable(name), size, rank: COMMANDS.len() }))
    };
    line.captures_iter(map).map(|found| section(found.extract().1)).collect()
}

/// Without the hashes of crates, the offsets at which a name refers back to itself, and AWS-LC's version.
fn portable(name: &str) -> String {
    static VARYING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(Cs)[[:alnum:]]{8,11}_|(B)[[:alnum:]]{1,2}_|(aws_lc_)\d+_\d+_\d+_").expect("a valid pattern")
    });
    VARYING.replace_all(name, "$1$2$3*_").into()
}

/// A trace has a line for each block of code that ran, which ends in its file and its address there.
fn mark(sections: &mut BTreeMap<u64, Section>, trace: &str, rank: usize) -> Result<()> {
    for (_, address) in trace.lines().filter_map(|line| line.rsplit_once("/flotilla+0x")) {
        let address = u64::from_str_radix(address, 16)?;
        if let Some((start, section)) = sections.range_mut(..=address).next_back()
            && address < start + section.size
        {
            section.rank = section.rank.min(rank);
        }
    }
    Ok(())
}

/// Prefixes that cover the sections of one rank. `sections` must be in the order of their names.
fn patterns(sections: &[Section], rank: usize, slack: u64) -> Vec<&str> {
    let is_tight = |prefix: &&str| {
        let from = &sections[sections.partition_point(|section| *section.name < **prefix)..];
        let taken = from.iter().take_while(|section| section.name.starts_with(prefix));
        let mut others = taken.filter(|section| section.rank > rank);
        others.try_fold(slack, |left, section| left.checked_sub(section.size)).is_some()
    };
    let mut found = Vec::<&str>::new();
    for Section { name, .. } in sections.iter().filter(|section| section.rank == rank) {
        if found.last().is_none_or(|last| !name.starts_with(last)) {
            found.push(prefixes(name).find(is_tight).unwrap_or(name));
        }
    }
    found
}

/// Those that end with a word other than the first, shortest first. Less would let a wildcard match too much.
fn prefixes(name: &str) -> impl Iterator<Item = &str> {
    static WORD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\d[a-z_]{3,}|\d[A-Z][a-z]{2,}").expect("a valid pattern"));
    WORD.find_iter(name).skip(1).map(|word| &name[..word.end()])
}
