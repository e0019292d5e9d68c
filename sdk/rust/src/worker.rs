//! The worker's side of the protocol on `BELFRY_SOCKET`.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Map, Value, json};

use crate::context::{Attempt, lock};
use crate::{Canceller, Context, Jobs, Result};

const VERSION: u32 = 1;
/// More than the agent keeps of a message or an error.
const MAX_TEXT_CHARS: usize = 4096;
/// The agent ends a worker that sends a line of over 4 MiB.
const MAX_RESULT_BYTES: usize = 4_000_000;

#[derive(Clone)]
struct Writer(Arc<Mutex<TcpStream>>);

impl Jobs {
    /// Runs the agent's attempts on this thread, one at a time, and returns when the agent has no more:
    /// after one for a `TRANSIENT` job, and when its shard is stopped for a `DAEMON`. The program should
    /// then exit.
    pub fn serve(&self) -> Result {
        let variable = |name| {
            std::env::var(name).map_err(|_| format!("{name} is not set; Belfry must start this program, and LocalExecutor runs its jobs without it"))
        };
        let stream = TcpStream::connect(variable("BELFRY_SOCKET")?)?;
        stream.set_nodelay(true)?;
        let mut lines = BufReader::new(stream.try_clone()?).lines();
        let writer = Writer(Arc::new(Mutex::new(stream)));
        writer
            .send(&json!({ "type": "hello", "version": VERSION, "key": variable("BELFRY_SOCKET_KEY")? }))?;
        let hello: Value = serde_json::from_str(&lines.next().ok_or("the agent closed the socket")??)?;
        let pause = hello["heartbeatMs"]
            .as_u64()
            .ok_or_else(|| format!("the agent refused this worker: {}", hello["message"]))?;

        let (beating, reading, (sender, attempts)) = (writer.clone(), writer.clone(), mpsc::channel());
        std::thread::spawn(move || {
            while beating.send(&json!({ "type": "heartbeat" })).is_ok() {
                std::thread::sleep(Duration::from_millis(pause));
            }
        });
        std::thread::spawn(move || read_orders(lines, &reading, &sender));
        for context in attempts {
            let context = context?;
            let id = context.attempt.id.clone();
            let mut result = within_limits(self.run(context));
            result.extend([("type".to_owned(), "result".into()), ("id".to_owned(), id.into())]);
            // What is still buffered would land in the next attempt's log.
            let _ = io::stdout().flush();
            writer.send(&result.into())?;
        }
        Ok(())
    }
}

impl Writer {
    fn send(&self, message: &Value) -> io::Result<()> {
        lock(&self.0).write_all(format!("{message}\n").as_bytes())
    }
}

pub(crate) fn within_limits(mut result: Map<String, Value>) -> Map<String, Value> {
    for name in ["message", "error"] {
        if let Some(Value::String(text)) = result.get_mut(name) {
            *text = text.chars().take(MAX_TEXT_CHARS).collect();
        }
    }
    if serde_json::to_vec(&result).is_ok_and(|line| line.len() <= MAX_RESULT_BYTES) {
        return result;
    }
    let failure = [("status", "failed"), ("message", "its result is over the limit of 4 MB")];
    failure.into_iter().map(|(name, text)| (name.to_owned(), text.into())).collect()
}

fn read_orders(
    lines: impl Iterator<Item = io::Result<String>>,
    writer: &Writer,
    attempts: &Sender<serde_json::Result<Context>>,
) {
    let (mut current, mut canceller) = (Value::Null, Canceller::default());
    for order in lines.map_while(io::Result::ok).map(|line| serde_json::from_str::<Value>(&line)) {
        let context = match order {
            Ok(order) if order["type"] == "attempt" => {
                current = order["id"].clone();
                canceller = Canceller::default();
                let (id, writer) = (current.clone(), writer.clone());
                let on_progress = move |percent, text: &str| {
                    drop(
                        writer
                            .send(&json!({ "type": "progress", "id": id, "percent": percent, "text": text })),
                    )
                };
                serde_json::from_value::<Attempt>(order)
                    .map(|attempt| Context::new(attempt, canceller.clone(), on_progress))
            }
            Ok(order) => {
                if order["type"] == "cancel" && order["id"] == current {
                    canceller.cancel();
                }
                continue;
            }
            Err(error) => Err(error),
        };
        let _ = attempts.send(context);
    }
    canceller.cancel();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_huge_error_is_cut_and_a_huge_output_fails_the_attempt() {
        let fitted =
            |name: &str| within_limits(Map::from_iter([(name.to_owned(), "é".repeat(3 << 20).into())]));
        assert_eq!(fitted("error")["error"], "é".repeat(MAX_TEXT_CHARS));
        assert_eq!(fitted("output")["status"], "failed");
    }
}
