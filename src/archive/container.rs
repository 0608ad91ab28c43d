//! Telling by a file's first bytes how it is packed, and decompressing it.

use std::io::{self, BufRead, Read};

use flate2::bufread::GzDecoder;

use super::Compression;

/// What a file is packed with, apart from tar.
pub(super) enum Container {
    Known(Compression),
    /// It is not read, and has this name.
    Other(&'static str),
}

impl Container {
    pub(super) fn of(start: &[u8]) -> Self {
        match start {
            // The name of a tar archive's first file may start as any of the others do.
            _ if is_tar(start) => Self::Known(Compression::None),
            // `pzstd` starts with a frame that decoders skip.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                Self::Known(Compression::Zstd)
            }
            [0x1f, 0x8b, ..] => Self::Known(Compression::Gzip),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Self::Other("xz"),
            [0x5d, 0, 0, ..] => Self::Other("lzma"),
            [b'B', b'Z', b'h', b'1'..=b'9', ..] => Self::Other("bzip2"),
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Self::Other("zip"),
            [b'7', b'z', 0xbc, 0xaf, 0x27, 0x1c, ..] => Self::Other("7-Zip"),
            [b'R', b'a', b'r', b'!', 0x1a, 7, ..] => Self::Other("RAR"),
            [4, 0x22, 0x4d, 0x18, ..] => Self::Other("lz4"),
            [b'L', b'Z', b'I', b'P', ..] => Self::Other("lzip"),
            [0x89, b'L', b'Z', b'O', ..] => Self::Other("lzop"),
            [0x1f, 0x9d, ..] => Self::Other("compress"),
            _ => Self::Known(Compression::None),
        }
    }
}

/// Whether this is the start of a tar archive in any format since POSIX's first.
pub(super) fn is_tar(start: &[u8]) -> bool {
    start.get(257..262) == Some(b"ustar")
}

impl Compression {
    pub(super) fn decoder<'a>(self, bytes: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match self {
            Self::None => Box::new(bytes),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(bytes)?),
            Self::Gzip => Box::new(GzipMembers(Some(GzDecoder::new(bytes)))),
        })
    }
}

/// Reads one member of a gzip file after the other. Unlike flate2's decoder of that kind, it stops at the zeros with which
/// BSD's tar fills up what it writes to a pipe.
struct GzipMembers<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Read for GzipMembers<R> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        while let Some(mut member) = self.0.take() {
            let len = member.read(to)?;
            if len > 0 || to.is_empty() {
                self.0 = Some(member);
                return Ok(len);
            }
            let mut rest = member.into_inner();
            let has_more = rest.fill_buf()?.first().is_some_and(|&byte| byte != 0);
            self.0 = has_more.then(|| GzDecoder::new(rest));
        }
        Ok(0)
    }
}
