//! Login tokens that were ended early. Each is remembered until it would have expired.

use belfry_common::proto::LogoutRecord;
use belfry_common::time::UnixMillis;

use super::{Core, Key, Refusal};

const MAX_LOGOUTS: usize = 100_000;

/// Tells one login token from every other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LoginId {
    /// From when no scheduler takes the token.
    pub expires_at: UnixMillis,
    pub digest: [u8; 16],
}

impl LoginId {
    pub(super) fn from_record(record: &LogoutRecord) -> Option<Self> {
        Some(Self { expires_at: record.expires_at, digest: record.digest[..].try_into().ok()? })
    }

    pub(super) fn to_record(self) -> LogoutRecord {
        LogoutRecord { digest: self.digest.to_vec(), expires_at: self.expires_at }
    }
}

impl Core {
    pub fn log_out(&mut self, login: LoginId) -> Result<(), Refusal> {
        self.within_budget(|core| {
            let expired = *core.logouts.first().filter(|oldest| oldest.expires_at < core.now.wall())?;
            core.logouts.remove(&expired);
            core.changed.insert(Key::Logout(expired));
            Some(())
        });
        if self.logouts.len() >= MAX_LOGOUTS {
            return Err(Refusal::QueueFull("100,000 logins have been ended within a day, the limit".into()));
        }
        self.logouts.insert(login);
        self.changed.insert(Key::Logout(login));
        Ok(())
    }

    pub fn has_logged_out(&self, login: LoginId) -> bool {
        self.logouts.contains(&login)
    }

    pub fn logouts(&self) -> impl Iterator<Item = LoginId> {
        self.logouts.iter().copied()
    }
}
