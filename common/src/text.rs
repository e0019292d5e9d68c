//! Turning the bytes that people send or save into text.

use std::borrow::Cow;

/// Bytes that are not valid in their encoding.
#[derive(Debug)]
pub struct Malformed {
    /// With U+FFFD for each bad sequence.
    pub lossy: String,
}

/// Reads UTF-8. A byte-order mark, which Windows tools add, is dropped and may announce UTF-16.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Malformed> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text),
        (lossy, _, true) => Err(Malformed { lossy: lossy.into_owned() }),
    }
}

/// For text that is better kept with a bad character than refused.
pub fn decode_lossy(bytes: &[u8]) -> Cow<'_, str> {
    decode(bytes).unwrap_or_else(|malformed| malformed.lossy.into())
}

/// For a script, whose other bytes must stay as they are in whatever encoding.
pub fn without_utf8_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

impl Malformed {
    /// Of the first bad sequence, counted from 1.
    pub fn line(&self) -> usize {
        1 + self.lossy.lines().take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER)).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_is_dropped_and_other_encodings_are_not_guessed() {
        for bytes in [&b"a\xc3\xa9"[..], b"\xef\xbb\xbfa\xc3\xa9", b"\xff\xfea\0\xe9\0", b"\xfe\xff\0a\0\xe9"]
        {
            assert_eq!(decode(bytes).unwrap(), "aé");
        }
        assert_eq!(decode(b"one\r\ncaf\xe9").unwrap_err().line(), 2);
    }
}
