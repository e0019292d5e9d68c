//! Fetching a payload from the leader, on a connection that carries no orders.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use belfry_common::proto::FetchRequest;
use belfry_common::proto::leader_client::LeaderClient;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;
use tonic::transport::Channel;
use tonic::{Code, Status};

use super::locate::Search;

/// More would only share the link, and leave less of it to the stream.
const FETCHES_AT_ONCE: usize = 4;
const STALL_LIMIT: Duration = Duration::from_secs(10);
const ANSWER_LIMIT: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
const MAX_BROKEN_TRANSFERS: u32 = 3;

pub struct Fetcher {
    /// Set while the agent has a leader.
    search: watch::Sender<Option<Search>>,
    client: Mutex<Option<LeaderClient<Channel>>>,
    turns: Semaphore,
}

enum Failure {
    Refused(String),
    NoAnswer,
    Broken(anyhow::Error),
}

impl Default for Fetcher {
    fn default() -> Self {
        Self {
            search: watch::Sender::new(None),
            client: Mutex::new(None),
            turns: Semaphore::new(FETCHES_AT_ONCE),
        }
    }
}

impl Fetcher {
    /// For when the agent gains or loses its leader.
    pub(super) fn follow(&self, search: Option<Search>) {
        self.set_client(None);
        self.search.send_replace(search);
    }

    /// Waits for as long as the agent has no leader, as its other attempts do.
    pub async fn fetch(&self, request: FetchRequest) -> anyhow::Result<Vec<u8>> {
        let _turn = self.turns.acquire().await?;
        let (mut broken, mut leader, mut began) = (0, self.search.subscribe(), Instant::now());
        loop {
            match self.try_once(request).await {
                Ok(bytes) => return Ok(bytes),
                Err(Failure::Refused(why)) => bail!(why),
                Err(Failure::Broken(error)) if broken + 1 == MAX_BROKEN_TRANSFERS => {
                    return Err(error.context(format!("the transfer broke off {MAX_BROKEN_TRANSFERS} times")));
                }
                Err(Failure::Broken(_)) => broken += 1,
                // The time counts only while the agent's stream to one leader stays up.
                Err(Failure::NoAnswer) if leader.has_changed()? => {
                    leader.mark_unchanged();
                    began = Instant::now();
                }
                Err(Failure::NoAnswer) => ensure!(
                    began.elapsed() < ANSWER_LIMIT,
                    "the leader took no second connection for a minute"
                ),
            }
            self.set_client(None);
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    async fn try_once(&self, request: FetchRequest) -> Result<Vec<u8>, Failure> {
        let search =
            self.search.subscribe().wait_for(Option::is_some).await.ok().and_then(|search| search.clone());
        let search = search.ok_or(Failure::NoAnswer)?;
        let known = self.client.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let mut client = match known {
            Some(client) => client,
            None => search.clone().run().await.map_err(|_| Failure::NoAnswer)?.1,
        };
        self.set_client(Some(client.clone()));
        let asked =
            timeout(STALL_LIMIT, client.fetch(search.request(request).map_err(Failure::Broken)?)).await;
        let mut pieces = asked.map_err(|_| Failure::NoAnswer)?.map_err(failure_to_begin)?.into_inner();
        let receive = async {
            let mut bytes = Vec::new();
            while let Some(piece) =
                timeout(STALL_LIMIT, pieces.message()).await.context("it stalled for 10 s")??
            {
                bytes.extend(piece.data);
            }
            Ok(bytes)
        };
        receive.await.map_err(Failure::Broken)
    }

    fn set_client(&self, client: Option<LeaderClient<Channel>>) {
        *self.client.lock().unwrap_or_else(PoisonError::into_inner) = client;
    }
}

fn failure_to_begin(status: Status) -> Failure {
    match status.code() {
        Code::FailedPrecondition => Failure::Refused(status.message().to_owned()),
        Code::Unimplemented => {
            Failure::Refused("the leader is of an older release than the one that launched it".into())
        }
        _ => Failure::NoAnswer,
    }
}
