//! The worker protocol, as `docs/reference/workers.md` specifies it: JSON lines on a loopback socket.

mod worker_listener;

use std::sync::Arc;
use std::time::Duration;

use belfry_common::id::AttemptId;
use belfry_common::invalid::Invalid;
use belfry_common::outcome::MAX_OUTCOME_BYTES;
use belfry_common::proto::{Launch, ReasonCode};
use belfry_common::time::format_duration_ms;
use belfry_common::worker_message::read_message;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::{Instant, timeout_at};

pub use belfry_common::worker_message::{Answer, Heard};
pub use worker_listener::{PendingConnection, WorkerListener};

use crate::attempt::InputsFile;

const VERSION: u64 = 1;

/// One worker's connection. Dropping it closes that.
pub struct Worker {
    reader: BufReader<OwnedReadHalf>,
    /// The part of a line that has arrived.
    line: Vec<u8>,
    /// A queue, so that a worker that does not read cannot hold up its own supervision.
    outbox: UnboundedSender<Output>,
    heard_at: Instant,
    wait_limit: Duration,
}

enum Output {
    Text(String),
    Inputs(Arc<InputsFile>),
}

impl Worker {
    fn new(stream: TcpStream, wait_limit: Duration) -> Self {
        let _ = stream.set_nodelay(true);
        let ((reader, writer), (outbox, outputs)) = (stream.into_split(), mpsc::unbounded_channel());
        tokio::spawn(write_outputs(outputs, writer));
        Self {
            reader: BufReader::new(reader),
            line: Vec::new(),
            outbox,
            heard_at: Instant::now(),
            wait_limit,
        }
    }

    /// Answers its hello, and gives it the attempt that started it.
    pub fn welcome(&mut self, launch: &Launch, inputs: Option<&Arc<InputsFile>>) {
        self.wait_limit = Duration::from_millis(launch.heartbeat_timeout_ms);
        self.send(
            json!({ "type": "hello", "version": VERSION, "heartbeatMs": launch.heartbeat_timeout_ms / 5 })
                .to_string(),
        );
        self.assign(launch, inputs);
    }

    pub fn assign(&self, launch: &Launch, inputs: Option<&Arc<InputsFile>>) {
        // Spliced as text, so that a state arrives digit for digit. A line break in JSON is never inside a string.
        let state = launch.state.as_ref().map_or(String::new(), |state| format!(r#""state":{state},"#));
        let (id, brief) = (AttemptId(launch.attempt_id), &launch.brief().to_string()[1..]);
        let opening =
            format!(r#"{{"type":"attempt","id":"{id}",{state}"inputs":"#).replace(['\n', '\r'], " ");
        match inputs {
            None => self.send(format!("{opening}{},{brief}", launch.inputs.as_deref().unwrap_or("[]"))),
            Some(file) => {
                let _ = self.outbox.send(Output::Text(opening));
                let _ = self.outbox.send(Output::Inputs(file.clone()));
                self.send(format!(",{brief}"));
            }
        }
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
        if timeout_at(self.heard_at + self.wait_limit, reader.read_until(b'\n', &mut self.line))
            .await
            .is_err()
        {
            let silence = format_duration_ms(self.wait_limit.as_millis() as u64);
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
            line if line.ends_with(b"\n") => Ok(belfry_common::text::decode_lossy(&line).into_owned()),
            _ => Err(Heard::Closed),
        }
    }

    fn send(&self, line: String) {
        let _ = self.outbox.send(Output::Text(line + "\n"));
    }
}

async fn write_outputs(
    mut outputs: UnboundedReceiver<Output>,
    mut writer: OwnedWriteHalf,
) -> std::io::Result<()> {
    while let Some(output) = outputs.recv().await {
        match output {
            Output::Text(text) => writer.write_all(text.as_bytes()).await?,
            Output::Inputs(file) => writer.write_all(&tokio::fs::read(file.path()).await?).await?,
        }
    }
    Ok(())
}

fn bad_line(problem: Invalid) -> Heard {
    Heard::Fault(ReasonCode::BadResult.because(format!("had a worker that sent a bad message: {problem}")))
}
