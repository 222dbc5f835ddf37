//! Why a Work's turn ended early.

use flotilla_api::error::ApiError;

pub enum Stop {
    /// The copy is from a later revision of the Work, so this agent has yet to catch up with the hub.
    Behind,
    Failed(ApiError),
}

impl From<ApiError> for Stop {
    fn from(error: ApiError) -> Self {
        Self::Failed(error)
    }
}
