//! Storing the results that the program's processes log.

mod log;
mod variables;

use std::collections::{HashMap, HashSet};

use rustix::process::Pid;

use self::log::Log;
use self::variables::Variables;
use super::conversation::Conversation;
use super::images::LoadedImage;
use super::openmp::Catalogue;
use crate::error::{Error, Result};
use crate::recording::native::{ResultWriter, StoredResults, Writer};
use crate::recording::results::{MAX_RESULTS, Row, StoredPointer};
use crate::shared::protocol::Span;
use crate::shared::result_log::{CopyBack, Entry, Kept, Pointer};
use crate::shared::wire::Wire;
use crate::support::bytes;

/// How many bytes of content are kept unless all are asked for.
pub(super) const DEFAULT_BUDGET: u64 = 64 << 20;

#[derive(Default)]
pub(super) struct Collector {
    logs: HashMap<Pid, Log>,
    stored: ResultWriter,
    variables: Variables,
    threads: u32,
    /// Whether a copy is missing, so that the rest would mislead.
    has_gap: bool,
}

/// What storing needs of the recorder.
pub(super) struct Context<'a> {
    pub(super) writer: &'a mut Writer,
    pub(super) catalogues: &'a HashMap<(Pid, u32), Catalogue>,
    /// The hashes of the copies whose bytes another recording has.
    pub(super) known: Option<&'a HashSet<[u64; 2]>>,
}

impl Collector {
    /// Returns the path of a new log for `process`.
    pub(super) fn open_log(&mut self, process: Pid, context: &mut Context<'_>) -> Result<String> {
        let has_ended = |other: &Pid| rustix::process::test_kill_process(*other).is_err();
        let ended: Vec<_> = self.logs.keys().copied().filter(has_ended).collect();
        ended.into_iter().try_for_each(|it| self.close_log(it, context))?;
        self.close_log(process, context)?;
        let log = Log::new(self.logs.values().map(|it| it.age + 1).max().unwrap_or(0));
        let log = log.inspect_err(|_| self.has_gap = true)?;
        Ok(self.logs.entry(process).insert_entry(log).get().path())
    }

    /// For a process that has ended, or started another program.
    pub(super) fn close_log(&mut self, process: Pid, context: &mut Context<'_>) -> Result<()> {
        let taken = self.take_log(process, context, None);
        self.logs.remove(&process);
        taken.map(drop)
    }

    /// Stores the entries of the log of `process`, which waits in the `conversation` or has ended. Returns whether they are kept.
    pub(super) fn take_log(
        &mut self,
        process: Pid,
        context: &mut Context<'_>,
        conversation: Option<&mut Conversation<'_>>,
    ) -> Result<bool> {
        let Some(mut log) = self.logs.remove(&process) else { return Ok(false) };
        let stored = self.store_entries(process, &mut log, context, conversation);
        self.logs.insert(process, log);
        self.has_gap |= stored.is_err();
        stored.map(|()| !self.has_gap)
    }

    /// Returns `None` if any copy is missing.
    pub(super) fn finish(
        mut self,
        context: &mut Context<'_>,
        images: &[LoadedImage],
    ) -> Result<Option<StoredResults>> {
        let mut processes: Vec<_> = self.logs.keys().copied().collect();
        processes.sort_by_key(|it| self.logs[it].age);
        processes.into_iter().try_for_each(|it| self.close_log(it, context))?;
        if self.has_gap {
            return Ok(None);
        }
        self.stored.finish(context.writer, self.variables.complete(images)).map(Some)
    }

    fn store_entries(
        &mut self,
        process: Pid,
        log: &mut Log,
        context: &mut Context<'_>,
        mut conversation: Option<&mut Conversation<'_>>,
    ) -> Result<()> {
        let entries = log.take()?;
        let mut rest = &entries[..];
        while !rest.is_empty() && !self.has_gap {
            let copy = match Entry::take(&mut rest).map_err(|_| spoilt())? {
                Entry::Name { name } => {
                    log.sites.push(self.variables.site_of(name));
                    continue;
                }
                Entry::Copy { copy } => copy,
            };
            let mut row =
                self.row_of(&copy, log, context.catalogues.get(&(process, copy.device)))?;
            let is_known = context.known.is_some_and(|it| it.contains(&row.whole));
            match (copy.content, conversation.as_deref_mut()) {
                (Kept::Inline { notes_len }, _) => {
                    let bytes = rest.split_off(..copy.on_host.len).ok_or_else(spoilt)?;
                    let notes = rest.split_off(..notes_len).ok_or_else(spoilt)?;
                    if !is_known {
                        row.bytes_at = self.store_bytes(context.writer, bytes)?;
                    }
                    self.store_notes(context.writer, &mut row, notes, log)?;
                }
                (Kept::Elsewhere { bytes, notes }, Some(conversation)) => {
                    if !is_known {
                        row.bytes_at = self.store_remote(context.writer, bytes, conversation)?;
                    }
                    let mut received = bytes::zeroed_vec(notes.len)?;
                    conversation.request([notes.range()?]);
                    conversation.read(&mut received)?;
                    self.store_notes(context.writer, &mut row, &received, log)?;
                }
                (Kept::Nothing | Kept::Elsewhere { .. }, _) => {}
            }
            self.has_gap |= self.stored.count() == MAX_RESULTS;
            self.stored.add_row(context.writer, &row)?;
        }
        Ok(())
    }

    /// It has no content yet.
    fn row_of(&mut self, copy: &CopyBack, log: &mut Log, types: Option<&Catalogue>) -> Result<Row> {
        let start = copy.on_host.addr.wrapping_sub(copy.base).cast_signed() as i64;
        let site = log.site(copy.name).ok_or_else(spoilt)?;
        let layout = types.and_then(|it| it.layout_at(copy.allocation, copy.from));
        let thread = *log.threads.entry(copy.thread).or_insert_with(|| {
            self.threads += 1;
            self.threads - 1
        });
        let row = Row {
            whole: bytemuck::cast(copy.digest.whole),
            written: copy.digest.written,
            launches_before: copy.launches_before,
            from: copy.from as u64,
            base: copy.base as u64,
            start,
            len: copy.on_host.len as u64,
            bytes_at: Row::NOT_KEPT,
            mask_at: Row::NOT_KEPT,
            pointers: 0,
            variable: self.variables.number_of(site, layout, start, copy.digest.is_new()),
            thread,
        };
        row.has_valid_section().then_some(row).ok_or_else(spoilt)
    }

    fn store_bytes(&mut self, writer: &mut Writer, bytes: &[u8]) -> Result<u64> {
        let at = self.stored.begin_content(writer, bytes.len())?;
        self.stored.add_content(writer, bytes).map(|()| at)
    }

    fn store_remote(
        &mut self,
        writer: &mut Writer,
        span: Span,
        conversation: &mut Conversation<'_>,
    ) -> Result<u64> {
        let at = self.stored.begin_content(writer, span.len)?;
        conversation.request([span.range()?]);
        bytes::for_each_window(span.len as u64, |_, window| {
            conversation.read(window)?;
            self.stored.add_content(writer, window)
        })?;
        Ok(at)
    }

    /// `notes` are a mask and pointers.
    fn store_notes(
        &mut self,
        writer: &mut Writer,
        row: &mut Row,
        mut notes: &[u8],
        log: &Log,
    ) -> Result<()> {
        let mask = notes.split_off(..bytes::to_usize(row.mask_len())).ok_or_else(spoilt)?;
        row.mask_at = self.store_bytes(writer, mask)?;
        while !notes.is_empty() {
            let pointer = Pointer::take(&mut notes).map_err(|_| spoilt())?;
            let site = log.site(pointer.name).ok_or_else(spoilt)?;
            let stored = StoredPointer {
                offset: pointer.offset as u64,
                target_offset: pointer.target_offset as u64,
                variable: self.variables.number_of(site, None, 0, false),
                ordinal: pointer.ordinal,
            };
            self.stored.add_content(writer, bytemuck::bytes_of(&stored.to_words()))?;
            row.pointers += 1;
        }
        Ok(())
    }
}

fn spoilt() -> Error {
    Error::not_captured(
        "the program has overwritten the log of its results, so the recording has none; look for a stray write in its host code",
    )
}
