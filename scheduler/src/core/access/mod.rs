//! Stored accounts and API tokens, ended logins, and the audit trail. The core only keeps them; the API
//! does the checking.

mod audit;
pub(super) mod logouts;
mod principals;

use belfry_common::proto::PrincipalRecord;

use crate::core::Table;
use audit::AuditTrail;
use logouts::EndedLogin;

#[derive(Default)]
pub struct Access {
    principals: Table<PrincipalRecord>,
    logouts: Table<EndedLogin>,
    audit_trail: AuditTrail,
}
