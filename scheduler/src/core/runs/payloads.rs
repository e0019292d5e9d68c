//! The parts of a launch that may be large. A small one goes in the launch; of a large one the launch has
//! only a key, and the agent fetches it once for all the attempts that share it.

use std::borrow::Cow;
use std::sync::Arc;

use belfry_common::id::{AttemptId, RunId};

use belfry_common::proto::{AttemptState, Launch, Payload, PayloadKind, ReasonCode, Report};

use super::run::Run;
use crate::core::placement::fleet::AgentId;
use crate::core::rollouts::versions::Source;
use crate::core::run_json::runs_as_inputs;
use crate::core::{Core, Refusal, RunWithShards};

/// A burst of launches must not keep the orders behind it waiting on a slow link.
const MAX_INLINE_BYTES: usize = 8 << 10;
/// About what the JSON of a run or a shard has more than its record.
const JSON_OVERHEAD_BYTES: usize = 400;
/// Linux starts no program with over 6 MiB of arguments and variables.
const MAX_COMMAND_BYTES: usize = 7 << 20;
const MAX_RESENDS: u32 = 3;

pub enum PayloadSource {
    Command(Box<Launch>),
    Text(String),
    Bytes(Vec<u8>),
    /// Writing them as JSON is left to another thread.
    Inputs(Vec<Arc<RunWithShards>>),
}

/// The runs that an attempt is given to read.
pub struct Inputs {
    pub payload: Payload,
    pub runs: Vec<Arc<RunWithShards>>,
}

impl Core {
    /// What the live attempt's payload of this kind is known by.
    pub fn payload_of(&self, attempt: AttemptId, kind: PayloadKind) -> Result<Payload, Refusal> {
        let (run, item) = self.find_attempt(attempt)?;
        Ok(self.name_payload(run, item, kind))
    }

    pub fn payload_source(&self, attempt: AttemptId, kind: PayloadKind) -> Result<PayloadSource, Refusal> {
        let (run, item) = self.find_attempt(attempt)?;
        let source = self.source_of(run, item);
        Ok(match kind {
            PayloadKind::Command => {
                let bytes = self.command_sizes(source).sum::<usize>();
                if bytes > MAX_COMMAND_BYTES {
                    return Err(Refusal::Conflict(format!(
                        "its definition and its secrets take {:.1} MiB, over the limit of 7 MiB",
                        bytes as f64 / f64::from(1 << 20)
                    )));
                }
                PayloadSource::Command(self.describe_command(source).into())
            }
            PayloadKind::Parameter => PayloadSource::Text(run.parameter(source.definition).to_owned()),
            PayloadKind::State => {
                PayloadSource::Text(run.records.state_of(item).unwrap_or_default().to_owned())
            }
            PayloadKind::Inputs => PayloadSource::Inputs(self.input_runs(run, item)),
            PayloadKind::HookBody => PayloadSource::Bytes(run.records.run.pipeline().hook_body().to_vec()),
            PayloadKind::InputFiles => PayloadSource::Command(
                Launch { input_files: self.input_files_of(run, item).collect(), ..Launch::default() }.into(),
            ),
        })
    }

    /// For a launch that its agent cannot be given. An attempt that has started is left alone.
    pub fn fail_launch(&mut self, attempt: AttemptId, why: &str) {
        if !self.runs.live_attempts.contains_key(&attempt) {
            return;
        }
        let record = self.attempt_record(attempt);
        if let Some(agent) =
            self.placement.fleet().find(&record.agent).filter(|_| record.started_at.is_none())
        {
            let reason = ReasonCode::LaunchFailed.because(format!("could not start: {why}"));
            self.update_attempt(agent, Report::ended(attempt, AttemptState::Failed, reason));
        }
    }

    /// For an agent that has joined without it. One that takes its payloads in the stream may never
    /// receive them, and each try cuts off its other work.
    pub(in crate::core) fn resend_launch(&mut self, agent: AgentId, attempt: AttemptId) {
        let (run, item) = self.runs.live_attempts[&attempt];
        let is_large = !self.describe_launch(run, item).payloads.is_empty();
        if is_large && self.placement.fleet()[agent].offer_state.is_none() {
            let resends = self.runs.resent_launches.entry(attempt).or_default();
            *resends += 1;
            if *resends > MAX_RESENDS {
                let name = &self.placement.fleet()[agent].name;
                let why = format!("agent '{name}' lost its connection each time that the launch was sent");
                return self.fail_launch(attempt, &why);
            }
        }
        self.send_launch(agent, run, item);
    }

    /// A launch with these parts, or with their keys.
    pub(in crate::core) fn launch_with_payloads(&self, run: &Run, item: u32) -> Launch {
        let (definition, source) = (run.started_with(), self.source_of(run, item));
        let mut payloads = Vec::new();
        let mut goes_inline = |kind, is_small: bool| {
            if !is_small {
                payloads.push(self.name_payload(run, item, kind));
            }
            is_small
        };
        let mut launch = match goes_inline(PayloadKind::Command, fits_inline(self.command_sizes(source))) {
            true => self.describe_command(source),
            false => Launch::default(),
        };
        if goes_inline(PayloadKind::Parameter, run.parameter(source.definition).len() <= MAX_INLINE_BYTES) {
            launch.assignment.get_or_insert_default().parameter = run.parameter(source.definition).to_owned();
        }
        if let Some(state) = run.records.state_of(item)
            && goes_inline(PayloadKind::State, state.len() <= MAX_INLINE_BYTES)
        {
            launch.state = Some(state.to_owned());
        }
        if let Some(body) = &run.records.run.pipeline().hook_body
            && goes_inline(PayloadKind::HookBody, body.len() <= MAX_INLINE_BYTES)
        {
            launch.hook_body = Some(body.clone());
        }
        let file_sizes = self.input_files_of(run, item).map(|files| prost::Message::encoded_len(&files));
        if self.reads_files(definition.spec())
            && goes_inline(PayloadKind::InputFiles, fits_inline(file_sizes))
        {
            launch.input_files = self.input_files_of(run, item).collect();
        }
        let ids = input_ids(run, item);
        let inputs = Vec::from_iter(ids.iter().filter_map(|id| self.input_run(run, item, RunId(*id))));
        let sizes = inputs.iter().flat_map(|own| own.record_sizes()).map(|bytes| bytes + JSON_OVERHEAD_BYTES);
        if !ids.is_empty() && goes_inline(PayloadKind::Inputs, fits_inline(sizes)) {
            launch.inputs = Some(runs_as_inputs(inputs.iter().map(Cow::as_ref)));
        }
        Launch { payloads, ..launch }
    }

    pub(in crate::core) fn inputs_of(&self, run: &Run, item: u32) -> Option<Inputs> {
        let runs = self.input_runs(run, item);
        (!runs.is_empty())
            .then(|| Inputs { payload: self.name_payload(run, item, PayloadKind::Inputs), runs })
    }

    fn find_attempt(&self, attempt: AttemptId) -> Result<(&Run, u32), Refusal> {
        let found = self.runs.live_attempts.get(&attempt).map(|(run, item)| (&self.runs[*run], *item));
        found.ok_or_else(|| Refusal::NotFound("the attempt has been given up".into()))
    }

    fn input_runs(&self, run: &Run, item: u32) -> Vec<Arc<RunWithShards>> {
        let share = |id: &u64| match self.input_run(run, item, RunId(*id))? {
            Cow::Owned(one_shard) => Some(Arc::new(one_shard)),
            Cow::Borrowed(_) => self.shared_run(RunId(*id)),
        };
        input_ids(run, item).iter().filter_map(share).collect()
    }

    /// With `byShard`, it has only the shard of this number.
    fn input_run(&self, run: &Run, item: u32, id: RunId) -> Option<Cow<'_, RunWithShards>> {
        let whole = self.run_with_shards(id)?;
        let is_upstream = run.records.shards[item as usize].children.is_empty();
        if !(is_upstream && run.started_with().spec().follows_by_shard(&whole.run.job_name)) {
            return Some(Cow::Borrowed(whole));
        }
        let shards = Vec::from_iter(self.upstream_shard(whole, item).cloned());
        Some(Cow::Owned(RunWithShards { run: whole.run.clone(), shards }))
    }

    fn command_sizes<'a>(&'a self, source: Source<'a>) -> impl Iterator<Item = usize> {
        let secrets =
            source.definition.spec().secret_names().filter_map(move |name| self.secret_value(source, name));
        [source.definition.size_bytes()].into_iter().chain(secrets.map(String::len))
    }

    fn name_payload(&self, run: &Run, item: u32, kind: PayloadKind) -> Payload {
        let (record, shard) = (&run.records.run, &run.records.shards[item as usize]);
        // A run that is handed back may be edited before it starts again.
        let of_run = format!("run/{}/{}/{}", record.id, record.started_at(), record.job_revision);
        let of_attempt = || format!("attempt/{}", self.last_attempt(run.records.id(), item).id);
        let key = match kind {
            PayloadKind::Command => {
                let definition = match record.job_revision {
                    0 => of_run,
                    revision => format!("job/{}/{revision}", record.job_uid),
                };
                let app = self.catalog.app_of(run.started_with().spec()).map_or(0, |app| app.generation);
                format!("{definition}/{app}/{}/{}", self.status.epoch(), self.catalog.secrets_version())
            }
            PayloadKind::State if shard.saved_state.is_some() => of_attempt(),
            PayloadKind::Inputs if !shard.children.is_empty() => of_attempt(),
            PayloadKind::Inputs | PayloadKind::InputFiles if run.started_with().spec().is_by_shard() => {
                of_attempt()
            }
            PayloadKind::Parameter
            | PayloadKind::State
            | PayloadKind::Inputs
            | PayloadKind::HookBody
            | PayloadKind::InputFiles => of_run,
        };
        // The shards of one run may have different versions.
        let key = match self.source_of(run, item).version {
            Some(version) => format!("{key}/version/{}", version.number),
            None => key,
        };
        Payload { kind: kind.into(), key }
    }
}

/// The children that the shard spawned last, or else the run's upstream runs.
fn input_ids(run: &Run, item: u32) -> &[u64] {
    let children = &run.records.shards[item as usize].children;
    if children.is_empty() { &run.records.run.lineage().inputs } else { children }
}

/// It reads no further than it must.
fn fits_inline(mut sizes: impl Iterator<Item = usize>) -> bool {
    sizes.try_fold(MAX_INLINE_BYTES, usize::checked_sub).is_some()
}
