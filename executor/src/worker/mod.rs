//! The worker protocol, as `docs/workers.md` specifies it: JSON lines on a loopback socket.

mod switchboard;

use std::time::Duration;

use belfry_common::id::AttemptId;
use belfry_common::invalid::Invalid;
use belfry_common::outcome::MAX_OUTCOME_BYTES;
use belfry_common::proto::{Launch, ReasonCode};
use belfry_common::time::format_duration_ms;
use belfry_common::worker_message::read_message;
pub use belfry_common::worker_message::{Answer, Heard};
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

fn bad_line(problem: Invalid) -> Heard {
    Heard::Fault(ReasonCode::BadResult.because(format!("had a worker that sent a bad message: {problem}")))
}
