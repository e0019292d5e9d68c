//! An alert rule to and from JSON.

use belfry_common::invalid::Invalid;
use belfry_common::proto::{AlertEvent, AlertRule, Handler, Named};
use belfry_common::time::format_duration_ms;
use serde_json::{Value, json};

use super::Fields;
use super::job_input::unmask;
use super::job_output::masked;

pub fn read_rule(fields: &mut Fields, name: &str, stored: Option<&AlertRule>) -> Result<AlertRule, Invalid> {
    let event = |item: Value| {
        item.as_str()
            .and_then(AlertEvent::from_name)
            .map(i32::from)
            .ok_or_else(|| "must be failed, missed or agentLost".to_owned())
    };
    let rule = AlertRule {
        name: name.to_owned(),
        handler: fields.named::<Handler>("type")?.unwrap_or_default().into(),
        props: unmask("props", fields.text_map("props")?, stored.map(|stored| &stored.props))?,
        job: fields.text("job")?,
        group: fields.text("group")?,
        on: fields.list("on", event)?,
        waiting_ms: fields.duration_ms("waitingFor")?,
        running_ms: fields.duration_ms("runningFor")?,
        backlog: fields.count("backlog")?,
        dead_letters: fields.count("deadLetters")?,
    };
    fields.finish().map(|()| rule)
}

pub fn show_rule(rule: &AlertRule) -> Value {
    json!({
        "name": rule.name,
        "type": rule.handler().name(),
        "props": masked(&rule.props),
        "job": rule.job,
        "group": rule.group,
        "on": rule.on().map(Named::name).collect::<Value>(),
        "waitingFor": rule.waiting_ms.map(format_duration_ms),
        "runningFor": rule.running_ms.map(format_duration_ms),
        "backlog": rule.backlog,
        "deadLetters": rule.dead_letters,
    })
}
