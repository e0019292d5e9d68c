//! Runs, with their shards and attempts.

use std::collections::BTreeMap;

use belfry_common::id::{JobUid, RunId};
use belfry_common::proto::{self, AttemptRecord, Named, RunRecord, RunState, ShardRecord};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use crate::page::Page;
use crate::usage::AttemptUsage;
use crate::values::{Choice, Time, stored_json, unless_empty};

pub type RunList = Page<Run>;
pub type LogLineList = Page<LogLine>;
pub type RetryList = Page<Retry>;

type StateChoice = Choice<RunState>;

/// One execution of a job, for one scheduled time or one request.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    /// Its id. A later run has a higher one.
    pub id: String,
    /// Its job.
    pub job_name: String,
    /// Tells its job from another that has had the same name.
    pub job_uid: String,
    /// What made it.
    #[schema(examples("schedule", "catchUp", "backfill", "api", "dependency", "parent", "service"))]
    pub trigger: String,
    /// The time that it is for.
    pub scheduled_at: Time,
    /// How it stands, or how it ended.
    #[schema(examples("pending", "running", "blocked", "succeeded", "failed", "cancelled", "skipped"))]
    pub state: String,
    /// Why it waits, or why it did not succeed.
    pub reason: Option<Reason>,
    /// 1, or the number of consecutive times that a skipped run stands for.
    pub count: u64,
    /// Its own parameter, in place of the job's.
    pub parameter: Option<String>,
    /// The account or token that asked for it.
    pub submitted_by: Option<String>,
    /// The command line of a recorded run.
    pub arguments: Vec<String>,
    /// Its job's group.
    pub group: Option<String>,
    /// The customer that it is for, as it was submitted.
    pub tenant: Option<String>,
    /// Ties it to other runs, as it was submitted.
    pub correlation_id: Option<String>,
    /// The submitter's own id for it.
    pub external_id: Option<String>,
    /// The run that spawned or started it.
    pub parent_id: Option<String>,
    /// Labels to find it by.
    pub labels: BTreeMap<String, String>,
    /// The run that it retries or restarts.
    pub retry_of: Option<String>,
    /// The digest of the image in which all its shards run, once an agent has found it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_digest: Option<String>,
    /// The values of its parameters, with those that it has from earlier steps.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub parameters: BTreeMap<String, Value>,
    /// Set if it needs or has had an approval.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(inline)]
    pub approval: Option<Approval>,
    /// When it should start, or null if that is not known. Only an unfinished run that is read by its id has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Time>)]
    pub expected_start_at: Option<Option<Time>>,
    /// When it should end, in the same way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Time>)]
    pub expected_end_at: Option<Option<Time>>,
    /// When it first got an agent or a consumer.
    pub started_at: Option<Time>,
    /// When it ended.
    pub ended_at: Option<Time>,
    /// Left out of lists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shards: Option<Vec<Shard>>,
}

/// Who has let a run start.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Approval {
    /// The account or token, or null while nobody has approved it.
    pub approved_by: Option<String>,
    /// When that was.
    pub approved_at: Option<Time>,
    /// When it fails if nobody has.
    pub expires_at: Option<Time>,
}

/// What a shard has left in `$BELFRY_OUTPUT_DIR`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Files {
    /// How many files there are.
    pub count: u64,
    /// The size of their tar archive.
    pub bytes: u64,
    /// The checksum of that archive.
    pub sha256: String,
    /// The first 20, which can be downloaded one by one.
    #[schema(inline)]
    pub items: Vec<File>,
}

/// One of those files.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct File {
    /// Its path within the folder.
    pub name: String,
    /// Its size.
    pub bytes: u64,
}

/// Which of a run's files are wanted.
#[derive(Clone, Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct FileQuery {
    /// The shard. The default is 0.
    pub shard: Option<u32>,
    /// One of the files that the shard lists. Without it, all of them come as a tar archive.
    pub name: Option<String>,
}

/// Stands for a run that cannot be shown, because the history no longer has it or it is another group's.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunReference {
    /// Its id.
    pub id: String,
    /// Its job.
    pub job_name: String,
}

/// Why something waits or failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Reason {
    /// For programs. Expect new ones.
    #[schema(examples("insufficientCpu", "overlap", "exitCode"))]
    pub code: String,
    /// For people.
    pub message: String,
}

/// One of the parts of a run that execute side by side.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Shard {
    /// Its number, from 0.
    pub item: u32,
    /// One of the states of a run.
    pub state: String,
    /// Why it failed.
    pub reason: Option<Reason>,
    /// What it gave as its result's `output`.
    pub output: Value,
    /// What it has left for later steps, if anything.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(inline)]
    pub files: Option<Files>,
    /// What its next attempt will find as its state.
    pub saved_state: Value,
    /// The version that was saved with that state.
    pub state_version: Option<u64>,
    /// How many times it has saved a state or waited.
    pub revision: u64,
    /// When its sleep or its retry delay ends.
    pub wake_at: Option<Time>,
    /// The runs that it spawned last.
    pub children: Vec<String>,
    /// The time in its ended attempts.
    pub running_ms: u64,
    /// The time between its attempts.
    pub waiting_ms: u64,
    /// The oldest first. A shard with very many keeps only the latest.
    pub attempts: Vec<Attempt>,
}

/// One try of a shard, on an agent or by a consumer.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    /// Its number in its shard, from 1.
    pub number: u32,
    /// The agent or the consumer.
    pub agent: String,
    /// Higher than that of every earlier attempt.
    pub fencing_token: u64,
    /// How it stands, or how it ended.
    #[schema(examples(
        "starting",
        "running",
        "succeeded",
        "failed",
        "timedOut",
        "outOfMemory",
        "killed",
        "lost"
    ))]
    pub state: String,
    /// Its process's exit code.
    pub exit_code: Option<i32>,
    /// Why it did not succeed.
    pub reason: Option<Reason>,
    /// What it gave as its result's `message`.
    pub message: Option<String>,
    /// What it gave as its result's `error`.
    pub error: Option<String>,
    /// What it last said of its progress.
    pub progress: Option<Progress>,
    /// What it has used. Null for an attempt without a process on an agent.
    pub usage: Option<AttemptUsage>,
    /// When its process started.
    pub started_at: Option<Time>,
    /// When it ended.
    pub ended_at: Option<Time>,
}

/// How far an attempt has got.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Progress {
    /// From 0 to 100. A fraction is dropped.
    #[serde(serialize_with = "as_whole_number")]
    pub percent: Option<f64>,
    /// What it is doing.
    pub text: Option<String>,
}

/// Which runs are wanted. All that are given must match.
#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct RunQuery {
    /// Only this job's.
    pub job: Option<String>,
    /// Only those in this state.
    #[param(inline)]
    pub state: Option<StateChoice>,
    /// Only this group's.
    pub group: Option<String>,
    /// Only those with this `tenant`.
    pub tenant: Option<String>,
    /// Only those with this `correlationId`.
    pub correlation_id: Option<String>,
    /// Only those with this `externalId`.
    pub external_id: Option<String>,
    /// Only those with this `parentId`.
    pub parent_id: Option<String>,
    /// Only those with this label, as `KEY=VALUE`. It may be repeated.
    pub label: Option<Vec<String>>,
    /// Another name for `label`.
    pub labels: Option<Vec<String>>,
    /// The earliest `scheduledAt`, as a time or a date. A date is in the zone of `job`, or else the scheduler's.
    pub from: Option<String>,
    /// The latest `scheduledAt`, in the same form. A date includes its whole day.
    pub to: Option<String>,
}

/// How many runs match.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Count {
    /// Their number.
    pub count: u64,
    /// True if each scheduler has its own history, so that some may be missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partial: Option<bool>,
}

/// Which output is wanted.
#[derive(Clone, Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct LogQuery {
    /// The shard. The default is 0.
    pub shard: Option<u32>,
    /// The attempt. The default is the last.
    pub attempt: Option<u32>,
    /// Go on until the attempt has ended.
    pub follow: Option<bool>,
}

/// What to look for in a job's logs.
#[derive(Clone, Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct LogSearch {
    /// The job.
    pub job: String,
    /// The text that a line must hold, in any letter case. It is not a pattern.
    pub search: String,
    /// Only attempts that were scheduled or running at this time or later. It may be a date in the job's zone.
    pub from: Option<String>,
    /// The same, at this time or earlier. A date includes its whole day.
    pub to: Option<String>,
}

/// A line of a log.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LogLine {
    /// Its run.
    pub run_id: String,
    /// Its shard.
    pub shard: u32,
    /// Its attempt's number.
    pub attempt: u32,
    /// Its text. Of a line over 1,000 bytes, the part around the match.
    pub line: String,
}

/// When a run may be repeated.
#[derive(Clone, Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct RepeatQuery {
    /// Answer 409 if it has been retried or restarted before, so that the call is safe to send again.
    pub once: Option<bool>,
}

/// A shard that waits to be tried again.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Retry {
    /// Its run.
    pub run_id: String,
    /// Its job.
    pub job_name: String,
    /// Its number.
    pub shard: u32,
    /// The number of the attempt that failed.
    pub attempt: u32,
    /// Where that attempt ran.
    pub agent: String,
    /// Why it failed.
    pub reason: Option<Reason>,
    /// When its delay ends, or null if it waits only for capacity.
    pub next_attempt_at: Option<Time>,
}

impl Run {
    /// Without its shards.
    pub fn summary(run: &RunRecord) -> Self {
        let tags = run.tags().clone();
        Self {
            id: RunId(run.id).to_string(),
            job_name: run.job_name.clone(),
            job_uid: JobUid(run.job_uid).to_string(),
            trigger: run.trigger().name().to_owned(),
            scheduled_at: Time(run.scheduled_at),
            state: run.state().name().to_owned(),
            reason: run.reason.as_ref().map(Reason::of),
            count: run.count,
            parameter: run.parameter.clone(),
            submitted_by: run.submitted_by.clone(),
            arguments: run.arguments.clone(),
            group: unless_empty(&run.group),
            tenant: tags.tenant,
            correlation_id: tags.correlation_id,
            external_id: tags.external_id,
            parent_id: tags.parent_id,
            labels: tags.labels,
            image_digest: run.image_digest.clone(),
            expected_start_at: None,
            expected_end_at: None,
            parameters: run
                .pipeline()
                .parameters
                .iter()
                .map(|(name, json)| (name.clone(), stored_json(Some(json))))
                .collect(),
            approval: run.pipeline().approval.as_ref().map(|own| Approval {
                approved_by: own.approved_by.clone(),
                approved_at: own.approved_at.map(Time),
                expires_at: own.expires_at.map(Time),
            }),
            retry_of: run.lineage().retry_of.map(|id| RunId(id).to_string()),
            started_at: run.started_at.map(Time),
            ended_at: run.ended_at.map(Time),
            shards: None,
        }
    }

    pub fn shards(&self) -> &[Shard] {
        self.shards.as_deref().unwrap_or_default()
    }
}

impl Reason {
    /// A warning of something that is allowed.
    pub fn likely_mistake(message: String) -> Self {
        Self { code: "likelyMistake".to_owned(), message }
    }
    pub fn of(reason: &proto::Reason) -> Self {
        Self { code: reason.code().name().to_owned(), message: reason.message.clone() }
    }
}

impl Shard {
    pub fn of(shard: &ShardRecord) -> Self {
        Self {
            item: shard.item,
            state: shard.state().name().to_owned(),
            reason: shard.failure().filter(|_| shard.state() == RunState::Failed).map(Reason::of),
            output: stored_json(shard.output.as_deref()),
            files: shard.files.as_ref().map(|own| Files {
                count: own.count,
                bytes: own.bytes,
                sha256: own.sha256.clone(),
                items: own
                    .entries
                    .iter()
                    .map(|entry| File { name: entry.name.clone(), bytes: entry.bytes })
                    .collect(),
            }),
            saved_state: stored_json(shard.saved_state.as_deref()),
            state_version: shard.state_version,
            revision: shard.revision,
            wake_at: shard.retry_at.map(Time),
            children: shard.children.iter().map(|id| RunId(*id).to_string()).collect(),
            running_ms: shard.running_ms,
            waiting_ms: shard.waiting_ms,
            attempts: shard.attempts.iter().map(Attempt::of).collect(),
        }
    }
}

impl Attempt {
    pub fn of(attempt: &AttemptRecord) -> Self {
        let progress = |own: &proto::Progress| Progress {
            percent: Some(own.percent.into()),
            text: Some(own.text.clone()),
        };
        Self {
            number: attempt.number,
            agent: attempt.agent.clone(),
            fencing_token: attempt.id,
            state: attempt.state().name().to_owned(),
            exit_code: attempt.exit_code,
            reason: attempt.reason.as_ref().map(Reason::of),
            message: attempt.message.clone(),
            error: attempt.error.clone(),
            progress: attempt.progress.as_ref().map(progress),
            usage: attempt.usage.map(AttemptUsage::of),
            started_at: attempt.started_at.map(Time),
            ended_at: attempt.ended_at.map(Time),
        }
    }
}

impl Progress {
    pub fn into_record(self) -> proto::Progress {
        proto::Progress::new(self.percent.unwrap_or(0.0), &self.text.unwrap_or_default())
    }
}

fn as_whole_number<S: serde::Serializer>(number: &Option<f64>, serializer: S) -> Result<S::Ok, S::Error> {
    number.map(|number| number as u32).serialize(serializer)
}
