//! The bytes of the large parts of launches, made once for all the agents and consumers that ask.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Bytes;
use belfry_common::id::AttemptId;
use belfry_common::proto::{Launch, MAX_MESSAGE_BYTES, Payload, PayloadKind};
use prost::Message;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};

use crate::core::run_json::runs_as_inputs;
use crate::core::{Inputs, PayloadSource, Refusal};
use crate::driver::{Driver, Unavailable};

const CACHED_BYTES: u64 = 32 << 20;

#[derive(Clone)]
pub struct Payloads {
    driver: Driver,
    cache: Arc<Cache<Payload, Bytes, ByLength>>,
}

#[derive(Debug, thiserror::Error)]
pub enum NoPayload {
    /// Asking again would not help.
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

#[derive(Clone)]
struct ByLength;

impl Weighter<Payload, Bytes> for ByLength {
    fn weight(&self, payload: &Payload, bytes: &Bytes) -> u64 {
        (payload.key.len() + bytes.len()) as u64
    }
}

impl Payloads {
    pub fn new(driver: Driver) -> Self {
        // The limit is divided among the shards, and one payload may take a quarter of it.
        let options = OptionsBuilder::new()
            .shards(1)
            .estimated_items_capacity(64)
            .weight_capacity(CACHED_BYTES)
            .build();
        let options = options.expect("the options are complete");
        let cache = Cache::with_options(options, ByLength, Default::default(), DefaultLifecycle::default());
        Self { driver, cache: Arc::new(cache) }
    }

    pub async fn of_attempt(&self, attempt: AttemptId, kind: PayloadKind) -> Result<Bytes, NoPayload> {
        let payload = self.driver.read(move |core| core.payload_of(attempt, kind)).await??;
        let make = async {
            let source = self.driver.read(move |core| core.payload_source(attempt, kind)).await??;
            Ok(encode(source).await)
        };
        self.cache.get_or_insert_async(&payload, make).await
    }

    /// As JSON.
    pub async fn of_inputs(&self, inputs: Inputs) -> Bytes {
        let make = async { Ok::<_, Infallible>(encode(PayloadSource::Inputs(inputs.runs)).await) };
        let Ok(json) = self.cache.get_or_insert_async(&inputs.payload, make).await;
        json
    }

    /// For an agent that cannot fetch them.
    pub async fn put_into(&self, launch: &mut Launch) -> Result<(), NoPayload> {
        for payload in std::mem::take(&mut launch.payloads) {
            let bytes = self.of_attempt(AttemptId(launch.attempt_id), payload.kind()).await?;
            launch.add_payload(payload.kind(), &bytes).expect("it was encoded here");
        }
        // A little is left for the message around it.
        if launch.encoded_len() + 16 > MAX_MESSAGE_BYTES {
            let why = "its launch is over the 16 MiB that an agent of release 0.1 takes; upgrade the agent";
            return Err(Refusal::Conflict(why.into()).into());
        }
        Ok(())
    }
}

async fn encode(source: PayloadSource) -> Bytes {
    let encode = move || match source {
        PayloadSource::Command(launch) => launch.encode_to_vec(),
        PayloadSource::Text(text) => text.into_bytes(),
        PayloadSource::Bytes(bytes) => bytes,
        PayloadSource::Inputs(runs) => runs_as_inputs(runs.iter().map(Arc::as_ref)).into_bytes(),
    };
    tokio::task::spawn_blocking(encode).await.expect("encoding does not panic").into()
}
