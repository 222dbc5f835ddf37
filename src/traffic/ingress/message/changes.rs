//! What a route changes in a message on its way. Nothing here can touch how the message is framed.

use flotilla_api::traffic::rules::Headers;

use super::fields::Kind;

#[derive(Clone, Default)]
pub struct Changes {
    removed: Vec<String>,
    added: Vec<(String, Vec<u8>)>,
}

/// For a request. `None` is as it came.
#[derive(Clone, Default)]
pub struct Outbound {
    pub authority: Option<String>,
    pub target: Option<String>,
    pub headers: Changes,
}

/// Whether a route may set this header: it is neither the host, nor the connection's own, nor part of the framing.
pub fn is_editable(name: &str) -> bool {
    flotilla_api::traffic::rules::is_token(name) && Kind::of(name) == Kind::Other
}

impl Changes {
    pub fn apply(&mut self, headers: &Headers) {
        headers.remove.iter().for_each(|name| self.remove(name));
        headers.set.iter().for_each(|(name, value)| self.set(name, value.as_bytes()));
        headers.add.iter().for_each(|(name, value)| self.add(name, value.as_bytes()));
    }

    pub fn remove(&mut self, name: &str) {
        self.added.retain(|(added, _)| !added.eq_ignore_ascii_case(name));
        self.removed.push(name.into());
    }

    pub fn set(&mut self, name: &str, value: impl Into<Vec<u8>>) {
        self.remove(name);
        self.add(name, value);
    }

    pub fn add(&mut self, name: &str, value: impl Into<Vec<u8>>) {
        let value = value.into();
        if is_editable(name) && value.iter().all(|byte| *byte == b'\t' || !byte.is_ascii_control()) {
            self.added.push((name.into(), value));
        }
    }

    /// Takes back what was added, by how its value starts.
    pub fn retract(&mut self, name: &str, start: &[u8]) {
        self.added.retain(|(added, value)| added != name || !value.starts_with(start));
    }

    /// Many frameworks read `_` as `-`, so a client could otherwise slip its own value past.
    pub fn keeps(&self, name: &str) -> bool {
        let plain = |byte: u8| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() };
        !self.removed.iter().any(|removed| removed.bytes().map(plain).eq(name.bytes().map(plain)))
    }

    pub fn added(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.added.iter().map(|(name, value)| (&**name, &**value))
    }
}
