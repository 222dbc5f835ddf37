//! Status conditions. A condition's transition time moves only when its status does, so that a converged loop
//! writes nothing.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    /// `True`, `False` or `Unknown`.
    pub status: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    pub last_transition_time: Option<String>,
    pub reason: String,
    pub message: String,
}

impl Condition {
    pub fn new(kind: &str, holds: bool, reason: &str, message: impl Into<String>) -> Self {
        let status = if holds { "True" } else { "False" };
        Self {
            kind: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message: message.into(),
            ..Self::default()
        }
    }

    pub fn holds(&self) -> bool {
        self.status == "True"
    }
}

pub fn find<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.kind == kind)
}

pub fn holds(conditions: &[Condition], kind: &str) -> bool {
    find(conditions, kind).is_some_and(Condition::holds)
}

/// Adds or replaces a condition. Returns whether anything changed.
pub fn set(conditions: &mut Vec<Condition>, mut new: Condition) -> bool {
    let old = conditions.iter_mut().find(|condition| condition.kind == new.kind);
    let since = old.as_ref().filter(|old| old.status == new.status).and_then(|old| old.last_transition_time.clone());
    new.last_transition_time = since.or_else(|| Some(super::time::now()));
    match old {
        Some(old) if *old == new => return false,
        Some(old) => *old = new,
        None => conditions.push(new),
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let long_ago = Some("2020-01-01T00:00:00Z".to_owned());
        let mut all =
            vec![Condition { last_transition_time: long_ago.clone(), ..Condition::new("Ready", true, "A", "") }];
        assert!(!set(&mut all, Condition::new("Ready", true, "A", "")));
        assert!(set(&mut all, Condition::new("Ready", true, "B", "")));
        assert_eq!(all[0].last_transition_time, long_ago);
        assert!(set(&mut all, Condition::new("Ready", false, "B", "")));
        assert_ne!(all[0].last_transition_time, long_ago);
    }
}
