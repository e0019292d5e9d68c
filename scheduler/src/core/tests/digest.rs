//! A digest of all that a core does: what it changes in the store, and its effects.
//!
//! It is made from the stored and the sent bytes, so renaming or moving code leaves it as it is.

use belfry_common::app::hexadecimal;
use belfry_common::proto::{LeaderMessage, Record};
use prost::Message;
use sha2::Sha256;
use sha2::digest::Digest as _;

use crate::core::{DeliveryBody, Effect, Key};

#[derive(Clone, Default)]
pub struct Digest(Sha256);

impl Digest {
    pub fn add_change(&mut self, key: &Key, record: Option<&Record>) {
        self.add(&key.path(), record.map(Message::encode_to_vec).unwrap_or_default());
    }

    pub fn add_effect(&mut self, effect: &Effect) {
        match effect {
            Effect::Send(link, order) => {
                self.add(&format!("send {}", link.0), LeaderMessage::from((**order).clone()).encode_to_vec())
            }
            Effect::Close(link) => self.add("close", link.0.to_be_bytes()),
            Effect::Archive(batch) => self.add(
                "archive",
                Vec::from_iter(batch.runs.iter().flat_map(|records| records.run.encode_to_vec())),
            ),
            Effect::Deliver(delivery) => match &delivery.body {
                DeliveryBody::Callback(url, records) => self.add(url, records.run.encode_to_vec()),
                DeliveryBody::Alert(alert) => self.add("alert", alert.encode_to_vec()),
            },
            Effect::Warn(message) => self.add("warn", message),
            Effect::Audited(records) => self.add("audit", records.encode_to_vec()),
            Effect::Failure { job, cause, .. } => self.add(job, cause),
            Effect::RunEnded { job, run, .. } => self.add(job, run.to_string()),
        }
    }

    pub fn add(&mut self, name: &str, bytes: impl AsRef<[u8]>) {
        for part in [name.as_bytes(), bytes.as_ref()] {
            self.0.update(part.len().to_be_bytes());
            self.0.update(part);
        }
    }

    pub fn text(&self) -> String {
        hexadecimal(&self.0.clone().finalize()[..8])
    }
}
