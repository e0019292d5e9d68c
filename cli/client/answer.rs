//! A reply, both as its type and as it was sent.

use std::ops::Deref;

use anyhow::anyhow;
use reqwest::Response;
use serde::de::DeserializeOwned;
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::Unavailable;

/// It serializes as it was sent, so `--json` also prints the fields that only a newer scheduler has.
#[derive(Clone)]
pub struct Answer<T> {
    pub body: T,
    pub json: Value,
}

impl<T: DeserializeOwned> Answer<T> {
    /// An empty reply is null.
    pub async fn read(response: Response) -> anyhow::Result<Self> {
        let body =
            response.bytes().await.map_err(|_| Unavailable("the scheduler's answer broke off".into()))?;
        Self::of(if body.is_empty() {
            Value::Null
        } else {
            serde_json::from_slice(&body).map_err(not_a_scheduler)?
        })
    }

    pub fn of(json: Value) -> anyhow::Result<Self> {
        Ok(Self { body: T::deserialize(&json).map_err(not_a_scheduler)?, json })
    }
}

impl<T> Deref for Answer<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.body
    }
}

impl<T> Serialize for Answer<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.json.serialize(serializer)
    }
}

fn not_a_scheduler(error: serde_json::Error) -> anyhow::Error {
    anyhow!("--url: it does not answer as a scheduler ({error})")
}
