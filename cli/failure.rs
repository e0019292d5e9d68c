//! Why a command failed, and its exit code.

use reqwest::StatusCode;

use crate::client::{Refused, Unavailable};

pub enum Failure {
    /// A mistake in what was typed or configured, which exits with 2 as clap's own errors do.
    Usage(anyhow::Error),
    NotFound(anyhow::Error),
    NotAllowed(anyhow::Error),
    Unavailable(anyhow::Error),
    Other(anyhow::Error),
}

/// Marks an error as the user's mistake.
#[derive(Debug)]
pub struct Usage(pub String);

impl std::fmt::Display for Usage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

impl Failure {
    pub fn into_error_and_code(self) -> (anyhow::Error, u8) {
        match self {
            Self::Other(error) => (error, 1),
            Self::Usage(error) => (error, 2),
            Self::NotFound(error) => (error, 3),
            Self::NotAllowed(error) => (error, 4),
            Self::Unavailable(error) => (error, 5),
        }
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        match error.downcast_ref().map(|Refused(status, _)| *status) {
            Some(StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE) => Self::Usage(error),
            Some(StatusCode::NOT_FOUND) => Self::NotFound(error),
            Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => Self::NotAllowed(error),
            _ if error.is::<Unavailable>() => Self::Unavailable(error),
            _ if error.is::<Usage>()
                || error.is::<belfry_scheduler::Unusable>()
                || error.is::<belfry_executor::WrongToken>() =>
            {
                Self::Usage(error)
            }
            _ => Self::Other(error),
        }
    }
}
