//! What has become of an export, and the conditions that say so, on the hub and in a member alike.

use serde::{Deserialize, Serialize};

use crate::condition::{self, Condition};

#[derive(Clone, Debug, PartialEq)]
pub enum Validity {
    /// No member has spoken of the Service yet.
    Unknown,
    Valid,
    NoService,
    InvalidServiceType,
    InvalidMetadata(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    Pending(String),
    Refused(String),
    Exported,
    /// It is exported all the same.
    InConflict(Conflict),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conflict {
    /// The standard's reasons, with commas.
    pub reason: String,
    pub message: String,
}

impl Validity {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Unknown => "Pending",
            Self::Valid => "Valid",
            Self::NoService => "NoService",
            Self::InvalidServiceType => "InvalidServiceType",
            Self::InvalidMetadata(_) => "InvalidMetadata",
        }
    }

    fn message(&self) -> &str {
        match self {
            Self::Unknown => "no cluster has reported the Service yet",
            Self::Valid => "the Service can be exported",
            Self::NoService => "no Service of this name is beside the export",
            Self::InvalidServiceType => "a Service of type ExternalName cannot be exported",
            Self::InvalidMetadata(why) => why,
        }
    }
}

impl Verdict {
    /// Sets `Valid`, `Ready` and `Conflict`. Returns whether anything changed.
    pub fn describe(&self, validity: &Validity, generation: i64, conditions: &mut Vec<Condition>) -> bool {
        let mut valid = Condition::new("Valid", *validity == Validity::Valid, validity.reason(), validity.message());
        if *validity == Validity::Unknown {
            valid.status = "Unknown".into();
        }
        let is_invalid = valid.status == "False";
        let ready = match self {
            Self::Refused(why) => Condition::new("Ready", false, "Failed", why),
            _ if is_invalid => Condition::new("Ready", false, "Failed", validity.message()),
            Self::Pending(why) => Condition::new("Ready", false, "Pending", why),
            Self::Exported | Self::InConflict(_) => {
                Condition::new("Ready", true, "Exported", "the Service is exported")
            }
        };
        let conflict = match self {
            Self::InConflict(Conflict { reason, message }) if !is_invalid => {
                Condition::new("Conflict", true, reason, message)
            }
            _ => Condition::new("Conflict", false, "NoConflicts", "no other export disagrees"),
        };
        let mut has_changed = false;
        for new in [valid, ready, conflict] {
            has_changed |= condition::set(conditions, Condition { observed_generation: Some(generation), ..new });
        }
        has_changed
    }
}
