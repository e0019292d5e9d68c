//! What an agent can do beyond running a process or an HTTP request. Work goes only to an agent that has all it needs.

use std::path::Path;

use crate::invalid::{Invalid, require};
use crate::mount::Mount;
use crate::proto::{JobSpec, Launch, TaskKind};

/// `waitForChildren` and `successExitCodes`.
pub const EXIT_RULES: &str = "exitRules";
pub const HTTP_HEADERS: &str = "httpHeaders";
pub const CPU_LIMIT: &str = "cpuLimit";
pub const IMAGE: &str = "image";
pub const SANDBOX: &str = "sandbox";
/// An app's `setup`.
pub const SETUP: &str = "setup";
/// `waitFor`, a hook's body, and files between steps.
pub const PIPELINES: &str = "pipelines";
/// `ports` and `healthCheck`.
pub const SERVICES: &str = "services";
/// Every agent of this release has these, whatever its machine.
pub const BUILT_IN: [&str; 5] = [EXIT_RULES, HTTP_HEADERS, PIPELINES, SERVICES, SETUP];
const MOUNT_PREFIX: &str = "mount:";
const USER_PREFIX: &str = "user:";
pub const MAX_USERS: usize = 256;

/// Running a job as this user.
pub fn for_user(name: &str) -> String {
    format!("{USER_PREFIX}{name}")
}

/// Mounting this path, or anything below it.
pub fn for_mount(path: &Path) -> String {
    format!("{MOUNT_PREFIX}{}", path.display())
}

/// Those that include this one: for a mount, the mounts of the folders above it.
pub fn wider_than(capability: &str) -> impl Iterator<Item = String> {
    capability
        .strip_prefix(MOUNT_PREFIX)
        .into_iter()
        .flat_map(|path| Path::new(path).ancestors().skip(1).map(for_mount))
}

/// Whether it is worth starting an agent on a cluster manager's host for it. Only that agent can tell whether it has it.
pub fn may_have_anywhere(capability: &str) -> bool {
    BUILT_IN.contains(&capability) || [IMAGE, SANDBOX].contains(&capability)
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
    if let Some(user) = capability.strip_prefix(USER_PREFIX) {
        return format!(
            "runs jobs as '{user}', which must be the name of an account on its machine; start one as root \
             with --allow-user {user}, or for a scheduler's own agent set agent_allow_users"
        );
    }
    if let Some(path) = capability.strip_prefix(MOUNT_PREFIX) {
        return format!(
            "lets jobs mount {path}; start one with --allow-mount {path}, or for a scheduler's own agent \
             set agent_allow_mounts"
        );
    }
    let lack = match capability {
        IMAGE => {
            "runs images; install runc, and start an agent of release 0.2 or later that has it on its PATH \
             and can make a sandbox"
        }
        SANDBOX => {
            "can make a sandbox; that takes release 0.2, Linux 5.12, and root or user namespaces. An agent's \
             log says what it lacks"
        }
        CPU_LIMIT => {
            "can enforce cpuLimit; that takes release 0.2 or later, and cgroups with the cpu controller"
        }
        SETUP => "runs an app's setup; upgrade one to release 0.2 or later",
        PIPELINES => "knows waitFor, hooks and outputFiles; upgrade one to release 0.2 or later",
        SERVICES => "knows ports and healthCheck; upgrade one to release 0.2 or later",
        EXIT_RULES => "knows waitForChildren and successExitCodes; upgrade one to release 0.2 or later",
        _ => "sends the headers of an HTTP job; upgrade one to release 0.2 or later",
    };
    lack.to_owned()
}

impl JobSpec {
    /// Apart from those that its group or its app may add.
    pub fn capabilities(&self) -> Vec<String> {
        let needs = [
            (self.wait_for_children || !self.success_exit_codes.is_empty(), EXIT_RULES),
            (self.http_url_prop().is_some() && self.http_headers().next().is_some(), HTTP_HEADERS),
            (self.cpu_limit_milli.is_some(), CPU_LIMIT),
            (self.output_files || self.wait_for.is_some() || self.hook_secret.is_some(), PIPELINES),
            (!self.ports.is_empty() || self.health_check.is_some(), SERVICES),
            (self.image.is_some(), IMAGE),
        ];
        let mounts = self
            .mounts
            .iter()
            .filter_map(|text| Mount::parse(text).ok())
            .map(|mount| for_mount(&mount.source));
        needs
            .into_iter()
            .filter(|(is_needed, _)| *is_needed)
            .map(|(_, name)| name.to_owned())
            .chain(mounts)
            .collect()
    }
}

impl Launch {
    /// Those without which an agent would run it in another way than was asked for.
    pub fn capabilities(&self) -> impl Iterator<Item = &'static str> {
        let needs = [
            (self.image.is_some(), IMAGE),
            (!self.ports.is_empty() || self.health_check.is_some(), SERVICES),
            (self.sandbox, sandbox_for(self.task_kind())),
            (self.reads_files || self.output_files.is_some() || self.check.is_some(), PIPELINES),
            (self.app.as_ref().is_some_and(|app| app.setup.is_some()), SETUP),
        ];
        needs.into_iter().filter(|(is_needed, _)| *is_needed).map(|(_, name)| name)
    }
}

/// What it takes to sandbox an attempt. An HTTP job only gets a header.
pub fn sandbox_for(kind: TaskKind) -> &'static str {
    match kind {
        TaskKind::Process => SANDBOX,
        TaskKind::Http => HTTP_HEADERS,
    }
}
