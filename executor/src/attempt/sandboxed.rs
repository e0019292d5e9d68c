//! The plan for an attempt in a sandbox or a container.

use std::collections::BTreeMap;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use belfry_common::id::AttemptId;
use belfry_common::mount::Mount;
use belfry_common::proto::Launch;

use super::preparation::Prepared;
use super::process::Purpose;
use super::{InputsFile, Runner, exchange};
use crate::files::ensure_folder;
use crate::process::job_environment;
use crate::sandbox::{APP_FOLDER, AppView, Bind, Check, Container, Plan, TEMP_FOLDER};

impl Runner {
    /// Makes the attempt's folder. `variables` are the job's own and Belfry's.
    pub(super) fn plan_sandbox(
        &self,
        launch: &Launch,
        inputs: Option<&InputsFile>,
        prepared: &Prepared,
        purpose: &Purpose,
        variables: BTreeMap<String, String>,
    ) -> anyhow::Result<Plan> {
        let permissions = self.permissions.borrow();
        let bind = |text: &String| {
            Mount::parse(text).map(|Mount { source, target, is_read_only }| Bind {
                source,
                target,
                is_read_only,
            })
        };
        let mut plan = Plan {
            folder: self.temp_dir(AttemptId(launch.attempt_id)),
            container: None,
            app: prepared
                .app
                .as_ref()
                .map(|app| AppView { root: app.root(), keeps_writes: matches!(purpose, Purpose::Setup) }),
            mounts: launch.mounts.iter().map(bind).collect::<Result<_, _>>()?,
            allowed_mounts: permissions.mounts.clone(),
            private_paths: permissions.private_paths.clone(),
            devices: prepared.devices.files(),
            no_network: launch.no_network,
            worker_socket: self.worker_listener.address(),
            user: prepared.user.clone(),
            argv: launch.arguments(),
            environment: job_environment(prepared.identity.as_ref(), Path::new(TEMP_FOLDER)),
            work_dir: TEMP_FOLDER.into(),
            check: launch.check_command().map(|(argv, timeout_ms)| Check { argv, timeout_ms }),
        };
        drop(permissions);
        if let Some(image) = &prepared.image {
            plan.container = Some(Container {
                runtime: self.sandboxes.runtime()?.to_owned(),
                layers: image.layer_folders(),
                may_gain_privileges: launch.user.is_none(),
            });
            plan.environment = image.config.environment();
            plan.environment.entry("TMPDIR".into()).or_insert(TEMP_FOLDER.into());
            // The image has no home for a user of the machine.
            if let Some(name) = launch.user.as_ref().filter(|name| *name != "root") {
                let own = [("HOME", TEMP_FOLDER), ("USER", name), ("LOGNAME", name)];
                plan.environment.extend(own.map(|(name, value)| (name.to_owned(), value.to_owned())));
            }
            plan.work_dir = image.config.work_dir();
            if plan.argv.is_empty() {
                plan.argv = image.config.command();
                ensure!(!plan.argv.is_empty(), "its image has no entry point; give the job a command");
            }
        }
        let (folder, temp_dir) = (plan.folder.clone(), plan.temp_dir());
        let make_folder = || {
            std::fs::DirBuilder::new().mode(0o700).create(&folder)?;
            // An entry point may change to any user.
            ensure_folder(&temp_dir, 0o777)?;
            exchange::hand_in(launch, inputs, purpose.input_files(), &temp_dir)
        };
        make_folder().with_context(|| format!("cannot create {}", folder.display()))?;
        plan.environment.extend(exchange::variables(
            launch,
            purpose.input_files().is_some(),
            Path::new(TEMP_FOLDER),
        ));
        plan.environment.extend(variables);
        if let Some(app) = &prepared.app {
            let (work_dir, search_path): (PathBuf, _) =
                app.prepare(&launch.entry_words, &plan.environment["PATH"], Path::new(APP_FOLDER));
            plan.environment.insert("PATH".into(), search_path);
            plan.work_dir = work_dir;
        }
        Ok(plan)
    }
}
