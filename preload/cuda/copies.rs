//! Counting and timing the copies between the host and a GPU, by allocation, in a profile.

use super::hook::Call;
use super::observer::Observer;
use super::own_thread;
use super::queries::{self, Stream};
use super::transfer::{Source, Transfer};
use crate::openmp;
use crate::shared::board::Times;
use crate::shared::cuda::{Handle, Status};
use crate::shared::protocol::{Copied, CudaMemory, HostAccess, Span, Variable};

impl Call<'_> {
    /// Passes on a call that makes `transfers` on `stream`, or on the default one. They are only looked at if the driver accepts them.
    pub(super) fn forward_transfers<T: IntoIterator<Item = Transfer>>(
        self,
        stream: Option<Handle>,
        transfers: impl Fn() -> T,
    ) -> Status {
        let observer = self.observer;
        let stream = Stream(self.stream(stream.unwrap_or(0)));
        if observer.is_capturing(stream) {
            return self.forward();
        }
        if !observer.link.welcome.is_profile {
            observer.note_work(stream);
            return self.forward();
        }
        let count = || {
            // OpenMP's side counts the runtime's copies, and knows their names.
            if openmp::is_calling() {
                return openmp::take_untimed_copy();
            }
            let all: Vec<_> = transfers().into_iter().map(|it| observer.count_copy(it)).collect();
            // Nothing tells the times of a batch's copies apart.
            if let [times] = all[..] { times } else { None }
        };
        // SAFETY: this is the stream of the program's call.
        unsafe { self.forward_timed(stream, count) }
    }

    /// Serves a call that copies from a GPU to the host. It changes no snapshot, and so does not wait for one.
    pub(super) fn read(self, stream: Option<Handle>, to: usize, from: usize, len: usize) -> Status {
        let status =
            self.forward_transfers(stream, || [Transfer::copy(to, Source::device(from), len)]);
        if status.is_success() {
            let span = Span { addr: from, len };
            self.observer.state().memory.journal.add(HostAccess::Read { span });
        }
        if stream.is_none() {
            own_thread::note_wait_for(Stream(self.stream(0)));
        }
        status
    }
}

impl Observer {
    /// Counts a transfer if it is between the host and a GPU, and returns where its time belongs.
    fn count_copy(&self, transfer: Transfer) -> Option<&'static Times> {
        let Transfer::Rows { extent, to, from } = transfer else { return None };
        let source = match from {
            Source::Host => None,
            Source::Device(from) | Source::Unified(from) => self.on_device(from.addr),
            Source::Fill | Source::Opaque => return None,
        };
        let copied = match (source, self.on_device(to.addr)) {
            (None, Some(variable)) => Copied { variable, is_to_device: true },
            (Some(variable), None) => Copied { variable, is_to_device: false },
            _ => return None,
        };
        let counters = self.link.counters_for(copied)?;
        counters.count(extent.bytes());
        Some(&counters.times)
    }

    /// What the memory at `addr` is called, unless it is the host's.
    fn on_device(&self, addr: usize) -> Option<Variable> {
        let state = self.state();
        match (state.memory.block_at(addr), state.memory.variable_at(addr)) {
            (Some(block), _) if block.kind == CudaMemory::Pinned => None,
            (Some(block), _) => Some(Variable::Block { kind: block.kind, number: block.number }),
            (None, Some((_, name))) => Some(Variable::Global { name: name.to_owned() }),
            (None, None) => {
                drop(state);
                queries::device_at(addr).map(|_| Variable::Unnamed)
            }
        }
    }
}
