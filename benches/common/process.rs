//! The binary under test, and what Linux says about a running process.

use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

/// The one that was built with the benchmark, unless `FLOTILLA` names another.
pub fn binary() -> Command {
    let mut command = Command::new(env::var("FLOTILLA").unwrap_or_else(|_| env!("CARGO_BIN_EXE_flotilla").into()));
    command.env("FLOTILLA_LOG", "warn,rustls=error");
    command
}

/// User and system time, which Linux reports in hundredths of a second.
pub fn cpu_seconds(pid: u32) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    Ok((number(stat.split(' ').nth(13))? + number(stat.split(' ').nth(14))?) / 100.0)
}

/// The number that `text` starts with.
pub fn number(text: Option<&str>) -> Result<f64> {
    Ok(text.and_then(|text| text.split_whitespace().next()).context("a figure is missing")?.parse()?)
}
