//! One attempt's output in a file of bounded size: its start, then a ring that holds its end.
//!
//! The first eight bytes hold the output's whole length once the ring has wrapped, and 0 until then.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

const HEADER: u64 = 8;
const HEAD: u64 = 8 << 20;
/// A little under half of the 16 MiB limit, leaving space for the note about what was dropped.
const RING: u64 = HEAD - 4096;

pub(super) struct LogFile {
    file: File,
    length: u64,
}

impl LogFile {
    pub fn create(path: &Path) -> io::Result<Self> {
        Ok(Self {
            file: File::options().read(true).write(true).create(true).truncate(true).open(path)?,
            length: 0,
        })
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let mut header = [0; HEADER as usize];
        file.read_exact_at(&mut header, 0)?;
        let length = u64::from_le_bytes(header).max(file.metadata()?.len() - HEADER);
        Ok(Self { file, length })
    }

    /// All the output so far, kept or not.
    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn size_on_disk(&self) -> u64 {
        self.length.min(HEAD + RING)
    }

    pub fn append(&mut self, mut data: &[u8]) -> io::Result<()> {
        while !data.is_empty() {
            let (position, space) = locate(self.length);
            let (now, later) = data.split_at(data.len().min(space as usize));
            self.file.write_all_at(now, position)?;
            self.length += now.len() as u64;
            data = later;
        }
        if self.length > HEAD + RING {
            self.file.write_all_at(&self.length.to_le_bytes(), 0)?;
        }
        Ok(())
    }

    /// Up to `limit` unbroken bytes from `offset`, or from the first kept byte after it, with that offset.
    pub fn read(&self, offset: u64, limit: u64) -> io::Result<(u64, Vec<u8>)> {
        let ring_start = self.length.saturating_sub(RING).max(HEAD);
        let start = if offset < HEAD { offset } else { offset.max(ring_start) }.min(self.length);
        let unbroken_end = if start < HEAD && ring_start > HEAD { HEAD } else { self.length };
        let mut data = vec![0; limit.min(unbroken_end - start) as usize];
        let mut filled = 0;
        while filled < data.len() {
            let (position, space) = locate(start + filled as u64);
            let end = data.len().min(filled + space as usize);
            self.file.read_exact_at(&mut data[filled..end], position)?;
            filled = end;
        }
        Ok((start, data))
    }
}

/// Where a byte of output is in the file, and how many follow it there without a break.
fn locate(offset: u64) -> (u64, u64) {
    let place = if offset < HEAD { offset } else { HEAD + (offset - HEAD) % RING };
    (HEADER + place, HEAD + RING - place)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_the_start_and_the_end_also_when_reopened() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        let pattern: Vec<u8> = (0..=250).collect();
        let output = pattern.repeat(120_000);
        let mut log = LogFile::create(&path).unwrap();
        for chunk in output.chunks(70_001) {
            log.append(chunk).unwrap();
        }
        assert!(path.metadata().unwrap().len() <= 16 << 20);
        let end_start = output.len() as u64 - RING;
        for log in [log, LogFile::open(&path).unwrap()] {
            assert!(log.read(0, u64::MAX).unwrap() == (0, output[..HEAD as usize].to_vec()));
            assert!(log.read(HEAD, u64::MAX).unwrap() == (end_start, output[end_start as usize..].to_vec()));
        }
    }
}
