//! Flags and kinds of value that several commands take.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::{Span, SpanRelativeTo};

use super::console::Mistake;

#[derive(clap::Args)]
pub struct DataDir {
    /// Where keys, admin.kubeconfig and the embedded store live [default: $XDG_DATA_HOME/flotilla]
    #[arg(long, value_name = "DIR", global = true)]
    data_dir: Option<PathBuf>,
}

impl DataDir {
    /// For root on one of a hub's nodes, the default is that node's.
    pub fn or_the_nodes(self) -> Self {
        Self { data_dir: self.data_dir.or_else(crate::install::own_data_dir) }
    }

    pub fn path(self) -> Result<PathBuf> {
        let data_home = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let default = || Some(data_home.or_else(|| Some(env::home_dir()?.join(".local/share")))?.join("flotilla"));
        self.data_dir.or_else(default).context("there is no home directory: give --data-dir")
    }
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let span = if text == "0" { Some(Span::new()) } else { text.parse::<Span>().ok() };
    let duration = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    duration.and_then(|duration| duration.try_into().ok()).ok_or("expected a duration such as 90s, 1h30m or 30d")
}

/// From `KIND/NAME`, or `KIND NAME`.
pub fn kind_and_name<'a>(first: &'a str, second: Option<&'a str>) -> Result<(&'a str, &'a str), Mistake> {
    match (first.split_once('/'), second) {
        (Some((kind, name)), None) if !name.is_empty() => Ok((kind, name)),
        (None, Some(name)) if !name.is_empty() => Ok((first, name)),
        _ => Err(Mistake("name one object, as in `deployment/web`".into())),
    }
}

/// An address to listen on, whose port others must know.
pub fn fixed_address(text: &str) -> Result<std::net::SocketAddr, &'static str> {
    let address = text.parse::<std::net::SocketAddr>().ok().filter(|address| address.port() != 0);
    address.ok_or("expected an address and a port, such as 0.0.0.0:80 or [::]:80")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_has_a_unit_of_fixed_length() {
        let cases =
            [("0", Some(0)), ("1h30m", Some(5400)), ("2d", Some(172_800)), ("30", None), ("-1h", None), ("1y", None)];
        for (text, seconds) in cases {
            assert_eq!(duration(text).ok().map(|duration| duration.as_secs()), seconds, "{text}");
        }
    }
}
