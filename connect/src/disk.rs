//! Writing an app's bytes without filling the disk, which the store and the results need too.

use std::io::{self, Write};
use std::os::fd::AsFd;

/// Or a tenth of the disk, if that is less.
const RESERVE_BYTES: u64 = 256 << 20;
const LOOK_EVERY_BYTES: usize = 1 << 20;

/// Counts what is written, and looks at the disk now and then.
#[derive(Default)]
pub struct Reserve {
    until_next_look: usize,
}

/// A file whose writes keep a [`Reserve`].
pub struct Sparing<'a, F>(pub &'a mut F, pub &'a mut Reserve);

impl Reserve {
    /// Before writing these bytes to the file.
    pub fn keep(&mut self, file: impl AsFd, bytes: usize) -> io::Result<()> {
        // Even an empty file takes a block or an inode.
        if let Some(left) = self.until_next_look.checked_sub(bytes.max(4096)) {
            self.until_next_look = left;
            return Ok(());
        }
        let disk = rustix::fs::fstatvfs(file)?;
        let [whole, free] = [disk.f_blocks, disk.f_bavail].map(|blocks| blocks.saturating_mul(disk.f_frsize));
        let reserve = RESERVE_BYTES.min(whole / 10);
        // Some file systems give no size.
        if whole > 0 && free < reserve + (bytes + LOOK_EVERY_BYTES) as u64 {
            let problem =
                format!("the disk is nearly full, and apps may not take its last {} MiB", reserve >> 20);
            return Err(io::Error::new(io::ErrorKind::StorageFull, problem));
        }
        self.until_next_look = LOOK_EVERY_BYTES;
        Ok(())
    }
}

impl<F: Write + AsFd> Write for Sparing<'_, F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.keep(&*self.0, bytes.len())?;
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
