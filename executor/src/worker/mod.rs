//! The worker protocol, as `docs/workers.md` specifies it: JSON lines on a loopback socket.

mod switchboard;

use std::time::Duration;

use belfry_common::id::AttemptId;
use belfry_common::invalid::Invalid;
use belfry_common::outcome::{MAX_OUTCOME_BYTES, RawFields};
use belfry_common::proto::{Launch, Outcome, Progress, Reason, ReasonCode};
use belfry_common::time::format_duration_ms;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedReadHalf;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::time::{Instant, timeout_at};

pub use switchboard::{Door, Switchboard};

const VERSION: u64 = 1;

/// One worker's connection. Dropping it closes that.
pub struct Worker {
    reader: BufReader<OwnedReadHalf>,
    /// The part of a line that has arrived.
    line: Vec<u8>,
    /// A queue, so that a worker that does not read cannot hold up its own supervision.
    outbox: UnboundedSender<String>,
    heard_at: Instant,
    patience: Duration,
}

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

impl Worker {
    fn new(stream: TcpStream, patience: Duration) -> Self {
        let _ = stream.set_nodelay(true);
        let ((reader, mut writer), (outbox, mut lines)) =
            (stream.into_split(), mpsc::unbounded_channel::<String>());
        tokio::spawn(async move {
            while let Some(line) = lines.recv().await
                && writer.write_all((line + "\n").as_bytes()).await.is_ok()
            {}
        });
        Self { reader: BufReader::new(reader), line: Vec::new(), outbox, heard_at: Instant::now(), patience }
    }

    /// Answers its hello, and gives it the attempt that started it.
    pub fn welcome(&mut self, launch: &Launch) {
        self.patience = Duration::from_millis(launch.heartbeat_timeout_ms);
        self.send(
            json!({ "type": "hello", "version": VERSION, "heartbeatMs": launch.heartbeat_timeout_ms / 5 })
                .to_string(),
        );
        self.assign(launch);
    }

    pub fn assign(&self, launch: &Launch) {
        // Spliced as text, so that a state arrives digit for digit. A line break in JSON is never inside a string.
        let state = launch.state.as_ref().map_or(String::new(), |state| format!(r#""state":{state},"#));
        let (id, inputs) = (AttemptId(launch.attempt_id), launch.inputs.as_deref().unwrap_or("[]"));
        let brief = &launch.brief().to_string()[1..];
        self.send(
            format!(r#"{{"type":"attempt","id":"{id}",{state}"inputs":{inputs},{brief}"#)
                .replace(['\n', '\r'], " "),
        );
    }

    pub fn cancel(&self, attempt: u64) {
        self.send(json!({ "type": "cancel", "id": AttemptId(attempt).to_string() }).to_string());
    }

    /// What it says next of this attempt. Cancelling the call loses nothing.
    pub async fn listen(&mut self, attempt: u64) -> Heard {
        loop {
            match self
                .next_line(MAX_OUTCOME_BYTES)
                .await
                .and_then(|line| read_message(&line, attempt).map_err(bad_line))
            {
                Ok(None) => tokio::task::consume_budget().await,
                Ok(Some(heard)) | Err(heard) => return heard,
            }
        }
    }

    async fn next_line(&mut self, limit: usize) -> Result<String, Heard> {
        let mut reader = (&mut self.reader).take((limit + 1 - self.line.len()) as u64);
        if timeout_at(self.heard_at + self.patience, reader.read_until(b'\n', &mut self.line)).await.is_err()
        {
            let silence = format_duration_ms(self.patience.as_millis() as u64);
            return Err(Heard::Fault(
                ReasonCode::WorkerSilent
                    .because(format!("had a worker that was silent for {silence} (heartbeatTimeout)")),
            ));
        }
        self.heard_at = Instant::now();
        match std::mem::take(&mut self.line) {
            line if line.len() > limit => {
                Err(bad_line(Invalid::new("the line", "is over the limit of 4 MiB")))
            }
            line if line.ends_with(b"\n") => Ok(String::from_utf8_lossy(&line).into_owned()),
            _ => Err(Heard::Closed),
        }
    }

    fn send(&self, line: String) {
        let _ = self.outbox.send(line);
    }
}

/// `None` for a heartbeat, for word of an earlier attempt, and for what only a later version knows.
fn read_message(line: &str, attempt: u64) -> Result<Option<Heard>, Invalid> {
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

fn bad_line(problem: Invalid) -> Heard {
    Heard::Fault(ReasonCode::BadResult.because(format!("had a worker that sent a bad message: {problem}")))
}
