//! Lets `-n`, `--context` and `--kubeconfig` come before the command, as kubectl does and as shell aliases need.

use std::ffi::OsString;

const WITH_VALUE: [&str; 5] = ["-n", "--namespace", "--kubeconfig", "--context", "--karmada-context"];

/// `args` with the names of the command first. The command's own parser then takes or refuses the flags.
pub fn moved_back(mut command: &clap::Command, args: Vec<OsString>) -> Vec<OsString> {
    let mut rest = args.into_iter().peekable();
    let (mut names, mut flags) = (Vec::from_iter(rest.next()), Vec::new());
    while let Some(word) = rest.peek().and_then(|word| word.to_str()).filter(|_| command.has_subcommands()) {
        let (flag, has_value) = word.split_once('=').map_or((word, false), |(flag, _)| (flag, true));
        if WITH_VALUE.contains(&flag) {
            flags.extend(rest.by_ref().take(if has_value { 1 } else { 2 }));
        } else if let Some(next) = command.find_subcommand(word) {
            command = next;
            names.extend(rest.next());
        } else {
            break;
        }
    }
    // With no command to go to, they stay behind the word that is not one, so that the error is about that.
    if command.has_subcommands() {
        return names.into_iter().chain(rest).chain(flags).collect();
    }
    names.into_iter().chain(flags).chain(rest).collect()
}
