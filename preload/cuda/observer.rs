//! All that is kept about the program's use of the driver, and how that starts and ends.

use std::cell::Cell;
use std::collections::{HashMap, VecDeque};
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock};

use super::images::Images;
use super::memory::Memory;
use super::queries::{self, Stream};
use super::tensor_maps::TensorMaps;
use super::unread::Unread;
use super::waiting::Waiter;
use crate::common::fork_local::ForkLocal;
use crate::common::gate::Gate;
use crate::common::link::{Link, pthread_atfork};
use crate::common::own_calls;
use crate::common::symbols::{first_definition, is_ours};
use crate::lock::lock;
use crate::shared::board::Missed;
use crate::shared::cuda::{Driver, Events};
use crate::shared::loaded;

static OBSERVER: OnceLock<Option<ForkLocal<Observer>>> = OnceLock::new();

thread_local!(static IS_INSIDE_GATE: Cell<bool> = const { Cell::new(false) });

pub(super) struct Observer {
    pub(super) link: &'static Link,
    pub(super) gate: Gate,
    pub(super) waiter: Waiter,
    pub(super) unread: Mutex<VecDeque<Unread>>,
    /// Those that have been read. Creating and destroying them would take as many calls as all the rest.
    pub(super) spare_events: Mutex<Vec<Events>>,
    /// How many streams are being captured into graphs.
    pub(super) captures: AtomicUsize,
    /// Whether any memory may be undefined. It changes only while the state is locked.
    pub(super) has_fresh_memory: AtomicBool,
    state: Mutex<State>,
}

/// It is never locked during a call of the driver or a conversation.
#[derive(Default)]
pub(super) struct State {
    pub(super) images: Images,
    pub(super) memory: Memory,
    /// A texture and a surface may have the same handle.
    pub(super) textures: Vec<u64>,
    pub(super) tensor_maps: TensorMaps,
    /// How often each device's primary context has been retained and not released.
    pub(super) retains: HashMap<c_int, usize>,
}

impl Observer {
    /// Returns `None` if there is no recorder.
    pub(super) fn get() -> Option<&'static Self> {
        let start = || {
            let observer = Self::new(Link::get()?);
            if first_definition(c"dlsym").is_some_and(|first| !is_ours(first)) {
                observer.count(|missed| &missed.rival_look_ups);
            }
            pthread_atfork(None, None, Some(in_child));
            Some(ForkLocal::new(observer))
        };
        OBSERVER.get_or_init(start).as_ref().map(ForkLocal::get)
    }

    fn new(link: &'static Link) -> Self {
        Self {
            link,
            gate: Gate::new(link.patience(), &IS_INSIDE_GATE),
            waiter: Waiter::new(link.patience()),
            unread: Mutex::default(),
            spare_events: Mutex::default(),
            captures: 0.into(),
            has_fresh_memory: false.into(),
            state: Mutex::default(),
        }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Adds to the one of these counters that `which` picks.
    pub(super) fn count(&self, which: fn(&Missed) -> &AtomicU64) {
        which(&self.link.recorder.board().missed).fetch_add(1, Ordering::Relaxed);
    }

    /// A copy or a wait would spoil the graph then.
    pub(super) fn is_any_stream_capturing(&self) -> bool {
        self.captures.load(Ordering::Relaxed) > 0
    }

    pub(super) fn is_capturing(&self, stream: Stream) -> bool {
        self.is_any_stream_capturing() && stream.is_capturing()
    }

    pub(super) fn forget_texture(&self, object: u64) {
        let textures = &mut self.state().textures;
        textures.iter().position(|&it| it == object).map(|index| textures.swap_remove(index));
    }
}

/// A child cannot use its parent's contexts, and other threads may have left their state locked.
extern "C" fn in_child() {
    if let Some(Some(observer)) = OBSERVER.get() {
        observer.replace(Observer::new(observer.get().link));
    }
}

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = at_exit;

/// A library that is opened with `RTLD_DEEPBIND` goes round this one. That only shows if nothing else has used the driver.
extern "C" fn at_exit() {
    let is_loaded = || {
        loaded::objects().iter().any(|it| {
            it.path
                .file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(b"libcuda.so"))
        })
    };
    match OBSERVER.get() {
        Some(observer) => {
            for observer in observer.iter().map(ForkLocal::get) {
                own_calls::during(|| observer.read_times_so_far());
                observer.send_trace();
            }
        }
        None if !crate::openmp::is_in_use()
            && is_loaded()
            && Driver::get().is_some()
            && queries::has_been_initialised() =>
        {
            Observer::get().inspect(|it| it.count(|missed| &missed.unseen_runtimes));
        }
        None => {}
    }
}
