//! Letting the recorder read an OpenMP device before and after a chosen launch.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ffi::c_int;
use std::time::Duration;

use crate::common::bracket::{Bracketed, Ending, between_snapshots};
use crate::common::bulk_reader::BulkReader;
use crate::common::gate::Claim;
use crate::common::recorder::Readable;
use crate::common::{host_memory, origins};
use crate::openmp::guest::Guest;
use crate::openmp::mapping::Purpose;
use crate::shared::cuda::Driver;
use crate::shared::protocol::{Launch, Message, Obstacle, Span};
use crate::shared::wire::Wire;

struct ReadyLaunch<'a> {
    guest: &'a Guest,
    device: c_int,
    is_host: bool,
    reader: Option<BulkReader>,
    /// Whether each allocation is foreign, by its address. It is known from the first snapshot on.
    is_foreign: OnceCell<HashMap<usize, bool>>,
    /// How many allocations had been freed before that snapshot.
    frees: u64,
    run: &'a dyn Fn() -> (c_int, Duration),
}

/// Calls `run` [between snapshots](between_snapshots). It makes the launch, waits for the kernel, and gives the status and the kernel's time.
pub(super) fn take(
    guest: &Guest,
    claim: &Claim<'_>,
    mut launch: Launch,
    run: &dyn Fn() -> (c_int, Duration),
) -> (c_int, Option<Obstacle>) {
    let device = launch.device.cast_signed();
    let frees = guest.state().memory.frees();
    let reader = guest.context_of(device).map(|context| {
        let len = guest.state().memory.of_device(device).iter().map(|it| it.span.len).sum();
        BulkReader::prepare(guest.recorder, context, len)
    });
    let is_host = launch.thread.is_some();
    let ready =
        ReadyLaunch { guest, device, is_host, reader, is_foreign: OnceCell::new(), frees, run };
    guest.results.send();
    between_snapshots(claim, &ready, || {
        let has_unseen_writer = origins::has_unseen_writer();
        let mut state = guest.state();
        if has_unseen_writer && state.memory.has_explicit_allocation {
            state.memory.writes.doubt_explicit();
            state.memory.journal.note_side_channel();
        }
        if is_host {
            state.memory.note_direct_access(device);
        }
        launch.accesses = state.memory.journal.take();
        launch.allocations = state.memory.of_device(device);
        ready.is_foreign.get_or_init(|| {
            launch.allocations.iter().map(|it| (it.span.addr, it.is_foreign)).collect()
        });
        Message::Before { launch: launch.into(), trace: state.memory.take_trace() }
    })
}

impl Bracketed for ReadyLaunch<'_> {
    type Status = c_int;

    fn show_device<T: Wire>(&self, message: &Message) -> Option<T> {
        let Self { guest, device, .. } = *self;
        // SAFETY: the recorder asks for live allocations and images, and `to` is in the ring.
        let copy = |from, to| unsafe {
            match self.reader.as_ref().and_then(|reader| reader.copy(from, to)) {
                Some(has_worked) => has_worked,
                None if self.is_host => host_memory::read(from, to),
                None => Purpose::Ours.during(|| guest.runtime.read(device, from, to)),
            }
        };
        let source = Readable { copy: &copy, ..Readable::NONE };
        let Some((reader, context)) = self.reader.as_ref().zip(guest.context_of(device)) else {
            return guest.recorder.converse(source, message);
        };
        // The program may have freed foreign memory. What is no allocation is a global.
        let is_foreign = |span: Span| self.is_foreign.get()?.get(&span.addr).copied();
        let hash = |spans: &[Span]| {
            reader.hash(spans, |it| is_foreign(it) == Some(false), |it| is_foreign(it).is_none())
        };
        let converse = || Ok(guest.recorder.converse(Readable { hash: &hash, ..source }, message));
        // SAFETY: the plugin keeps its contexts for as long as it can launch.
        unsafe { Driver::found().in_context(context, converse) }.ok()?
    }

    fn run(&self) -> c_int {
        (self.run)().0
    }

    fn run_to_end(&self) -> (c_int, Ending) {
        let (status, time) = (self.run)();
        let is_whole = self.guest.state().memory.frees() == self.frees;
        (status, if is_whole { Ending::Finished(time) } else { Ending::Lost(Obstacle::Contended) })
    }
}
