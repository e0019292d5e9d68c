//! An app's `setup`. The first attempt that needs a copy of the app runs it, and the others wait.

use std::sync::Arc;

use belfry_common::id::{AttemptId, RunId};
use belfry_common::proto::{Assignment, AttemptState, Launch, ReasonCode, Report};

use super::preparation::Prepared;
use super::process::Purpose;
use super::stop_signals::unless_interrupted;
use super::{Order, Runner};
use crate::apps::Setup;
use crate::files::blocking;

/// In place of the job's, which is meant for its command.
const TIMEOUT_MS: u64 = 30 * 60_000;

impl Runner {
    /// Gives whether the app is ready. If not, another attempt has abandoned this copy.
    pub(super) async fn set_up(
        self: &Arc<Self>,
        prepared: &Arc<Prepared>,
        order: &mut Order<impl Fn(Report)>,
    ) -> Result<bool, Report> {
        let Order { launch, log, stop_signals, .. } = order;
        let (Some(app), Some(source)) = (&prepared.app, &launch.app) else { return Ok(true) };
        let Some(command) = &source.setup else { return Ok(true) };
        let (id, own) = (AttemptId(launch.attempt_id), Arc::new(launch_of(command, launch)));
        let failed =
            |why: String| Report::ended(id, AttemptState::Failed, ReasonCode::SetupFailed.because(why));

        let mut setup = unless_interrupted(&own, stop_signals, async { Ok(app.setup.lock().await) }).await?;
        match &*setup {
            Setup::Needed => {}
            Setup::Done => return Ok(true),
            Setup::Abandoned => return Ok(false),
            Setup::Failed(why) => return Err(failed(why.clone())),
        }
        let _ = log.append(format!("belfry: running the setup of app '{}'\n", source.name).as_bytes());
        let report =
            match self.clone().start(&own, None, prepared.clone(), Purpose::Setup, stop_signals).await {
                Ok((running, started_at)) => {
                    running.serve(&own, None, log, stop_signals, |_| (), started_at).await.0
                }
                Err(report) => report,
            };
        let runner = self.clone();
        blocking(move || runner.remove_temp_dir(id)).await;

        let problem = match (report.state(), report.reason) {
            (AttemptState::Succeeded, _) => app
                .clone()
                .finish_setup()
                .await
                .err()
                .map(|error| format!("left files that cannot be listed: {error}")),
            (state @ (AttemptState::Killed | AttemptState::Lost), Some(reason)) => {
                *setup = Setup::Abandoned;
                self.apps.give_up(app);
                return Err(Report::ended(id, state, reason));
            }
            (_, reason) => Some(reason.unwrap_or_default().message),
        };
        let Some(problem) = problem else {
            *setup = Setup::Done;
            let _ = log.append(b"belfry: the setup is done\n");
            return Ok(true);
        };
        let hint = if launch.no_network { " (the job has network: none, and so has the setup)" } else { "" };
        let (why, own) = (
            format!("could not start: the setup of app '{}' {problem}{hint}", source.name),
            launch.assignment(),
        );
        *setup = Setup::Failed(format!(
            "{why}; its output is in the log of run {}, shard {}",
            RunId(own.run_id),
            own.item
        ));
        self.apps.give_up(app);
        Err(failed(why))
    }
}

/// It has the job's isolation and limits. It gets none of the job's variables or secrets, since other jobs share what it makes.
fn launch_of(command: &str, job: &Launch) -> Launch {
    Launch {
        attempt_id: job.attempt_id,
        argv: ["/bin/sh", "-c", command].map(str::to_owned).into(),
        entry_words: command.split_whitespace().map(str::to_owned).collect(),
        cpu_milli: job.cpu_milli,
        memory_mb: job.memory_mb,
        cpu_limit_milli: job.cpu_limit_milli,
        timeout_ms: Some(TIMEOUT_MS),
        kill_grace_ms: job.kill_grace_ms,
        heartbeat_timeout_ms: job.heartbeat_timeout_ms,
        lease_ms: job.lease_ms,
        user: job.user.clone(),
        sandbox: job.sandbox,
        mounts: job.mounts.clone(),
        no_network: job.no_network,
        assignment: Some(Assignment { agent: job.assignment().agent.clone(), ..Assignment::default() }),
        ..Launch::default()
    }
}
