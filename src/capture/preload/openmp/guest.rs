//! All that this library keeps, and how it starts and survives `fork`.

use std::cell::Cell;
use std::collections::HashMap;
use std::env;
use std::ffi::{c_char, c_int};
use std::mem::ManuallyDrop;
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use crate::common::fork_local::ForkLocal;
use crate::common::gate::Gate;
use crate::common::recorder::{Readable, Recorder};
use crate::openmp::images::Images;
use crate::openmp::memory::Memory;
use crate::openmp::runtime::Runtime;
use crate::openmp::tool;
use crate::protocol::{Choice, Message, Shape};
use crate::{loaded, lock};

unsafe extern "C" {
    safe fn pthread_atfork(
        before: extern "C" fn(),
        in_parent: extern "C" fn(),
        in_child: extern "C" fn(),
    ) -> c_int;
    fn unsetenv(name: *const c_char) -> c_int;
}

static GUEST: OnceLock<Option<Guest>> = OnceLock::new();

pub(crate) struct Guest {
    pub(crate) runtime: Runtime,
    pub(crate) recorder: Recorder,
    pub(crate) fixed_addresses: Option<bool>,
    gate: ForkLocal<Gate>,
    state: Mutex<State>,
}

/// It is never locked during a call of the runtime or a conversation.
#[derive(Default)]
pub(crate) struct State {
    pub(crate) images: Images,
    pub(crate) memory: Memory,
    /// The recorder's last word on each kernel, source location, device and shape.
    pub(crate) choices: HashMap<(usize, usize, i64, Shape), Choice>,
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
        let (recorder, welcome) = Recorder::greet()?;
        runtime.install_alias(&welcome.libomp_alias);
        if env::var_os("LIBOMPTARGET_RECORD").is_some() {
            // SAFETY: this moves pointers to the other variables, and frees none of them. It keeps
            // LLVM's own recorder off if a wrapper script has turned it on.
            unsafe { unsetenv(c"LIBOMPTARGET_RECORD".as_ptr()) };
        }
        pthread_atfork(before_fork, after_fork, in_child);
        let gate = ForkLocal::new(Gate::new(Duration::from_millis(welcome.patience_ms)));
        let is_logging =
            env::var("LIBOMPTARGET_INFO").is_ok_and(|level| !["", "0"].contains(&level.trim()));
        let state = State { is_logging, ..State::default() };
        Some(Self {
            runtime,
            recorder,
            fixed_addresses: welcome.fixed_addresses,
            gate,
            state: state.into(),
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
            state.choices.clear();
        }
        self.send_trace();
        if !tool::is_connected() {
            // No callback has removed their files.
            loaded::take_new_images();
        }
    }

    pub(crate) fn send_trace(&self) {
        let message = || Message::Traced { trace: self.state().memory.take_trace() };
        if self.recorder.try_converse(Readable::NONE, message) == Some(false) {
            self.state().memory.stop_tracing();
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
        guest.recorder.forget_other_threads();
        // The parent reports these steps.
        guest.state().memory.take_trace();
    }
}
