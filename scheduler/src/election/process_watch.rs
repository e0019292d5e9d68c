//! Seeing that the leader's process has ended, without waiting for its timeout.
//!
//! A standby holds an idle connection to the leader's port. When a process ends, its kernel closes that
//! connection and refuses the next. A leader that is frozen, cut off or without power shows neither.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

const CONNECT_LIMIT: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Completes when an address at which the scheduler took a connection refuses one. A refusal alone is
/// not enough, since a wrong `hostname` or a firewall would then depose every leader.
pub(super) async fn until_gone(url: &str) {
    let host = url.split_once("://").map_or(url, |(_, host)| host);
    let (mut reached, mut pause) = (None::<SocketAddr>, FIRST_PAUSE);
    loop {
        let connecting = async {
            match reached {
                Some(address) => TcpStream::connect(address).await,
                None => TcpStream::connect(host).await,
            }
        };
        match timeout(CONNECT_LIMIT, connecting).await {
            Ok(Ok(mut stream)) => {
                if reached.is_none() {
                    tracing::info!("watching the leader at {url}, to replace it at once if its process ends");
                    reached = stream.peer_addr().ok();
                }
                let since = Instant::now();
                // The leader sends nothing, and closes an idle connection after a minute.
                let _ = stream.read_u8().await;
                if since.elapsed() > LONGEST_PAUSE {
                    pause = FIRST_PAUSE;
                }
            }
            Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused && reached.is_some() => return,
            Ok(Err(_)) | Err(_) => {}
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn only_a_port_that_was_reached_and_then_refuses_is_gone() {
        let address = SocketAddr::from(([127, 0, 0, 1], belfry_test_servers::free_port()));
        let watch = tokio::spawn(async move { until_gone(&format!("https://{address}")).await });
        // A watch that began with a refusal would have ended, and would never connect.
        sleep(5 * FIRST_PAUSE).await;
        let listener = TcpListener::bind(address).await.unwrap();
        let accept = async || timeout(Duration::from_secs(60), listener.accept()).await.unwrap().unwrap();
        drop(accept().await);
        let held = accept().await;
        assert!(!watch.is_finished(), "a connection that is closed as idle means nothing");
        drop((listener, held));
        timeout(Duration::from_secs(60), watch).await.unwrap().unwrap();
    }
}
