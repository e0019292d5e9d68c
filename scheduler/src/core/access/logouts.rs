//! Login tokens that were ended early. Each is remembered until it would have expired.

use belfry_common::proto::LogoutRecord;
use belfry_common::time::UnixMillis;

use super::Access;
use crate::core::{Key, Refusal, Stored, Tx};

const MAX_LOGOUTS: usize = 100_000;
const EXPIRED_AT_ONCE: usize = 1000;

/// Tells one login token from every other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LoginId {
    /// From when no scheduler takes the token.
    pub expires_at: UnixMillis,
    pub digest: [u8; 16],
}

impl LoginId {
    pub(in crate::core) fn from_record(record: &LogoutRecord) -> Option<Self> {
        Some(Self { expires_at: record.expires_at, digest: record.digest[..].try_into().ok()? })
    }

    pub(in crate::core) fn to_record(self) -> LogoutRecord {
        LogoutRecord { digest: self.digest.to_vec(), expires_at: self.expires_at }
    }
}

/// Its id says all that there is to know.
pub(super) struct EndedLogin;

impl Stored for EndedLogin {
    type Id = LoginId;

    fn key(login: LoginId) -> Key {
        Key::Logout(login)
    }
}

impl Access {
    pub(in crate::core) fn log_out(&mut self, tx: &mut Tx, login: LoginId) -> Result<(), Refusal> {
        let expired = self.logouts().take_while(|login| login.expires_at < tx.wall());
        for login in expired.take(EXPIRED_AT_ONCE).collect::<Vec<_>>() {
            self.logouts.remove(tx, login);
        }
        if self.logouts.len() >= MAX_LOGOUTS {
            return Err(Refusal::QueueFull("100,000 logins have been ended within a day, the limit".into()));
        }
        self.insert_logout(tx, login);
        Ok(())
    }

    pub(in crate::core) fn insert_logout(&mut self, tx: &mut Tx, login: LoginId) {
        self.logouts.insert(tx, login, EndedLogin);
    }

    pub fn has_logged_out(&self, login: LoginId) -> bool {
        self.logouts.contains_key(&login)
    }

    /// The first to expire first.
    pub fn logouts(&self) -> impl Iterator<Item = LoginId> {
        self.logouts.keys().copied()
    }
}
