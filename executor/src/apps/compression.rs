//! Reading a file that is compressed with gzip, bzip2, xz or zstd.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};

/// Twice what `xz -9` needs.
const MAX_XZ_MEMORY_KIB: u32 = 130 << 10;

type Source = BufReader<File>;

/// The content, and the suffix that names its compression. A file that is not compressed is read as it is.
pub fn decompress(mut file: Source) -> io::Result<(Box<dyn Read>, &'static str)> {
    Ok(match file.fill_buf()? {
        [0x1f, 0x8b, ..] => (Streams::<flate2::bufread::GzDecoder<Source>>::boxed(file)?, ".gz"),
        [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', ..] => {
            (Streams::<bzip2::bufread::BzDecoder<Source>>::boxed(file)?, ".bz2")
        }
        // `pzstd` begins with a frame that is to be skipped.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50, 0x2a, 0x4d, 0x18, ..] => {
            (Streams::<zstd::Decoder<Source>>::boxed(file)?, ".zst")
        }
        // Its format allows for padding.
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
            (Box::new(lzma_rust2::XzReader::new_mem_limit(file, true, MAX_XZ_MEMORY_KIB)), ".xz")
        }
        _ => (Box::new(file), ""),
    })
}

/// A decoder of one stream, which reads nothing past its end.
trait Decoder: Read + Sized + 'static {
    fn open(file: Source) -> io::Result<Self>;
    fn close(self) -> Source;
}

/// Streams one after the other, as parallel compressors write them, and then the zeros with which `tar` fills its last
/// block when it writes to a pipe.
struct Streams<D>(Option<D>);

impl<D: Decoder> Streams<D> {
    fn boxed(file: Source) -> io::Result<Box<dyn Read>> {
        Ok(Box::new(Self(Some(D::open(file)?))))
    }
}

impl<D: Decoder> Read for Streams<D> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(mut decoder) = self.0.take() {
            let count = decoder.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                self.0 = Some(decoder);
                return Ok(count);
            }
            let mut file = decoder.close();
            if skip_zeros(&mut file)? {
                self.0 = Some(D::open(file)?);
            }
        }
        Ok(0)
    }
}

/// Gives whether anything follows them.
fn skip_zeros(file: &mut Source) -> io::Result<bool> {
    loop {
        let buffered = file.fill_buf()?;
        match buffered.iter().take_while(|byte| **byte == 0).count() {
            0 => return Ok(!buffered.is_empty()),
            zeros => file.consume(zeros),
        }
    }
}

impl Decoder for flate2::bufread::GzDecoder<Source> {
    fn open(file: Source) -> io::Result<Self> {
        Ok(Self::new(file))
    }

    fn close(self) -> Source {
        self.into_inner()
    }
}

impl Decoder for bzip2::bufread::BzDecoder<Source> {
    fn open(file: Source) -> io::Result<Self> {
        Ok(Self::new(file))
    }

    fn close(self) -> Source {
        self.into_inner()
    }
}

impl Decoder for zstd::Decoder<'static, Source> {
    fn open(file: Source) -> io::Result<Self> {
        Ok(Self::with_buffer(file)?.single_frame())
    }

    fn close(self) -> Source {
        self.finish()
    }
}
