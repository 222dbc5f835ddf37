//! Opens the link in the desktop's browser, by way of a private file: every local user can read a command line.

use std::env;
use std::io::{self, Write};
use std::process::{Command, Stdio};

use tempfile::NamedTempFile;

/// The file lasts as long as what this returns. With no desktop, the printed link is all there is.
pub fn browser(link: &str) -> Option<NamedTempFile> {
    ["DISPLAY", "WAYLAND_DISPLAY"].iter().filter_map(env::var_os).find(|display| !display.is_empty())?;
    open(link).inspect_err(|error| tracing::warn!(%error, "cannot start xdg-open: open the link yourself")).ok()
}

fn open(link: &str) -> io::Result<NamedTempFile> {
    let mut file = tempfile::Builder::new().prefix("flotilla-dashboard-").suffix(".html").tempfile()?;
    writeln!(file, r#"<!doctype html><title>flotilla</title><meta http-equiv="refresh" content="0;url={link}">"#)?;
    let mut command = Command::new("xdg-open");
    command.arg(file.path()).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    // In a group of its own, or Ctrl-C here would close a browser that it started.
    let mut child = std::os::unix::process::CommandExt::process_group(&mut command, 0).spawn()?;
    std::thread::spawn(move || child.wait());
    Ok(file)
}
