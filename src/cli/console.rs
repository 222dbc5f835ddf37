//! Talking to the user while a command changes things: progress, the question before it, and mistakes in its use.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Result, bail};
use flotilla_ops::remark::Remark;

/// A mistake in the arguments that their parser cannot see. It gives the same exit code as those that it can.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Mistake(pub String);

/// Prints a line of progress. The work goes on without a reader, or `| head` would turn half of it into a success.
pub fn say(line: impl Display) {
    writeln!(io::stdout(), "{line}").ok();
}

/// Prints what is no part of the result.
pub fn note(line: impl Display) {
    tell(Remark::Note(line.to_string()));
}

pub fn tell(remark: Remark) {
    writeln!(io::stderr(), "{remark}").ok();
}

#[derive(clap::Args)]
pub struct Consent {
    /// Show the plan, and change nothing
    #[arg(long)]
    pub dry_run: bool,

    /// Do not ask first
    #[arg(short, long)]
    pub yes: bool,
}

impl Consent {
    /// False in a dry run. A refusal is an error, so that a script does not go on as if the work were done.
    pub fn ask(&self, question: &str) -> Result<bool> {
        if self.dry_run {
            say("Nothing was changed (dry run).");
        }
        if self.dry_run || self.yes {
            return Ok(!self.dry_run);
        }
        write!(io::stderr(), "{question} [y/N] ").ok();
        let mut answer = String::new();
        if io::stdin().read_line(&mut answer)? == 0 {
            writeln!(io::stderr()).ok();
            bail!("there was no answer, so nothing was changed: in a script, give --yes");
        }
        match &*answer.trim().to_lowercase() {
            "y" | "yes" => Ok(true),
            _ => bail!("nothing was changed"),
        }
    }
}
