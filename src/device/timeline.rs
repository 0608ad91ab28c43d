//! Which queued work may still use which pages, so that unmapping waits for no other.
//!
//! Each command gets a [`Tick`] once it has been submitted. A wait reads the clock before it starts, and so covers all ticks up to that.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, RwLock, Weak};

use rangemap::RangeMap;

use crate::backend::Stream;
use crate::error::{Error, ErrorKind, Result};
use crate::model::{AddrRange, DeviceAddr, QueueId};
use crate::support::sync;

/// A lane forgets the oldest of more waits than this. That costs at most a needless wait for the other lane.
const MAX_WAITS: usize = 1024;

/// A reading of a device's clock, which counts what happens and not time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tick(u64);

/// The work of all of a device's queues.
#[derive(Default)]
pub(super) struct Timeline {
    clock: AtomicU64,
    /// The tick up to which all work is known to have ended.
    settled: AtomicU64,
    next_id: AtomicU64,
    /// A queue that is forgotten or leaked stays here, with its work.
    lanes: Mutex<BTreeMap<QueueId, Arc<Lane>>>,
}

/// One queue's stream, and what is known of its work.
pub(super) struct Lane {
    pub(super) id: QueueId,
    /// `None` once the queue is gone.
    stream: RwLock<Option<Box<dyn Stream>>>,
    /// Whether another library gives it work too, of which nothing is known.
    is_shared: bool,
    work: Mutex<Work>,
}

#[derive(Default)]
struct Work {
    /// The tick up to which it is known to have ended.
    settled: Tick,
    last_launch: Tick,
    /// The last copy or fill of each reserved address, and the last of them all.
    uses: RangeMap<DeviceAddr, Tick>,
    last_use: Tick,
    /// The events that it waits for, the oldest first.
    waits: VecDeque<Wait>,
    /// What a wait other than the queue's own has seen.
    failure: Option<Error>,
}

/// Once a lane's work up to `at` has ended, so has that of `other` up to `until`.
struct Wait {
    at: Tick,
    other: Weak<Lane>,
    until: Tick,
}

impl Timeline {
    pub(super) fn now(&self) -> Tick {
        Tick(self.clock.load(Ordering::SeqCst))
    }

    /// A tick that is later than all so far.
    pub(super) fn tick(&self) -> Tick {
        Tick(self.clock.fetch_add(1, Ordering::SeqCst) + 1)
    }

    fn settled(&self) -> Tick {
        Tick(self.settled.load(Ordering::SeqCst))
    }

    /// Calls `wait`, which waits for the whole device.
    pub(super) fn settle_by(&self, wait: impl FnOnce() -> Result<()>) -> Result<()> {
        let before = self.now();
        wait()?;
        self.settled.fetch_max(before.0, Ordering::SeqCst);
        Ok(())
    }

    pub(super) fn open_lane(&self, stream: Box<dyn Stream>, is_shared: bool) -> Arc<Lane> {
        let id = QueueId(self.next_id.fetch_add(1, Ordering::Relaxed));
        stream.identify(id);
        let stream = RwLock::new(Some(stream));
        let lane = Arc::new(Lane { id, stream, is_shared, work: Mutex::default() });
        sync::lock(&self.lanes).insert(id, Arc::clone(&lane));
        lane
    }

    /// Destroys the stream of a lane whose work has ended.
    pub(super) fn close_lane(&self, lane: &Lane) -> Result<()> {
        sync::lock(&self.lanes).remove(&lane.id);
        let stream = sync::write(&lane.stream).take();
        stream.map_or(Ok(()), Stream::destroy)
    }

    /// For a kernel that has been submitted.
    pub(super) fn note_launch(&self, lane: &Lane) {
        let mut work = sync::lock(&lane.work);
        work.last_launch = self.tick();
    }

    /// For a copy or a fill of reserved addresses that has been submitted.
    pub(super) fn note_use(&self, lane: &Lane, range: AddrRange) {
        let mut work = sync::lock(&lane.work);
        if work.last_use <= work.settled.max(self.settled()) {
            work.uses.clear();
        }
        let tick = self.tick();
        work.uses.insert(range.bounds(), tick);
        work.last_use = tick;
    }

    /// For a wait that has been submitted, for the work of `other` up to `until`.
    pub(super) fn note_wait(&self, lane: &Lane, other: &Arc<Lane>, until: Tick) {
        let mut work = sync::lock(&lane.work);
        if work.waits.len() == MAX_WAITS {
            work.waits.pop_front();
        }
        work.waits.push_back(Wait { at: self.tick(), other: Arc::downgrade(other), until });
    }

    /// Waits for each queue that may still use `pages`, which have had memory since `mapped`. A kernel may reach any page through a
    /// stored pointer, but none that had no memory at its launch.
    pub(super) fn wait_for_users(&self, pages: AddrRange, mapped: Tick) -> Result<()> {
        let lanes: Vec<_> = sync::lock(&self.lanes).values().cloned().collect();
        let mut users = lanes.iter().filter(|it| it.may_use(pages, mapped, self.settled()));
        users.try_for_each(|lane| self.wait_for(lane).inspect_err(|it| lane.keep_failure(it)))
    }

    pub(super) fn wait_for(&self, lane: &Lane) -> Result<()> {
        let before = self.now();
        sync::read(&lane.stream).as_ref().map_or(Ok(()), |stream| stream.wait())?;
        lane.settle(before);
        Ok(())
    }
}

impl Lane {
    /// For the queue itself, which is not gone.
    pub(super) fn with_stream<T>(&self, call: impl FnOnce(&dyn Stream) -> T) -> T {
        call(sync::read(&self.stream).as_deref().expect("a queue keeps its lane open"))
    }

    /// Its work up to `tick` has ended, and so has all that it has waited for by then.
    pub(super) fn settle(&self, tick: Tick) {
        let mut waits = self.settle_alone(tick);
        while let Some(Wait { other, until, .. }) = waits.pop() {
            waits.extend(other.upgrade().into_iter().flat_map(|it| it.settle_alone(until)));
        }
    }

    /// Returns the waits that have ended.
    fn settle_alone(&self, tick: Tick) -> Vec<Wait> {
        let mut work = sync::lock(&self.work);
        work.settled = work.settled.max(tick);
        let ended = work.waits.partition_point(|wait| wait.at <= tick);
        work.waits.drain(..ended).collect()
    }

    /// Keeps a kernel's failure for the queue's next wait. A driver may report it only once.
    pub(super) fn keep_failure(&self, failure: &Error) {
        if failure.kind() == ErrorKind::Kernel {
            sync::lock(&self.work).failure.get_or_insert_with(|| failure.duplicate());
        }
    }

    pub(super) fn take_failure(&self) -> Result<()> {
        sync::lock(&self.work).failure.take().map_or(Ok(()), Err)
    }

    fn may_use(&self, pages: AddrRange, mapped: Tick, all_settled: Tick) -> bool {
        let work = sync::lock(&self.work);
        let settled = work.settled.max(all_settled);
        self.is_shared
            || work.last_launch > settled.max(mapped)
            || work.uses.overlapping(pages.bounds()).any(|(_, &used)| used > settled)
    }
}
