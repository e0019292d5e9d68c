//! What an attempt must have before its process starts: its user, its devices, its image, its app and its ports.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use belfry_common::proto::{Launch, Reason, ReasonCode};
use nix::unistd::geteuid;

use super::devices::HeldDevices;
use super::ports::HeldPorts;
use super::{Runner, launch_failure};
use crate::apps::{AppCopy, CachedApp};
use crate::files::blocking;
use crate::images::Image;
use crate::logs::Log;
use crate::process::{Identity, own_user_name};
use crate::sandbox::User;

/// What the agent's operator lets jobs have.
#[derive(Default)]
pub struct Permissions {
    pub users: Vec<String>,
    pub mounts: Vec<PathBuf>,
    /// What no sandbox shows.
    pub private_paths: Vec<PathBuf>,
    pub ports: Option<RangeInclusive<u16>>,
}

/// Kept for as long as the attempt's processes live.
pub(super) struct Prepared {
    /// The user of the machine that the job names, unless that is the agent's.
    pub identity: Option<Identity>,
    /// The ids of that one, or else of the image's user.
    pub user: Option<User>,
    pub image: Option<Arc<Image>>,
    pub app: Option<Arc<CachedApp>>,
    pub devices: HeldDevices,
    pub ports: HeldPorts,
}

impl Runner {
    pub(super) async fn prepare(
        &self,
        launch: &Launch,
        digest: Option<&str>,
        log: &Log,
    ) -> Result<Prepared, Reason> {
        if launch.sandbox {
            self.sandboxes.check().map_err(launch_failure)?;
        }
        let identity = self.identity_for(launch).await.map_err(launch_failure)?;
        let image = self.pull(launch, digest).await?;
        let user = match (&identity, &image) {
            (Some(Identity { uid, gid, groups, .. }), _) => {
                Some(User { uid: *uid, gid: *gid, groups: groups.clone() })
            }
            (None, Some(image)) if launch.user.is_none() => {
                user_of(image.clone(), log).await.map_err(launch_failure)?
            }
            (None, _) => None,
        };
        let devices = self.devices.take(&launch.devices).await.map_err(launch_failure)?;
        let mut app = None;
        if let Some(source) = &launch.app {
            let isolation = match (launch.sandbox, &source.setup) {
                (false, _) => String::new(),
                (true, None) => "sandbox".to_owned(),
                // What a setup makes depends on what it sees.
                (true, Some(_)) => serde_json::json!([digest, launch.mounts, launch.no_network]).to_string(),
            };
            let copy = AppCopy { owner: user.as_ref().map(|user| (user.uid, user.gid)), isolation };
            let failure =
                |why| ReasonCode::FetchFailed.because(format!("could not get app '{}': {why}", source.name));
            app = Some(self.apps.get(source, &copy).await.map_err(failure)?);
        }
        let range = self.permissions.borrow().ports.clone().unwrap_or(belfry_common::ports::DEFAULT_RANGE);
        let ports = HeldPorts::take(&launch.ports, range).map_err(launch_failure)?;
        Ok(Prepared { identity, user, image, app, devices, ports })
    }

    async fn identity_for(&self, launch: &Launch) -> anyhow::Result<Option<Identity>> {
        let Some(user) = launch.user.clone() else { return Ok(None) };
        let is_allowed = !launch.user_needs_permission
            || user == own_user_name()
            || self.permissions.borrow().users.contains(&user);
        ensure!(is_allowed, "this agent does not allow the user '{user}' (--allow-user)");
        blocking(move || Identity::look_up(&user)).await
    }
}

async fn user_of(image: Arc<Image>, log: &Log) -> anyhow::Result<Option<User>> {
    let user =
        blocking(move || image.config.user(&image.layer_folders())).await.context("the image is faulty")?;
    if geteuid().is_root() {
        return Ok(Some(user));
    }
    if user.uid != 0 {
        let note = format!(
            "belfry: running as the container's root in place of user {}: an agent that is not root has only its own id\n",
            user.uid
        );
        let _ = log.append(note.as_bytes());
    }
    Ok(None)
}
