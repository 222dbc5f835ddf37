//! Why a Work was not written.

use flotilla_api::error::ApiError;

pub enum Stop {
    /// It stays at its last good state until someone acts, and the binding's `Rendered` condition says why.
    Held(Hold),
    /// Something else must have its turn first.
    Waiting(String),
    Failed(ApiError),
}

pub struct Hold {
    pub reason: HoldReason,
    pub message: String,
}

/// The names are those that the condition shows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HoldReason {
    ApplyOverridePolicyFailed,
    DependencyHeld,
    DependentOverrideMissing,
    DriftPolicyUnsupported,
    InterpreterFailed,
    /// The namespace may not use the cluster.
    NotAllowed,
    /// An override makes a copy larger than the quota has room for.
    QuotaExceeded,
    /// A rollout's revision cannot be stored, or has been lost.
    RevisionUnavailable,
    TooLarge,
}

impl Stop {
    pub fn held(reason: HoldReason, message: impl ToString) -> Self {
        Self::Held(Hold { reason, message: message.to_string() })
    }

    pub fn into_message(self) -> String {
        match self {
            Self::Held(Hold { message, .. }) | Self::Waiting(message) | Self::Failed(ApiError { message, .. }) => {
                message
            }
        }
    }

    pub fn in_cluster(self, cluster: &str) -> Self {
        let named = |message| format!("cluster {cluster}: {message}");
        match self {
            Self::Held(hold) => Self::held(hold.reason, named(hold.message)),
            Self::Waiting(why) => Self::Waiting(named(why)),
            Self::Failed(error) => Self::Failed(ApiError { message: named(error.message), ..error }),
        }
    }
}

impl From<ApiError> for Stop {
    fn from(error: ApiError) -> Self {
        if error.reason == flotilla_interpreter::FAILED {
            Self::held(HoldReason::InterpreterFailed, error)
        } else {
            Self::Failed(error)
        }
    }
}
