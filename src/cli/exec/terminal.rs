//! The local terminal during `exec -t`: each key goes to the command, and so does each change of size.

use std::io;

use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::Sender;
use tokio_tungstenite::tungstenite::Message;

use super::{RESIZE, on};

/// Puts the terminal back as it was when dropped.
pub struct Raw(Termios);

impl Raw {
    pub fn enter(sender: Sender<Message>) -> io::Result<Self> {
        let mut resized = signal(SignalKind::window_change())?;
        tokio::spawn(async move {
            while let Ok(size) = tcgetwinsize(io::stdin()) {
                let size = json!({"Width": size.ws_col, "Height": size.ws_row}).to_string();
                if sender.send(on(RESIZE, size.as_bytes())).await.is_err() || resized.recv().await.is_none() {
                    break;
                }
            }
        });
        let before = tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        tcsetattr(io::stdin(), OptionalActions::Now, &self.0).ok();
    }
}
