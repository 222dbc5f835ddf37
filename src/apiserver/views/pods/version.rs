//! The `resourceVersion` of a member's pod, and of an answer that has such pods.
//!
//! Neither can be taken for a revision of the hub, so a watch never resumes from the wrong place.

use flotilla_api::key::Revision;

/// Added to a member's own version, which stays a number for the clients that compare them.
const OFFSET: u64 = 1_000_000_000_000_000_000;
const PREFIX: &str = "fleet.";

/// Where an answer stands. It also serves as the `continue` token.
#[derive(Debug, PartialEq)]
pub(super) struct Mark {
    /// Of the hub's own Pod templates.
    pub templates: Revision,
    /// Of the bindings, which decided what was shown.
    pub bindings: Revision,
    /// The members' positions, or what is left of their listing.
    pub members: String,
}

impl Mark {
    pub fn parse(text: &str) -> Option<Self> {
        let (templates, rest) = text.strip_prefix(PREFIX)?.split_once('.')?;
        let (bindings, members) = rest.split_once('.')?;
        Some(Self { templates: templates.parse().ok()?, bindings: bindings.parse().ok()?, members: members.into() })
    }

    pub fn text(&self) -> String {
        format!("{PREFIX}{}.{}.{}", self.templates, self.bindings, self.members)
    }
}

pub(super) fn of_pod(members_own: &str) -> Revision {
    Revision(OFFSET + members_own.parse::<u64>().unwrap_or(0) % OFFSET)
}

pub(super) fn members_own(version: &str) -> Option<String> {
    Some(version.parse::<u64>().ok()?.checked_sub(OFFSET)?.to_string())
}

/// Whether a version or a token is one of those made here.
pub fn is_of_members(text: &str) -> bool {
    text.starts_with(PREFIX) || members_own(text).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_made_here_reads_back_and_is_never_a_revision_of_the_hub() {
        let mark = Mark { templates: Revision(3), bindings: Revision(4), members: "e30".into() };
        let pod = of_pod("17").to_string();
        assert_eq!(members_own(&pod).as_deref(), Some("17"));
        assert_eq!([&*mark.text(), &pod, "17", "0", ""].map(is_of_members), [true, true, false, false, false]);
        assert_eq!(Mark::parse(&mark.text()), Some(mark));
    }
}
