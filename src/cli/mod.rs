//! Arguments in, text out; one file a command.
//!
//! Results go to standard output, and logs and errors to standard error. The exit code is 0 on success, 1 on failure
//! and 2 for a mistake in the arguments. Write with `writeln!(io::stdout(), ...)?`: `println!` panics on a closed pipe.
//! A closed pipe ends a command as a success, so one with work still to do prints with `console::say`.

mod adoption;
mod agent;
mod allocator;
mod apply;
mod approve;
mod backup;
mod certs;
mod cluster_api;
mod clusters;
mod completion;
mod console;
mod container;
mod dashboard;
mod demo;
mod describe;
mod diff;
mod drain;
mod estimator;
mod exec;
mod explain;
mod flag_file;
mod get;
mod help;
mod hub;
mod ingress;
mod init;
mod install;
mod interpret;
mod join;
mod kubeconfig;
mod leading_flags;
mod logs;
mod manifests;
mod member;
mod migrate;
mod output;
mod plan;
mod promote;
mod proxy;
mod prune;
mod register;
mod removals;
mod restore;
mod revoke;
mod rollout;
mod serve;
mod status;
mod storage;
mod taint;
mod tenant;
mod thresholds;
mod token;
mod unjoin;
mod values;
mod version;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use self::values::duration;

const USAGE_ERROR: u8 = 2;

/// A Kubernetes multi-cluster control plane in one binary, with Karmada's API.
#[derive(Parser)]
#[command(name = "flotilla", version, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(Box<serve::Args>),
    Demo(demo::Args),
    Dashboard(dashboard::Args),
    Join(Box<join::Args>),
    Unjoin(Box<unjoin::Args>),
    Token(Box<token::Args>),
    Register(Box<register::Args>),
    Agent(agent::Args),
    Init(Box<init::Args>),
    Install(install::Args),
    Status(Box<status::Args>),
    Proxy(proxy::Args),
    Ingress(Box<ingress::Args>),
    /// Keep new workloads out of a cluster. Those that it has stay
    #[command(after_help = "Example:\n  flotilla cordon east")]
    Cordon(taint::Target),
    /// Let workloads into a cluster again, after a cordon or a drain
    #[command(after_help = "Example:\n  flotilla uncordon east")]
    Uncordon(taint::Target),
    Taint(taint::Args),
    Drain(drain::Args),
    Certs(certs::Args),
    Kubeconfig(kubeconfig::Args),
    Get(Box<get::Args>),
    Describe(describe::Args),
    Logs(logs::Args),
    Exec(exec::Args),
    Migrate(Box<migrate::Args>),
    Promote(Box<promote::Args>),
    Apply(apply::Args),
    Removals(removals::Args),
    Approve(approve::Args),
    Prune(prune::Args),
    Explain(explain::Args),
    Plan(plan::Args),
    Rollout(Box<rollout::Args>),
    Diff(Box<diff::Args>),
    Backup(Box<backup::Args>),
    Restore(Box<restore::Args>),
    Revoke(revoke::Args),
    Tenant(tenant::Args),
    Estimator(estimator::Args),
    Interpret(interpret::Args),
    Completion(completion::Args),
    Version(version::Args),
}

impl Command {
    async fn run(self) -> Result<()> {
        match self {
            Self::Serve(args) => serve::run(*args).await,
            Self::Demo(args) => demo::run(args).await,
            Self::Dashboard(args) => dashboard::run(args).await,
            Self::Join(args) => join::run(*args).await,
            Self::Unjoin(args) => unjoin::run(*args).await,
            Self::Token(args) => token::run(*args).await,
            Self::Register(args) => register::run(*args).await,
            Self::Agent(args) => agent::run(args).await,
            Self::Init(args) => init::run(*args).await,
            Self::Install(args) => install::run(args).await,
            Self::Status(args) => status::run(*args).await,
            Self::Proxy(args) => proxy::run(args).await,
            Self::Ingress(args) => ingress::run(*args).await,
            Self::Cordon(target) => taint::cordon(target).await,
            Self::Uncordon(target) => taint::uncordon(target).await,
            Self::Taint(args) => taint::run(args).await,
            Self::Drain(args) => drain::run(args).await,
            Self::Certs(args) => certs::run(args).await,
            Self::Kubeconfig(args) => kubeconfig::run(args).await,
            Self::Get(args) => get::run(*args).await,
            Self::Describe(args) => describe::run(args).await,
            Self::Logs(args) => logs::run(args).await,
            Self::Exec(args) => exec::run(args).await,
            Self::Migrate(args) => migrate::run(*args).await,
            Self::Promote(args) => promote::run(*args).await,
            Self::Apply(args) => apply::run(args).await,
            Self::Removals(args) => removals::run(args).await,
            Self::Approve(args) => approve::run(args).await,
            Self::Prune(args) => prune::run(args).await,
            Self::Completion(args) => completion::run(args, commands()),
            Self::Version(args) => version::run(args).await,
            Self::Explain(args) => explain::run(args).await,
            Self::Plan(args) => plan::run(args).await,
            Self::Rollout(args) => rollout::run(*args).await,
            Self::Diff(args) => diff::run(*args).await,
            Self::Backup(args) => backup::run(*args).await,
            Self::Tenant(args) => tenant::run(args).await,
            Self::Revoke(args) => revoke::run(args).await,
            Self::Restore(args) => restore::run(*args).await,
            Self::Estimator(args) => estimator::run(args).await,
            Self::Interpret(args) => interpret::run(args).await,
        }
    }
}

pub fn run() -> ExitCode {
    let cli = match parse().and_then(|cli| start_logging().map(|()| cli)) {
        Ok(cli) => cli,
        Err(error) => return fail(&error, ExitCode::from(USAGE_ERROR)),
    };
    // An error means that a provider is there already.
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    let mut runtime = match cli.command {
        // Each thread would have a heap of its own, and an agent mostly waits. The ingress's workers have their own runtimes.
        Command::Agent(_) | Command::Ingress(_) => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    // Each change of a route leaves a whole table behind, and this thread of the ingress serves no requests.
    let interval = if matches!(cli.command, Command::Ingress(_)) { Duration::ZERO } else { allocator::INTERVAL };
    runtime.enable_all().on_thread_park(move || allocator::give_back(interval));
    let runtime = runtime.build().context("cannot start the runtime");
    match runtime.and_then(|runtime| runtime.block_on(cli.command.run())) {
        Err(error) if error.is::<console::Mistake>() => fail(&error, ExitCode::from(USAGE_ERROR)),
        Err(error) if !is_closed_output(&error) => fail(&error, ExitCode::FAILURE),
        _ => ExitCode::SUCCESS,
    }
}

/// Every command, with its flags and its help.
pub fn commands() -> clap::Command {
    Cli::command()
}

fn parse() -> Result<Cli> {
    let mut args = leading_flags::moved_back(&commands(), std::env::args_os().collect());
    args.extend(flag_file::arguments(&Cli::command(), &args)?);
    let names_a_command = args.get(1).is_some_and(|word| commands().find_subcommand(word).is_some());
    let commands = if names_a_command { commands() } else { help::grouped(commands()) };
    Ok(Cli::from_arg_matches(&commands.get_matches_from(args))?)
}

fn start_logging() -> Result<()> {
    // kube logs each failed request, and its callers here report the same failure in their own words.
    // rustls warns of each odd handshake, so any client could flood the log.
    let filter =
        std::env::var("FLOTILLA_LOG").unwrap_or_else(|_| "warn,flotilla=info,kube_client=off,rustls=error".into());
    let filter = log_filter(&filter).context("FLOTILLA_LOG must be like `debug` or `warn,flotilla::agent=debug`")?;
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_ansi(io::stderr().is_terminal());
    tracing_subscriber::registry().with(lines.log_internal_errors(false)).with(filter).init();
    Ok(())
}

/// A part is named `flotilla::agent`, whether it is a module or a crate.
fn log_filter(text: &str) -> Result<Targets> {
    Ok(format!("{text},{}", text.replace("flotilla::", "flotilla_")).parse()?)
}

/// Whether the reader of our output has had enough, as `head` does. With any context added, it was another pipe.
fn is_closed_output(error: &anyhow::Error) -> bool {
    let outermost = error.chain().next().and_then(|error| error.downcast_ref::<io::Error>());
    outermost.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

fn fail(error: &anyhow::Error, code: ExitCode) -> ExitCode {
    writeln!(io::stderr(), "error: {error:#}").ok();
    code
}

/// Resolves at the first SIGINT or SIGTERM after this call.
fn termination() -> Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn the_log_of_one_part_can_be_turned_up() {
        let filter = log_filter("warn,flotilla::agent=debug,flotilla::server=debug").unwrap();
        for (target, is_shown) in
            [("flotilla_agent::works", true), ("flotilla::server", true), ("flotilla_store", false)]
        {
            assert_eq!(filter.would_enable(target, &tracing::Level::DEBUG), is_shown, "{target}");
        }
    }
}
