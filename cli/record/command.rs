//! Running the recorded command as if it had been typed alone, but never past the end of this process.

use std::cell::{Cell, RefCell};
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::pin::pin;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::unix::pipe::Receiver;
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};

const LOG_BYTES: usize = 64 << 10;
const ERROR_BYTES: usize = 2400;
/// For output that is still on its way. What the command left behind may hold the pipes open for ever.
const OUTPUT_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Ending {
    /// As a shell would say it.
    pub exit_code: i32,
    /// The ends of both streams, and of standard error alone. Empty for a stream that is a terminal.
    pub log: String,
    pub errors: String,
}

#[derive(Default)]
struct Output {
    log: RefCell<Vec<u8>>,
    errors: RefCell<Vec<u8>>,
    writes_under_way: Cell<u32>,
}

/// When `stop` completes the command gets SIGTERM, and SIGKILL after `grace`.
pub async fn run(
    words: &[OsString],
    environment: [(&str, String); 5],
    grace: Duration,
    stop: impl Future<Output = ()>,
) -> Ending {
    let seen = Output::default();
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).envs(environment);
    let text = |bytes: RefCell<Vec<u8>>| String::from_utf8_lossy(&bytes.into_inner()).into_owned();
    match supervise(command, grace, stop, &seen).await {
        Ok(exit_code) => Ending { exit_code, log: text(seen.log), errors: text(seen.errors) },
        Err(error) => {
            let errors = format!("cannot run '{}': {error}", words[0].display());
            eprintln!("belfry: {errors}");
            Ending {
                exit_code: if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 },
                log: String::new(),
                errors,
            }
        }
    }
}

async fn supervise(
    mut command: Command,
    grace: Duration,
    stop: impl Future<Output = ()>,
    seen: &Output,
) -> io::Result<i32> {
    // On a terminal it must stay in the foreground group, which also gets Ctrl-C by itself.
    let has_own_group = std::fs::File::open("/dev/tty").is_err();
    if has_own_group {
        command.process_group(0);
    }
    let (output, error_output) = redirect(&mut command)?;
    let [terminate, hang_up, interrupt] =
        [SignalKind::terminate(), SignalKind::hangup(), SignalKind::interrupt()].map(signal);
    let (mut terminate, mut hang_up, mut interrupt) = (terminate?, hang_up?, interrupt?);
    let mut child = command.kill_on_drop(true).spawn()?;
    // It holds the pipes' other ends.
    drop(command);
    let pid = child.id().and_then(|id| Pid::from_raw(id as i32)).expect("it has not been waited for");
    let is_reaped = Cell::new(false);
    let kill = if has_own_group { kill_process_group } else { kill_process };
    let send = |signal| {
        if !is_reaped.get() {
            let _ = kill(pid, signal);
        }
    };
    let mut watchdog = start_watchdog(pid, has_own_group)?;
    let mut copying = pin!(async {
        tokio::join!(
            copy(output, tokio::io::stdout(), seen, false),
            copy(error_output, tokio::io::stderr(), seen, true)
        );
    });
    let mut stopping = pin!(async {
        stop.await;
        send(Signal::TERM);
        tokio::time::sleep(grace).await;
        send(Signal::KILL);
        std::future::pending::<()>().await;
    });
    let mut is_copied = false;
    let status = loop {
        tokio::select! {
            status = child.wait() => break status?,
            () = &mut copying, if !is_copied => is_copied = true,
            () = &mut stopping => {}
            _ = terminate.recv() => send(Signal::TERM),
            _ = hang_up.recv() => send(Signal::HUP),
            _ = interrupt.recv(), if has_own_group => send(Signal::INT),
        }
    };
    is_reaped.set(true);
    watchdog.kill().await?;
    // Time spent on a slow reader does not count, or the end of the output would be lost.
    while !is_copied {
        tokio::select! {
            () = &mut copying => is_copied = true,
            // It also holds the lease.
            () = &mut stopping => {}
            () = tokio::time::sleep(OUTPUT_TIMEOUT) => is_copied = seen.writes_under_way.get() == 0,
        }
    }
    Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1))
}

/// Gives a pipe for each stream that is not a terminal. After `2>&1` both share the second, to keep their order.
fn redirect(command: &mut Command) -> io::Result<(Option<Receiver>, Option<Receiver>)> {
    let identity =
        |stream: BorrowedFd| rustix::fs::fstat(stream).ok().map(|found| (found.st_dev, found.st_ino));
    let is_shared = identity(io::stdout().as_fd()) == identity(io::stderr().as_fd());
    let pipe_unless = |is_needless: bool| (!is_needless).then(io::pipe).transpose().map(Option::unzip);
    let (output, to_output) = pipe_unless(is_shared || io::stdout().is_terminal())?;
    let (errors, to_errors) = pipe_unless(io::stderr().is_terminal())?;
    let shared = to_errors.as_ref().filter(|_| is_shared).map(io::PipeWriter::try_clone).transpose()?;
    command.stdout(to_output.or(shared).map_or_else(Stdio::inherit, Stdio::from));
    command.stderr(to_errors.map_or_else(Stdio::inherit, Stdio::from));
    let receiver =
        |pipe: Option<io::PipeReader>| pipe.map(|pipe| Receiver::from_owned_fd(pipe.into())).transpose();
    Ok((receiver(output)?, receiver(errors)?))
}

/// It kills the command when its input closes, so that not even `kill -9` frees the lock of a live command.
fn start_watchdog(pid: Pid, is_group: bool) -> io::Result<Child> {
    let target = format!("{}{}", if is_group { "-" } else { "" }, pid.as_raw_nonzero());
    let mut watchdog = Command::new("/bin/sh");
    watchdog.args(["-c", &format!("read -r _; kill -KILL {target}")]).process_group(0);
    watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
}

async fn copy(
    from: Option<impl AsyncRead + Unpin>,
    mut to: impl AsyncWrite + Unpin,
    seen: &Output,
    is_errors: bool,
) {
    let (Some(mut from), mut buffer) = (from, vec![0; 64 << 10]) else { return };
    while let Ok(length @ 1..) = from.read(&mut buffer).await {
        for (tail, limit) in
            [(&seen.log, LOG_BYTES)].into_iter().chain(is_errors.then_some((&seen.errors, ERROR_BYTES)))
        {
            let mut tail = tail.borrow_mut();
            tail.extend(&buffer[..length]);
            let excess = tail.len().saturating_sub(limit);
            tail.drain(..excess);
        }
        seen.writes_under_way.update(|count| count + 1);
        let written = to.write_all(&buffer[..length]).await.and(to.flush().await);
        seen.writes_under_way.update(|count| count - 1);
        // Closing the pipe gives the command the SIGPIPE that it would have had.
        if written.is_err() {
            return;
        }
    }
}
