//! The signals that ask a scheduler to stop.

use std::task::Poll;

use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct StopSignals(Vec<Signal>);

impl StopSignals {
    /// A closed terminal counts too, except under `nohup`.
    pub fn listen() -> std::io::Result<Self> {
        let hangup = Some(SignalKind::hangup()).filter(|kind| !is_ignored(*kind));
        let kinds = [SignalKind::terminate(), SignalKind::interrupt()].into_iter().chain(hangup);
        kinds.map(signal).collect::<Result<_, _>>().map(Self)
    }

    pub async fn next(&mut self) {
        std::future::poll_fn(|context| {
            match self.0.iter_mut().any(|signal| signal.poll_recv(context).is_ready()) {
                true => Poll::Ready(()),
                false => Poll::Pending,
            }
        })
        .await;
    }
}

fn is_ignored(kind: SignalKind) -> bool {
    let status = procfs::process::Process::myself().and_then(|process| process.status());
    status.is_ok_and(|status| status.sigign >> (kind.as_raw_value() - 1) & 1 == 1)
}
