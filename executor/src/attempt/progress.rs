//! Finding `::progress 40 text` among an attempt's lines.

use belfry_common::proto::Progress;

const PREFIX: &[u8] = b"::progress ";
const MAX_LINE_BYTES: usize = 1024;

#[derive(Default)]
pub struct ProgressScanner {
    /// The start of the line that has not ended yet.
    line: Vec<u8>,
}

impl ProgressScanner {
    /// Gives the last progress line that ends in this chunk.
    pub fn scan(&mut self, chunk: &[u8]) -> Option<Progress> {
        let mut newest = None;
        for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
            let could_match = !self.line.is_empty() || piece[0] == PREFIX[0];
            let space = if could_match { MAX_LINE_BYTES - self.line.len() } else { 1 };
            self.line.extend(&piece[..piece.len().min(space)]);
            if piece.ends_with(b"\n") {
                newest = parse(&self.line).or(newest);
                self.line.clear();
            }
        }
        newest
    }
}

fn parse(line: &[u8]) -> Option<Progress> {
    let rest = String::from_utf8_lossy(line.strip_prefix(PREFIX)?);
    let (number, text) = rest.trim().split_once(char::is_whitespace).unwrap_or((rest.trim(), ""));
    let percent = number.trim_end_matches('%').parse().ok().filter(|percent: &f64| percent.is_finite())?;
    Some(Progress::new(percent, text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_counts_wherever_the_chunks_end() {
        let output =
            b"::progress 10 a\nsaid ::progress 20\n::progress 42.5% two words\r\n::progress x\n::progress 99";
        for size in 1..=output.len() {
            let mut scanner = ProgressScanner::default();
            let last = output.chunks(size).filter_map(|chunk| scanner.scan(chunk)).last();
            assert_eq!(last, Some(Progress { percent: 42, text: "two words".into() }), "chunks of {size}");
        }
    }
}
