//! Why a call of Lite's failed.

use belfry_common::invalid::Invalid;
use zookeeper_client as zk;

/// Each holds a message that names the cause.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting or an argument is wrong.
    #[error("{0}")]
    Invalid(String),
    /// There is no such job, server or item.
    #[error("{0}")]
    NotFound(String),
    /// The registry holds something that rules it out.
    #[error("{0}")]
    Conflict(String),
    /// ZooKeeper cannot be reached. Trying again may help.
    #[error("{0}")]
    Unavailable(String),
}

impl Error {
    pub(super) fn invalid(field: &str, problem: impl std::fmt::Display) -> Self {
        Self::Invalid(format!("{field}: {problem}"))
    }

    // Not `From`, which would make these crates' types part of the public API.
    pub(super) fn of_invalid(invalid: Invalid) -> Self {
        Self::Invalid(invalid.to_string())
    }

    pub(super) fn of_zookeeper(error: zk::Error) -> Self {
        match error {
            zk::Error::NoAuth | zk::Error::AuthFailed | zk::Error::InvalidAcl => Self::invalid(
                "digest",
                "ZooKeeper refuses access; give the digest with which the nodes were made",
            ),
            zk::Error::Unimplemented => {
                Self::invalid("servers", "this ZooKeeper is too old; Lite needs 3.6 or later")
            }
            zk::Error::BadArguments(problem) => {
                Self::Invalid(format!("ZooKeeper cannot take this name: {problem}"))
            }
            other => Self::Unavailable(format!("ZooKeeper: {other}")),
        }
    }
}
