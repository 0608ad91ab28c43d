//! All that is kept about the program's use of OpenMP, and how it starts and survives `fork`.

use std::cell::Cell;
use std::collections::HashMap;
use std::env;
use std::ffi::{c_char, c_int};
use std::mem::ManuallyDrop;
use std::sync::{Mutex, MutexGuard, OnceLock};

use crate::common::choosing::Answers;
use crate::common::fork_local::ForkLocal;
use crate::common::gate::Gate;
use crate::common::link::{Link, pthread_atfork};
use crate::common::recorder::{Readable, Recorder};
use crate::lock::lock;
use crate::openmp::connection;
use crate::openmp::images::Images;
use crate::openmp::memory::Memory;
use crate::openmp::result_log::LazyLog;
use crate::openmp::runtime::Runtime;
use crate::shared::loaded;
use crate::shared::protocol::Message;

unsafe extern "C" {
    fn unsetenv(name: *const c_char) -> c_int;
}

static GUEST: OnceLock<Option<Guest>> = OnceLock::new();

thread_local!(static IS_INSIDE_GATE: Cell<bool> = const { Cell::new(false) });

/// Whether this thread is in a call of the runtime that has come through us.
pub(crate) fn is_calling() -> bool {
    IS_INSIDE_GATE.get()
}

/// Whether the program has registered an image with the runtime.
pub(crate) fn is_in_use() -> bool {
    Guest::get().is_some()
}

/// Whether a kernel that reaches the driver is one that OpenMP's side accounts for, or the runtime's own.
pub(crate) fn has_kernel(symbol: &str) -> bool {
    is_in_use()
        && ["__omp_offloading_", "nvptx$device$"].iter().any(|prefix| symbol.starts_with(prefix))
}

/// The program has used the CUDA driver in a way that may write to any device address that it has, unless this is the runtime's own call.
pub(crate) fn note_foreign_write() {
    if let Some(guest) = Guest::get()
        && !is_calling()
    {
        let memory = &mut guest.state().memory;
        memory.writes.note_side_channel();
        memory.writes.doubt_explicit();
        memory.journal.note_side_channel();
    }
}

pub(crate) struct Guest {
    pub(crate) runtime: Runtime,
    pub(crate) link: &'static Link,
    pub(crate) recorder: &'static Recorder,
    pub(crate) fixed_addresses: Option<bool>,
    gate: ForkLocal<Gate>,
    state: Mutex<State>,
    /// Its lock is taken before that of the state.
    pub(super) results: LazyLog,
}

/// It is never locked during a call of the runtime or a conversation.
#[derive(Default)]
pub(crate) struct State {
    pub(crate) images: Images,
    pub(crate) memory: Memory,
    /// By kernel, source location and device.
    pub(crate) answers: HashMap<(usize, usize, i64), Answers>,
    pub(crate) is_logging: bool,
}

impl Guest {
    /// Returns `None` before the start, and if there is no recorder.
    pub(crate) fn get() -> Option<&'static Self> {
        GUEST.get()?.as_ref()
    }

    /// Has to come before the runtime starts.
    pub(crate) fn start() -> Option<&'static Self> {
        GUEST.get_or_init(Self::new).as_ref()
    }

    pub(crate) fn has_tried_to_start() -> bool {
        GUEST.get().is_some()
    }

    fn new() -> Option<Self> {
        let runtime = Runtime::find()?;
        let link @ Link { recorder, welcome, .. } = Link::get()?;
        if !welcome.is_profile && env::var_os("LIBOMPTARGET_RECORD").is_some() {
            // SAFETY: this moves pointers to the other variables, and frees none of them. It keeps
            // LLVM's own recorder off if a wrapper script has turned it on.
            unsafe { unsetenv(c"LIBOMPTARGET_RECORD".as_ptr()) };
        }
        pthread_atfork(Some(before_fork), Some(after_fork), Some(in_child));
        let gate = ForkLocal::new(Gate::new(link.patience(), &IS_INSIDE_GATE));
        let is_logging =
            env::var("LIBOMPTARGET_INFO").is_ok_and(|level| !["", "0"].contains(&level.trim()));
        let state = State { is_logging, ..State::default() };
        Some(Self {
            runtime,
            link,
            recorder,
            fixed_addresses: welcome.fixed_addresses,
            gate,
            state: state.into(),
            results: LazyLog::new(link),
        })
    }

    pub(crate) fn gate(&self) -> &Gate {
        self.gate.get()
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// A library is unloaded, or the program ends.
    pub(crate) fn forget_library(&self, descriptor: usize) {
        {
            let mut state = self.state();
            state.images.unregister(descriptor);
            state.answers.clear();
        }
        self.results.forget_addresses();
        self.send_trace();
        if !connection::is_connected() {
            // No callback has removed their files.
            loaded::take_new_images();
        }
    }

    pub(crate) fn send_trace(&self) {
        let message = || Message::Traced { trace: self.state().memory.take_trace() };
        if self.recorder.try_converse(Readable::NONE, message) == Some(false) {
            self.state().memory.steps.stop();
        }
    }
}

thread_local! {
    /// Held over a `fork`, so that the child finds the state whole and unlocked.
    static HELD: Cell<Option<ManuallyDrop<MutexGuard<'static, State>>>> = const { Cell::new(None) };
}

extern "C" fn before_fork() {
    HELD.set(Guest::get().map(|guest| ManuallyDrop::new(guest.state())));
}

extern "C" fn after_fork() {
    drop(HELD.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    after_fork();
    if let Some(guest) = Guest::get() {
        guest.gate.replace(guest.gate().fresh());
        guest.results.leave_to_parent();
        // The parent reports these steps.
        guest.state().memory.take_trace();
    }
}
