//! Seeing what each copy from a device changes in the host's memory, which is what the program gets back.
//!
//! The host's old bytes are compared with the new ones. So garbage and pointers that only make the round trip do not count.

use std::ffi::c_int;
use std::sync::atomic::Ordering;
use std::time::Instant;
use std::{mem, ptr, slice};

use crate::common::{comparing, threads};
use crate::openmp::call::{self, Arriving, Call, Download, Old, with_call, with_clauses};
use crate::openmp::clauses::{Clause, Clauses};
use crate::openmp::guest::Guest;
use crate::openmp::mapping::Purpose;
use crate::openmp::own_copy;
use crate::openmp::pointers::Copied;
use crate::openmp::result_log::{Named, ResultLog};
use crate::shared::digest::Digest;
use crate::shared::openmp_abi::Maps;
use crate::shared::protocol::Span;
use crate::shared::result_log::{CopyBack, Kept};

/// A call holds this many old bytes of copies whose content is not kept. Beyond that, all of a copy counts if any of it is new.
const MAX_HELD: usize = 256 << 20;

impl Guest {
    /// Calls `work`, whose copies are named after the first `count` entries of `maps`.
    ///
    /// # Safety
    /// The arrays have that many entries until `work` returns.
    pub(super) unsafe fn in_construct<T>(
        &self,
        maps: Maps,
        count: u32,
        work: impl FnOnce() -> T,
    ) -> T {
        // SAFETY: the clauses are gone when this returns.
        self.in_call(Some(unsafe { Clauses::new(maps, count) }), work)
    }

    /// Calls `work`, which waits for the copies that it makes.
    pub(super) fn in_call<T>(&self, clauses: Option<Clauses>, work: impl FnOnce() -> T) -> T {
        let (result, mut call) = call::during(clauses, work);
        self.time_queued_copies(&call);
        self.examine_arrived(&mut call);
        result
    }

    /// The runtime is about to copy the memory at `from` on `device` to `on_host`.
    ///
    /// # Safety
    /// That copy is valid, and `on_host` stays readable until the program's call returns.
    pub(super) unsafe fn begin_download(&self, device: c_int, from: usize, on_host: Span) {
        let clause = with_clauses(|clauses| clauses.find(on_host.addr));
        let (download, is_plain) = self.describe_download(clause, device, from, on_host);
        if self.is_host(device) && (is_plain || clause.is_none()) {
            // SAFETY: the caller vouches for both ends, and the device's is this process's own memory.
            return unsafe { self.examine_on_host(&download) };
        }
        // SAFETY: the caller vouches for it, and the runtime has not begun to write there.
        let old = unsafe { bytes_of(on_host) };
        // A GPU's copy is only queued now, and the runtime puts the host's own pointers back after any.
        if let Some(held) = with_call(|call| call.held + old.len()) {
            let is_affordable = held <= MAX_HELD || self.has_room_for(&download);
            let mut bytes = is_affordable.then(|| comparing::copy_of(old)).flatten();
            if let Some(bytes) = &mut bytes {
                with_call(|call| call.undo_copies(on_host, bytes));
            }
            let len = bytes.as_ref().map_or(0, Vec::len);
            let old =
                bytes.map_or_else(|| Old::Hash(comparing::digest(old, old).whole), Old::Bytes);
            with_call(|call| {
                call.held += len;
                call.arriving.push(Arriving { download, old });
            });
            return;
        }
        // Nothing tells when an asynchronous copy has ended, but its source is ready.
        let Some(mut bytes) = comparing::copy_of(old) else { return self.miss_result() };
        let to = bytes.as_mut_ptr().expose_provenance();
        let source = Span { addr: from, ..on_host };
        // SAFETY: the vector is as long as the source.
        if Purpose::Ours.during(|| unsafe { self.runtime.read(device, source, to) }) {
            self.examine(&download, old, &bytes, &mut Call::default());
        } else {
            self.miss_result();
        }
    }

    /// For a `call` that has returned.
    fn examine_arrived(&self, call: &mut Call) {
        for Arriving { download, old } in mem::take(&mut call.arriving) {
            // SAFETY: the runtime has just filled this, and the program has not gone on yet.
            let new = unsafe { bytes_of(download.on_host) };
            match old {
                Old::Bytes(old) => {
                    self.examine(&download, &old, new, call);
                    comparing::give_back(old);
                }
                Old::Hash(old) => {
                    let digest = comparing::digest(new, new).replacing(old);
                    self.log(&download, digest, None, call);
                }
            }
        }
    }

    /// Whether its content may be kept, as of now.
    fn has_room_for(&self, &Download { named, on_host, .. }: &Download) -> bool {
        let has_room =
            |log: &mut ResultLog| log.number_of(named).map(|it| log.has_room(it, on_host.len));
        self.results.with(has_room) == Some(true)
    }

    pub(super) fn miss_result(&self) {
        self.recorder.board().missed.results.fetch_add(1, Ordering::Relaxed);
    }

    /// # Safety
    /// The source is readable, the destination is writable, and nothing else uses either before the runtime's copy.
    unsafe fn examine_on_host(&self, download: &Download) {
        let &Download { from, on_host, .. } = download;
        let may_take_over = own_copy::is_possible(from, on_host);
        let start = may_take_over.then(Instant::now);
        // SAFETY: the caller vouches for it.
        let new = unsafe { bytes_of(Span { addr: from, ..on_host }) };
        let (digest, content) = if may_take_over && !self.has_room_for(download) {
            let addr = ptr::with_exposed_provenance_mut(on_host.addr);
            // SAFETY: the caller vouches for it, and it does not overlap the source.
            let old = unsafe { slice::from_raw_parts_mut(addr, on_host.len) };
            (comparing::digest_copying(old, new), None)
        } else {
            // SAFETY: the caller vouches for it.
            let old = unsafe { bytes_of(on_host) };
            (comparing::digest(old, new), Some([old, new]))
        };
        if let Some(start) = start.filter(|_| content.is_none() || !digest.is_new()) {
            own_copy::leave_out(from, on_host, start.elapsed());
        }
        if with_call(|call| self.log(download, digest, content, call)).is_none() {
            self.log(download, digest, content, &mut Call::default());
        }
    }

    /// `clause` is `None` outside a construct. Also returns whether the memory is known to have no attached pointer.
    #[expect(clippy::option_option, reason = "a construct need not have a clause for it")]
    fn describe_download(
        &self,
        clause: Option<Option<Clause>>,
        device: c_int,
        from: usize,
        on_host: Span,
    ) -> (Download, bool) {
        let state = self.state();
        let holder = state.memory.holder_of((device, from));
        let offset = holder.as_ref().map_or(0, |it| from - it.span.addr);
        let base = match (clause.flatten(), &holder) {
            (Some(Clause { base, is_indirect: true, .. }), Some(holder)) => {
                let distance = from.wrapping_sub(on_host.addr);
                holder.confirm_base(base.wrapping_add(distance)).wrapping_sub(distance)
            }
            (Some(clause), _) => clause.base,
            (None, _) => on_host.addr.wrapping_sub(offset),
        };
        let named = match clause {
            Some(Some(clause)) => Named::Clause([clause.name, clause.component]),
            Some(None) => Named::Clause([c"", c""]),
            None => Named::Explicit,
        };
        let allocation = holder.as_ref().map(|it| (it.number(), offset));
        let is_plain = holder.is_some_and(|it| !it.may_have_attached_pointers());
        (Download { named, device, from, allocation, base, on_host }, is_plain)
    }

    /// Logs a copy that replaces `old` by `new`.
    fn examine(&self, download: &Download, old: &[u8], new: &[u8], call: &mut Call) {
        self.log(download, comparing::digest(old, new), Some([old, new]), call);
    }

    /// `content` is the old and the new bytes, unless the former are gone.
    fn log(
        &self,
        download: &Download,
        digest: Digest,
        content: Option<[&[u8]; 2]>,
        call: &mut Call,
    ) {
        let &Download { named, device, from, allocation, base, on_host } = download;
        let counted = self.recorder.board().launches_made.load(Ordering::Relaxed);
        let launches_before = counted + u64::from(call.is_launching);
        let logged = self.results.with(|log| {
            let name = log.number_of(named)?;
            let copy = CopyBack {
                name,
                thread: threads::this_thread(),
                device: device.cast_unsigned(),
                from,
                allocation,
                base,
                on_host,
                launches_before,
                digest,
                content: Kept::Nothing,
            };
            let content = content.filter(|_| log.may_keep(&copy));
            let masked =
                content.and_then(|[old, new]| Some((new, comparing::changed_bytes(old, new)?)));
            let Some((new, mut notes)) = masked else { return log.add(copy, None) };
            let copied = Copied { addr: on_host.addr, bytes: new, mask: &notes };
            let found = self.find_pointers(device, copied, call, log)?;
            notes.extend(found);
            log.add(copy, Some([new, &notes]))
        });
        if logged.is_none() {
            self.miss_result();
        }
    }
}

/// # Safety
/// The memory is readable, and nothing writes to it while the result is used.
unsafe fn bytes_of<'a>(span: Span) -> &'a [u8] {
    // SAFETY: the caller vouches for it.
    unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(span.addr), span.len) }
}
