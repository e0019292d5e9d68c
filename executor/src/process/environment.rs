//! Who a job runs as, and the few variables that it inherits.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, ensure};
use nix::unistd::{Gid, User, geteuid, getgrouplist};

/// A list of what may pass, because a list of secrets could never be complete.
const INHERITED: [&str; 7] = ["PATH", "LANG", "TZ", "HOME", "USER", "LOGNAME", "JAVA_HOME"];
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

static AGENTS_USER: LazyLock<Option<User>> = LazyLock::new(|| User::from_uid(geteuid()).ok().flatten());

/// A user other than the agent's own.
#[derive(Clone)]
pub struct Identity {
    name: String,
    home: PathBuf,
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

impl Identity {
    /// `None` if the agent already runs as this user.
    pub fn look_up(name: &str) -> anyhow::Result<Option<Self>> {
        let user =
            User::from_name(name)?.with_context(|| format!("the agent's machine has no user '{name}'"))?;
        if user.uid == geteuid() {
            return Ok(None);
        }
        ensure!(geteuid().is_root(), "only an agent that runs as root can run jobs as '{name}'");
        let groups = getgrouplist(&CString::new(name)?, user.gid)?.into_iter().map(Gid::as_raw).collect();
        Ok(Some(Self {
            name: user.name,
            home: user.dir,
            uid: user.uid.as_raw(),
            gid: user.gid.as_raw(),
            groups,
        }))
    }
}

/// Empty if the machine has no name for the agent's user.
pub fn own_user_name() -> &'static str {
    AGENTS_USER.as_ref().map_or("", |user| &user.name)
}

/// Fails unless the agent can run jobs as each.
pub fn check_users(names: &[String]) -> anyhow::Result<()> {
    names.iter().try_for_each(|name| Identity::look_up(name).map(drop))
}

static INHERITED_VALUES: LazyLock<BTreeMap<String, String>> = LazyLock::new(|| {
    let own = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    own.filter(|(name, _)| INHERITED.contains(&name.as_str()) || name.starts_with("LC_")).collect()
});

pub fn job_environment(identity: Option<&Identity>, temp_dir: &Path) -> BTreeMap<String, String> {
    let mut variables = INHERITED_VALUES.clone();
    variables.entry("PATH".into()).or_insert_with(|| DEFAULT_PATH.into());
    // As cron does. systemd gives a service of root's none of these.
    variables.insert("SHELL".into(), "/bin/sh".into());
    if let Some(User { name, dir, .. }) = &*AGENTS_USER {
        for (variable, value) in [("USER", name), ("LOGNAME", name), ("HOME", &dir.display().to_string())] {
            variables.entry(variable.into()).or_insert_with(|| value.clone());
        }
    }
    variables.insert("TMPDIR".into(), temp_dir.display().to_string());
    if let Some(Identity { name, home, .. }) = identity {
        variables.extend(["USER", "LOGNAME"].map(|variable| (variable.to_owned(), name.clone())));
        variables.insert("HOME".into(), home.display().to_string());
    }
    variables
}

/// Finds a program as a shell would, on the job's own `PATH`.
pub fn find_program(name: &str, search_path: &str, work_dir: &Path) -> anyhow::Result<PathBuf> {
    if name.contains('/') {
        return Ok(name.into());
    }
    let is_runnable = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    let mut candidates = search_path.split(':').map(|folder| work_dir.join(folder).join(name));
    candidates.find(is_runnable).with_context(|| format!("there is no program '{name}' on the PATH"))
}
