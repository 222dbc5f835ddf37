//! `flotilla completion`: a script that completes commands and flags in a shell.

use std::io::{self, Write};

use anyhow::Result;
use clap_complete::Shell;

/// Print a script that completes flotilla's commands and flags in a shell
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  flotilla completion bash > ~/.local/share/bash-completion/completions/flotilla
  flotilla completion zsh > ~/.zfunc/_flotilla
  flotilla completion fish > ~/.config/fish/completions/flotilla.fish")]
pub struct Args {
    /// The shell to write it for
    shell: Shell,
}

pub fn run(args: Args, mut commands: clap::Command) -> Result<()> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut commands, "flotilla", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
