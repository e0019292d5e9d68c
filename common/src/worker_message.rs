//! Reading what a worker says, a line at a time.

use crate::id::AttemptId;
use crate::invalid::Invalid;
use crate::outcome::RawFields;
use crate::proto::{Outcome, Progress, Reason, ReasonCode};

pub enum Heard {
    Progress(Progress),
    Answer(Box<Answer>),
    Closed,
    Fault(Reason),
}

#[derive(Default)]
pub struct Answer {
    pub failure: Option<Reason>,
    pub exit_code: Option<i32>,
    pub outcome: Outcome,
}

/// `None` for a heartbeat, for word of an earlier attempt, and for what only a later version knows.
pub fn read_message(line: &str, attempt: u64) -> Result<Option<Heard>, Invalid> {
    if line.trim().is_empty() {
        return Ok(None);
    }
    let mut fields = RawFields::parse("the line", line)?;
    let kind = fields.take::<String>("type")?.ok_or_else(|| Invalid::new("type", "is required"))?;
    let is_current =
        fields.take::<String>("id").ok().flatten().map(|id| id.parse() == Ok(AttemptId(attempt)));
    Ok(match (kind.as_str(), is_current) {
        ("progress" | "result", None) => return Err(Invalid::new("id", "must be that of the attempt")),
        ("progress", Some(true)) => {
            let (percent, text) = (fields.take("percent")?, fields.take::<String>("text")?);
            Some(Heard::Progress(Progress::new(percent.unwrap_or(0.0), &text.unwrap_or_default())))
        }
        ("result", Some(true)) => {
            // The worker is still in step with the agent, so only the attempt fails.
            let flawed = |problem| Answer {
                failure: Some(ReasonCode::BadResult.because(format!("gave a bad result: {problem}"))),
                ..Default::default()
            };
            Some(Heard::Answer(read_answer(fields).unwrap_or_else(flawed).into()))
        }
        _ => None,
    })
}

fn read_answer(mut fields: RawFields) -> Result<Answer, Invalid> {
    let status =
        fields.take::<String>("status")?.filter(|status| status == "succeeded" || status == "failed");
    let status = status.ok_or_else(|| Invalid::new("status", "must be succeeded or failed"))?;
    let (exit_code, outcome) = (fields.take("exitCode")?, fields.take_outcome()?);
    Ok(Answer { failure: (status == "failed").then(|| outcome.as_failure()), exit_code, outcome })
}
