//! LLVM's `.globals` file: the values of the globals before the kernel.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use crate::error::{Error, Result};
use crate::recording::{Content, Global, Snapshot, file};
use crate::support::bytes::{self, to_usize};

const MAX_NAME_LEN: u64 = 64 * 1024;
const MAX_GLOBALS: usize = 100_000;

#[derive(Clone, Copy, Debug)]
pub(super) enum GlobalsLayout {
    /// LLVM 18 to 22: up to the end of the file, a name, a zero byte, a 32-bit size and the data.
    Terminated,
    /// LLVM 23: a 32-bit count, then for each a 32-bit name length, a 64-bit size, the name with
    /// its zero byte, and the data.
    Counted,
}

/// Whether a file with these could be read again.
pub(super) fn can_hold(globals: &[Global]) -> bool {
    let is_plain =
        |name: &str| (1..MAX_NAME_LEN).contains(&(name.len() as u64)) && !name.contains('\0');
    globals.len() <= MAX_GLOBALS && globals.iter().all(|global| is_plain(global.name()))
}

/// Lists the globals. Their data stays in the file.
pub(super) fn read(path: &Path, layout: GlobalsLayout) -> Result<Vec<Global>> {
    let content = Content::in_file(path, file::size(path)?);
    let mut cursor =
        Cursor { path, reader: BufReader::new(file::open(path)?), position: 0, content };
    let stated = match layout {
        GlobalsLayout::Terminated => None,
        GlobalsLayout::Counted => Some(cursor.integer(4)?),
    };
    let mut globals = Vec::new();
    while cursor.remaining() > 0 {
        if globals.len() == MAX_GLOBALS {
            return Err(
                cursor.damaged(&format!("it has more than the limit of {MAX_GLOBALS} globals"))
            );
        }
        globals.push(cursor.global(layout)?);
    }
    match stated {
        Some(stated) if stated != globals.len() as u64 => Err(Error::damaged(
            path,
            format!("it claims {stated} globals and holds {}", globals.len()),
        )),
        _ => {
            let global = |(name, before)| Global {
                name,
                image: 0,
                addr: None,
                layout: None,
                snapshot: Snapshot { before, after: None },
            };
            Ok(globals.into_iter().map(global).collect())
        }
    }
}

struct Cursor<'a> {
    path: &'a Path,
    reader: BufReader<File>,
    position: u64,
    content: Content,
}

impl Cursor<'_> {
    /// Its name and its content, which take far less room than a [`Global`] while the file may yet be refused.
    fn global(&mut self, layout: GlobalsLayout) -> Result<(String, Content)> {
        let (name, size) = match layout {
            GlobalsLayout::Terminated => (self.name()?, self.integer(4)?),
            GlobalsLayout::Counted => {
                let (name_len, size, name) = (self.integer(4)?, self.integer(8)?, self.name()?);
                if name_len != name.len() as u64 + 1 {
                    return Err(self
                        .damaged(&format!("the name `{name}` is said to take {name_len} bytes")));
                }
                (name, size)
            }
        };
        let before = self.content.slice(self.position, size).map_err(|_| {
            self.damaged(&format!(
                "the global `{name}` claims {size} bytes, and {} are left",
                self.remaining()
            ))
        })?;
        self.reader.seek_relative(size.cast_signed()).map_err(Error::io("read", self.path))?;
        self.position += size;
        Ok((name, before))
    }

    fn integer(&mut self, len: u64) -> Result<u64> {
        if len > self.remaining() {
            return Err(self.damaged("it ends in the middle of a size"));
        }
        let mut bytes = vec![0; to_usize(len)];
        self.reader.read_exact(&mut bytes).map_err(Error::io("read", self.path))?;
        self.position += len;
        Ok(bytes::word(&bytes))
    }

    fn name(&mut self) -> Result<String> {
        let mut name = Vec::new();
        let limit = MAX_NAME_LEN.min(self.remaining());
        self.reader
            .by_ref()
            .take(limit)
            .read_until(0, &mut name)
            .map_err(Error::io("read", self.path))?;
        let len = name.len() as u64;
        let is_terminated = name.pop() == Some(0);
        let name = String::from_utf8(name).ok().filter(|name| is_terminated && !name.is_empty());
        let name = name.ok_or_else(|| self.damaged("there is no name with a closing zero byte"))?;
        self.position += len;
        Ok(name)
    }

    fn remaining(&self) -> u64 {
        self.content.len() - self.position
    }

    fn damaged(&self, reason: &str) -> Error {
        Error::damaged(self.path, format!("at offset {}, {reason}", self.position))
    }
}
