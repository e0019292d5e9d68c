//! A copy of the core's ended logins, so that checking a token need not wait for the core's thread.

use std::collections::HashSet;
use std::sync::{Arc, PoisonError, RwLock};

use crate::core::{Core, Key, LoginId, Write};

/// It holds nothing while this scheduler does not lead.
#[derive(Clone, Default)]
pub(super) struct Logouts(Arc<RwLock<Option<HashSet<LoginId>>>>);

impl Logouts {
    pub fn copy_from(&self, core: Option<&Core>) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) =
            core.map(|core| core.access().logouts().collect());
    }

    pub fn note(&self, committed: &[Write]) {
        for write in committed {
            if let Key::Logout(login) = write.key
                && let Some(ended) = &mut *self.0.write().unwrap_or_else(PoisonError::into_inner)
            {
                match write.value {
                    Some(_) => ended.insert(login),
                    None => ended.remove(&login),
                };
            }
        }
    }

    pub fn contains(&self, login: LoginId) -> Option<bool> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).as_ref().map(|ended| ended.contains(&login))
    }
}
