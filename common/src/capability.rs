//! What an agent can do beyond running a process or an HTTP request. Work goes only to an agent that has all it needs.

use crate::invalid::{Invalid, require};
use crate::proto::JobSpec;

/// `waitForChildren` and `successExitCodes`.
pub const EXIT_RULES: &str = "exitRules";
pub const HTTP_HEADERS: &str = "httpHeaders";
pub const CPU_LIMIT: &str = "cpuLimit";
/// Every agent of this release has these, whatever its machine.
pub const BUILT_IN: [&str; 2] = [EXIT_RULES, HTTP_HEADERS];
const USER_PREFIX: &str = "user:";
pub const MAX_USERS: usize = 256;

/// Running a job as this user.
pub fn for_user(name: &str) -> String {
    format!("{USER_PREFIX}{name}")
}

pub fn check_user(field: &str, name: &str) -> Result<(), Invalid> {
    let is_allowed = |own: char| !own.is_whitespace() && !own.is_control() && !":/,".contains(own);
    let is_name = (1..=100).contains(&name.len()) && name.chars().all(is_allowed);
    require(is_name, field, &format!("{name:?} is not the name of a user"))
}

/// They are stored with the agent.
pub fn check_capabilities(names: &[String]) -> Result<(), Invalid> {
    let is_small = names.len() <= 2 * MAX_USERS && names.iter().all(|name| name.len() <= 256);
    require(is_small, "capabilities", "are over the limit of 512, or one is over 256 bytes")
}

/// What to do about an agent that lacks it.
pub fn describe_lack(capability: &str) -> String {
    match (capability, capability.strip_prefix(USER_PREFIX)) {
        (_, Some(user)) => format!(
            "runs jobs as '{user}'; start one as root with --allow-user {user}, or for a scheduler's own agent set agent_allow_users"
        ),
        (CPU_LIMIT, _) => {
            "can enforce cpuLimit; that takes release 0.2 or later, and cgroups with the cpu controller"
                .to_owned()
        }
        (EXIT_RULES, _) => {
            "knows waitForChildren and successExitCodes; upgrade one to release 0.2 or later".to_owned()
        }
        _ => "sends the headers of an HTTP job; upgrade one to release 0.2 or later".to_owned(),
    }
}

impl JobSpec {
    /// Apart from that for its user, who may be its group's.
    pub fn capabilities(&self) -> Vec<String> {
        let needs = [
            (self.wait_for_children || !self.success_exit_codes.is_empty(), EXIT_RULES),
            (self.http_url_prop().is_some() && self.http_headers().next().is_some(), HTTP_HEADERS),
            (self.cpu_limit_milli.is_some(), CPU_LIMIT),
        ];
        needs.into_iter().filter(|(is_needed, _)| *is_needed).map(|(_, name)| name.to_owned()).collect()
    }
}
