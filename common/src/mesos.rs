//! Mesos's messages, the RecordIO framing of its streams, and the ids that Belfry gives it.

use prost::Message;

include!(concat!(env!("OUT_DIR"), "/mesos.rs"));

pub const MEDIA_TYPE: &str = "application/x-protobuf";
const MAX_RECORD_BYTES: usize = 64 << 20;
const MAX_LENGTH_DIGITS: usize = 20;

impl From<&str> for Id {
    fn from(value: &str) -> Self {
        Self { value: value.to_owned() }
    }
}

/// The start of an id, for people to read. Mesos makes folders of ids, and allows them 255 bytes.
pub fn readable(name: &str) -> String {
    let plain =
        |character: char| if character.is_ascii_alphanumeric() || character == '-' { character } else { '_' };
    name.chars().take(60).map(plain).collect()
}

pub fn task_id(job_name: &str, allocation: u64) -> Id {
    Id { value: format!("{}.{allocation:014x}", readable(job_name)) }
}

pub fn allocation_of_task(task: &Id) -> Option<u64> {
    u64::from_str_radix(task.value.rsplit_once('.')?.1, 16).ok()
}

/// Cuts a stream into messages, each of which follows its length in decimal and a newline.
#[derive(Default)]
pub struct RecordReader(Vec<u8>);

#[derive(Debug, thiserror::Error)]
#[error("the stream from Mesos is not RecordIO of protobuf")]
pub struct BadRecord;

impl RecordReader {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    /// `None` until a whole one has come.
    pub fn next_message<T: Message + Default>(&mut self) -> Result<Option<T>, BadRecord> {
        let Some(digits) = self.0.iter().take(MAX_LENGTH_DIGITS + 1).position(|byte| *byte == b'\n') else {
            return if self.0.len() > MAX_LENGTH_DIGITS { Err(BadRecord) } else { Ok(None) };
        };
        let length = str::from_utf8(&self.0[..digits]).ok().and_then(|text| text.parse::<usize>().ok());
        let end = digits + 1 + length.filter(|length| *length <= MAX_RECORD_BYTES).ok_or(BadRecord)?;
        let Some(record) = self.0.get(digits + 1..end) else { return Ok(None) };
        let message = T::decode(record).map_err(|_| BadRecord)?;
        self.0.drain(..end);
        Ok(Some(message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_are_found_however_the_stream_is_cut() {
        let stream = b"3\n\x0a\x01a0\n4\n\x0a\x02\n\n";
        for size in 1..=stream.len() {
            let (mut reader, mut found) = (RecordReader::default(), Vec::new());
            for chunk in stream.chunks(size) {
                reader.feed(chunk);
                found.extend(std::iter::from_fn(|| reader.next_message::<Id>().unwrap()).map(|id| id.value));
            }
            assert_eq!(found, ["a", "", "\n\n"]);
        }
    }

    #[test]
    fn anything_else_is_refused_before_it_is_buffered() {
        for stream in [&b"<html>\n"[..], b"-1\n", b"99999999999\n", &[b'1'; 21], b"1\n\xff"] {
            let mut reader = RecordReader::default();
            reader.feed(stream);
            assert!(reader.next_message::<Id>().is_err());
        }
    }

    #[test]
    fn any_name_gives_a_short_plain_id_that_leads_back_to_its_allocation() {
        for name in ["..", "a\\b.c d", &"🙂".repeat(100)] {
            let id = task_id(name, u64::MAX);
            assert!(
                id.value.len() <= 80
                    && id.value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._".contains(&byte))
            );
            assert_eq!(allocation_of_task(&id), Some(u64::MAX));
        }
    }
}
