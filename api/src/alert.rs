//! Alert rules, and the alerts and callbacks that are sent.

use std::collections::BTreeMap;

use belfry_common::id::RunId;
use belfry_common::invalid::Invalid;
use belfry_common::names;
use belfry_common::proto::{self, AlertEvent, DeliveryRecord, Handler, Named, RunRecord};
use belfry_common::secret::mask_url;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::masking::{mask_each, unmask_each};
use crate::page::Page;
use crate::values::{Choice, Duration, Time, unless_empty};

pub type AlertRuleList = Page<AlertRule>;
pub type NotificationList = Page<Notification>;
pub type CallbackList = Page<Callback>;

/// The events that have no threshold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RuleEvent {
    Failed,
    Missed,
    AgentLost,
    AtRisk,
    Late,
    Skipped,
    Succeeded,
}

names!(RuleEvent { Failed => "failed", Missed => "missed", AgentLost => "agentLost", AtRisk => "atRisk", Late => "late", Skipped => "skipped", Succeeded => "succeeded" });

/// The handlers that a rule may have. A request is read as any handler, and `validate` refuses the others.
#[derive(Clone, Copy)]
enum Sender {
    Email,
    Wechat,
    Dingtalk,
    Lark,
    Webhook,
}

names!(Sender { Email => "EMAIL", Wechat => "WECHAT", Dingtalk => "DINGTALK", Lark => "LARK", Webhook => "WEBHOOK" });

type SenderChoice = Choice<Sender>;
type RuleEventChoice = Choice<RuleEvent>;

/// Who is told of which events.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AlertRule {
    /// Its name. A request may leave it out, since the path has it.
    pub name: Option<String>,
    /// How the message is sent.
    #[serde(rename = "type")]
    #[schema(required, value_type = SenderChoice)]
    pub handler: Option<Choice<Handler>>,
    /// The settings of that type, such as `webhook.url`. Replies mask secrets.
    #[schema(required)]
    pub props: Option<BTreeMap<String, String>>,
    /// Only this job's events count.
    pub job: Option<String>,
    /// Only the events of this group's jobs count.
    pub group: Option<String>,
    /// The events to tell of.
    pub on: Option<Vec<RuleEventChoice>>,
    /// Tell of a run that has waited this long.
    pub waiting_for: Option<Duration>,
    /// Tell of a run that has been running this long.
    pub running_for: Option<Duration>,
    /// Tell of a job with more due runs waiting than this.
    pub backlog: Option<u32>,
    /// Tell of a job with more dead letters than this.
    pub dead_letters: Option<u32>,
    /// Only in the answer to a `PUT`: what is probably a mistake.
    #[serde(default, deserialize_with = "crate::values::read_only", skip_serializing_if = "Option::is_none")]
    #[schema(read_only)]
    pub warnings: Option<Vec<crate::run::Reason>>,
}

/// Which alerts are wanted.
#[derive(Clone, Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct NotificationFilter {
    /// Only those about this job.
    pub job: Option<String>,
    /// Only those that this rule raised.
    pub rule: Option<String>,
}

/// An alert that a rule or a job's error handler raised.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Notification {
    /// Its id. A later alert has a higher one.
    pub id: String,
    /// What happened.
    #[schema(examples(
        "failed",
        "missed",
        "agentLost",
        "waitingFor",
        "runningFor",
        "backlog",
        "deadLetters",
        "test"
    ))]
    pub event: String,
    /// The text that is sent.
    pub message: String,
    /// How many alerts it stands for, if the rate limit held some back.
    pub count: u64,
    /// When it was raised.
    pub raised_at: Time,
    /// The rule, or null if a job's error handler raised it.
    pub rule: Option<String>,
    /// How it is sent.
    #[serde(rename = "type")]
    pub handler: String,
    /// The job that it is about.
    pub job_name: Option<String>,
    /// The run that it is about.
    pub run_id: Option<String>,
    /// Whether its receiver has taken it.
    #[schema(examples("pending", "delivered", "abandoned"))]
    pub state: String,
    /// How often sending it has failed.
    pub failures: u32,
    /// Why it failed last.
    pub last_error: Option<String>,
    /// When it is next sent, if it is pending.
    pub next_try_at: Option<Time>,
}

/// A finished run that its job's `callback` has not yet taken.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Callback {
    /// Its id. A later callback has a higher one.
    pub id: String,
    /// The run.
    pub run_id: String,
    /// The run's job.
    pub job_name: String,
    /// Where it is posted, with any secret masked.
    pub url: String,
    /// How often posting it has failed.
    pub failures: u32,
    /// Why it failed last.
    pub last_error: Option<String>,
    /// When it is next posted.
    pub next_try_at: Time,
}

impl AlertRule {
    pub fn of(rule: &proto::AlertRule) -> Self {
        let mut shown = Self::unmasked(rule);
        mask_each(shown.props.get_or_insert_default());
        shown
    }

    pub(crate) fn unmasked(rule: &proto::AlertRule) -> Self {
        let proto::AlertRule {
            name,
            handler: _,
            props,
            job,
            group,
            on: _,
            waiting_ms,
            running_ms,
            backlog,
            dead_letters,
        } = rule.clone();
        Self {
            name: Some(name),
            warnings: None,
            handler: Some(Choice(rule.handler())),
            props: Some(props),
            job,
            group,
            on: Some(rule.on().filter_map(|event| RuleEvent::from_name(event.name())).map(Choice).collect()),
            waiting_for: waiting_ms.map(Duration),
            running_for: running_ms.map(Duration),
            backlog,
            dead_letters,
        }
    }

    /// `stored` only gives masked secrets their values back.
    pub fn into_spec(
        self,
        name: &str,
        stored: Option<&proto::AlertRule>,
    ) -> Result<proto::AlertRule, Invalid> {
        let Self {
            name: _,
            handler,
            props,
            job,
            group,
            on,
            waiting_for,
            running_for,
            backlog,
            dead_letters,
            warnings: _,
        } = self;
        let event = |Choice(event)| match event {
            RuleEvent::Failed => AlertEvent::Failed,
            RuleEvent::Missed => AlertEvent::Missed,
            RuleEvent::AtRisk => AlertEvent::AtRisk,
            RuleEvent::Late => AlertEvent::Late,
            RuleEvent::Skipped => AlertEvent::Skipped,
            RuleEvent::Succeeded => AlertEvent::Succeeded,
            RuleEvent::AgentLost => AlertEvent::AgentLost,
        };
        Ok(proto::AlertRule {
            name: name.to_owned(),
            handler: handler.map_or(Handler::default(), |Choice(handler)| handler).into(),
            props: unmask_each("props", props, stored.map(|stored| &stored.props))?,
            job,
            group: group.map(|group| group.trim().to_owned()),
            on: on.into_iter().flatten().map(event).map(i32::from).collect(),
            waiting_ms: waiting_for.map(|Duration(millis)| millis),
            running_ms: running_for.map(|Duration(millis)| millis),
            backlog,
            dead_letters,
        })
    }
}

impl Notification {
    pub fn of(record: &DeliveryRecord) -> Self {
        let alert = record.alert.clone().unwrap_or_default();
        let state = match record.delivered {
            None => "pending",
            Some(true) => "delivered",
            Some(false) => "abandoned",
        };
        Self {
            id: format!("{:014x}", record.id),
            event: alert.event().name().to_owned(),
            handler: alert.handler().name().to_owned(),
            message: alert.text,
            count: alert.held_back.max(1),
            raised_at: Time(alert.raised_at),
            rule: alert.rule,
            job_name: alert.job_name,
            run_id: alert.run_id.map(|id| RunId(id).to_string()),
            state: state.to_owned(),
            failures: record.failures,
            last_error: unless_empty(&record.last_error),
            next_try_at: record.delivered.is_none().then_some(Time(record.due_at)),
        }
    }
}

impl Callback {
    pub fn of(record: &DeliveryRecord, run: &RunRecord) -> Self {
        Self {
            id: format!("{:014x}", record.id),
            run_id: RunId(run.id).to_string(),
            job_name: run.job_name.clone(),
            url: mask_url(&record.receiver),
            failures: record.failures,
            last_error: unless_empty(&record.last_error),
            next_try_at: Time(record.due_at),
        }
    }
}
