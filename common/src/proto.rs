//! The generated protobuf types, and the public names of their enums.

include!(concat!(env!("OUT_DIR"), "/belfry.rs"));

/// Raised when a change to `agent.proto` cannot be ignored by the other side.
pub const PROTOCOL_VERSION: u32 = 1;
/// Stays at most the version of the release before, so that a cluster can be upgraded one process at a time.
pub const OLDEST_PROTOCOL_VERSION: u32 = 1;

/// Space for the `Hello` of an agent with a very large number of attempts.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// Begins the last words of an executor that no leader ever welcomed, and that therefore ran nothing.
pub const NEVER_JOINED: &str = "cannot join";

/// An enum whose values have fixed names in the API.
pub trait Named: Copy + 'static {
    const ALL: &[Self];

    fn name(self) -> &'static str;

    fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|value| value.name().eq_ignore_ascii_case(name))
    }

    /// The names as a list for an error message.
    fn choices() -> String {
        Self::ALL.iter().map(|value| value.name()).collect::<Vec<_>>().join(", ")
    }
}

/// Implements [`Named`] for an enum.
#[macro_export]
macro_rules! names {
    ($type:ident { $($variant:ident => $name:literal),* $(,)? }) => {
        impl $crate::proto::Named for $type {
            const ALL: &[Self] = &[$(Self::$variant),*];

            fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }
        }
    };
}

names!(Overlap {
    Skip => "skip", QueueOne => "queueOne", QueueAll => "queueAll", Replace => "replace", Allow => "allow",
});
names!(Route {
    Spread => "spread", Pack => "pack", RoundRobin => "roundRobin", Random => "random", Lru => "lru",
    ConsistentHash => "consistentHash",
});
names!(ShardingStrategy { AvgAllocation => "AVG_ALLOCATION", Odevity => "ODEVITY", RoundRobin => "ROUND_ROBIN" });
names!(Trigger {
    Api => "api", Schedule => "schedule", CatchUp => "catchUp", Service => "service", Backfill => "backfill",
    Dependency => "dependency", Parent => "parent",
});
names!(Condition { Succeeded => "succeeded", Failed => "failed", Finished => "finished" });
names!(Backoff {
    Exponential => "exponential", Fixed => "fixed", Ladder => "ladder", Cron => "cron", Random => "random",
});
names!(Handler {
    Log => "LOG", Throw => "THROW", Ignore => "IGNORE", Email => "EMAIL", Wechat => "WECHAT", Dingtalk => "DINGTALK",
    Lark => "LARK", Webhook => "WEBHOOK",
});
names!(AlertEvent {
    Failed => "failed", Missed => "missed", AgentLost => "agentLost", Waiting => "waitingFor", Running => "runningFor",
    Backlog => "backlog", DeadLetters => "deadLetters", Test => "test", AtRisk => "atRisk", Late => "late", Skipped => "skipped",
    Succeeded => "succeeded",
});
names!(PayloadKind {
    Command => "command", Parameter => "parameter", State => "state", Inputs => "inputs",
    HookBody => "hook's body", InputFiles => "list of files",
});

names!(ParameterType { String => "string", Integer => "integer", Boolean => "boolean", Date => "date" });

names!(OnHoliday { Skip => "skip", Before => "before", After => "after" });

names!(RolloutState { Rolling => "rolling", Canary => "canary", Done => "done", RolledBack => "rolledBack", Stuck => "stuck" });
names!(TaskKind { Process => "process", Http => "HTTP" });
names!(PrincipalKind { Account => "account", Token => "token" });
names!(RunState {
    Pending => "pending", Running => "running", Blocked => "blocked", Succeeded => "succeeded", Failed => "failed",
    Cancelled => "cancelled", Skipped => "skipped",
});
names!(AttemptState {
    Starting => "starting", Running => "running", Succeeded => "succeeded", Failed => "failed",
    TimedOut => "timedOut", OutOfMemory => "outOfMemory", Killed => "killed", Lost => "lost",
});
names!(ReasonCode {
    Unknown => "unknown", InsufficientCpu => "insufficientCpu", InsufficientMemory => "insufficientMemory",
    NoAgent => "noAgent", Reserved => "reserved", Overlap => "overlap", Missed => "missed",
    Disabled => "disabled", NotDue => "notDue", FetchFailed => "fetchFailed", LaunchFailed => "launchFailed",
    ExitCode => "exitCode", Timeout => "timeout", OutOfMemory => "outOfMemory", AgentLost => "agentLost",
    Cancelled => "cancelled", RetryDelay => "retryDelay", QueueFull => "queueFull", DstGap => "dstGap",
    ScheduleAhead => "scheduleAhead", ShuttingDown => "shuttingDown", HistoryBacklog => "historyBacklog",
    Constraint => "constraint", ShardLimit => "shardLimit", Lease => "lease", Drained => "drained",
    Paused => "paused", Upstream => "upstream", Quota => "quota", NoConsumer => "noConsumer",
    Sleeping => "sleeping", Children => "children", Correlated => "correlated", Deadline => "deadline",
    BadResult => "badResult", LeaseExpired => "leaseExpired", Reported => "reported",
    WorkerSilent => "workerSilent", Http => "http", Resource => "resource", Preempted => "preempted",
    Capability => "capability", SetupFailed => "setupFailed", Preparing => "preparing",
    Approval => "approval", Rejected => "rejected", WaitFor => "waitFor", OutputFiles => "outputFiles",
    Unhealthy => "unhealthy", Rollout => "rollout",
});

impl ReasonCode {
    /// A message may quote what a user wrote, so a long one loses its middle.
    pub fn because(self, message: impl Into<String>) -> Reason {
        Reason { code: self.into(), message: shorten(message.into(), 2000) }
    }

    /// Whether a time that is skipped for this reason was meant to run.
    pub fn is_miss(self) -> bool {
        matches!(self, Self::Missed | Self::Overlap | Self::QueueFull)
    }
}

/// Keeps about this many bytes, from the start and the end.
pub fn shorten(mut text: String, limit: usize) -> String {
    if text.len() > limit {
        let middle = text.floor_char_boundary(limit / 2)..text.ceil_char_boundary(text.len() - limit / 2);
        text.replace_range(middle, "…");
    }
    text
}

impl Upstream {
    pub fn may_read(&self, group: &str) -> bool {
        self.groups.is_empty() || self.groups.iter().any(|own| own == group)
    }
}

impl Condition {
    pub fn is_met_by(self, state: RunState) -> bool {
        match self {
            Self::Succeeded => state == RunState::Succeeded,
            Self::Failed => state == RunState::Failed,
            Self::Finished => state.is_final() && state != RunState::Skipped,
        }
    }
}

impl RunState {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Pending | Self::Running | Self::Blocked)
    }
}

impl AttemptState {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Starting | Self::Running)
    }
}

impl Trigger {
    /// Whether a run with this trigger stands for a time of the job's schedule.
    pub fn is_scheduled(self) -> bool {
        matches!(self, Self::Schedule | Self::CatchUp)
    }
}

impl Demand {
    /// Without its app's CPU.
    pub fn size(&self) -> crate::resources::Resources {
        crate::resources::Resources { cpu_milli: self.cpu_milli, memory_mb: self.memory_mb }
    }
}

impl Hello {
    /// The newest version of the protocol that the agent and this program both speak.
    pub fn shared_protocol(&self) -> Option<u32> {
        let oldest = self.oldest_protocol.unwrap_or(self.protocol).max(OLDEST_PROTOCOL_VERSION);
        Some(self.protocol.min(PROTOCOL_VERSION)).filter(|newest| *newest >= oldest)
    }
}

impl Launch {
    /// For a launch that has all its payloads.
    pub fn task_kind(&self) -> TaskKind {
        if self.http.is_some() { TaskKind::Http } else { TaskKind::Process }
    }
}

impl Report {
    /// The result of an attempt that has no exit code to tell.
    pub fn ended(attempt: crate::id::AttemptId, state: AttemptState, reason: Reason) -> Self {
        Self { attempt_id: attempt.0, state: state.into(), reason: Some(reason), ..Self::default() }
    }
}

impl From<agent_message::Kind> for AgentMessage {
    fn from(kind: agent_message::Kind) -> Self {
        Self { kind: Some(kind) }
    }
}

impl From<leader_message::Kind> for LeaderMessage {
    fn from(kind: leader_message::Kind) -> Self {
        Self { kind: Some(kind) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_reason_keeps_its_start_and_its_end() {
        let message =
            ReasonCode::FetchFailed.because(format!("at {}: too long", "é".repeat(1 << 20))).message;
        assert!(message.len() < 2010 && message.starts_with("at é") && message.ends_with("é: too long"));
    }
}
