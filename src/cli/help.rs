//! The first page of `--help`, with the commands grouped by task.

use std::fmt::Write;

use clap::Command;

const GROUPS: [(&str, &[&str]); 8] = [
    ("Try it", &["demo", "dashboard"]),
    ("Run a hub", &["serve", "init", "install", "status", "certs", "backup", "restore"]),
    ("Share a hub", &["tenant", "kubeconfig", "revoke"]),
    ("Join clusters", &["join", "token", "register", "agent", "estimator", "unjoin"]),
    ("Deploy", &["apply", "plan", "rollout", "migrate", "promote", "interpret"]),
    ("Move and remove", &["cordon", "uncordon", "taint", "drain", "removals", "approve", "prune"]),
    ("Look", &["get", "describe", "logs", "exec", "explain", "diff", "version"]),
    ("Route traffic", &["proxy", "ingress"]),
];

/// clap has one heading for all commands, so each group is rendered as the help of a command of its own.
pub fn grouped(commands: Command) -> Command {
    let (mut page, heading) = (String::new(), *commands.get_styles().get_header());
    let is_grouped = |name: &&str| GROUPS.iter().any(|(_, names)| names.contains(name));
    let others = Vec::from_iter(commands.get_subcommands().map(Command::get_name).filter(|name| !is_grouped(name)));
    for (title, names) in GROUPS.into_iter().chain([("Other", &others[..])]) {
        let members = names.iter().filter_map(|name| commands.find_subcommand(name)).zip(0..);
        let mut group = Command::new("")
            .max_term_width(120)
            .disable_help_subcommand(true)
            .help_template("{subcommands}")
            .subcommands(members.map(|(member, place)| member.clone().display_order(place)));
        writeln!(page, "{heading}{title}:{heading:#}\n{}", group.render_help().ansi()).ok();
    }
    let options = format!("{heading}Options:{heading:#}\n{{options}}");
    commands.help_template(format!("{{about}}\n\n{{usage-heading}} {{usage}}\n\n{page}{options}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::commands;

    #[test]
    fn every_command_is_listed_once_and_all_but_one_under_a_task() {
        let page = grouped(commands()).render_help().to_string();
        for command in commands().get_subcommands() {
            assert_eq!(page.matches(&format!("\n  {} ", command.get_name())).count(), 1, "{page}");
        }
        let others = page.split("Other:\n").nth(1).unwrap().split("\n\n").next().unwrap();
        assert!(others.starts_with("  completion") && others.lines().count() == 1, "{page}");
    }
}
