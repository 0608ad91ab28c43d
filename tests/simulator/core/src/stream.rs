//! Streams, each of which runs on a thread of its own, and events.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering;
use std::sync::{Arc, MutexGuard, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use crate::control::Gate;
use crate::launch::STATED_MICROSECONDS;
use crate::{
    CHANGED, Handle, INVALID_HANDLE, NOT_READY, Outcome, State, device, require, state, violation,
};

pub(crate) struct Stream {
    pub(crate) device: usize,
    work: VecDeque<Work>,
    /// How many pieces of work have been queued, have been asked about, and have run.
    submitted: u64,
    released: u64,
    completed: u64,
    flags: u32,
    is_default: bool,
    is_destroyed: bool,
}

impl Stream {
    pub(crate) fn pending(&self) -> u64 {
        self.submitted - self.completed
    }

    pub(crate) fn is_users(&self) -> bool {
        !self.is_default && !self.is_destroyed
    }
}

pub(crate) struct Work {
    pub(crate) is_kernel: bool,
    pub(crate) run: Box<dyn FnOnce() + Send>,
}

/// A point in a stream: its first `count` pieces of work have run.
#[derive(Clone, Copy)]
struct Ticket {
    stream: Handle,
    count: u64,
}

pub(crate) struct Event {
    device: usize,
    is_timed: bool,
    /// Where it was last recorded, and when that point was reached.
    recorded: Option<(Ticket, Arc<OnceLock<Instant>>)>,
}

thread_local!(static IS_IN_CALLBACK: Cell<bool> = const { Cell::new(false) });

pub(crate) fn is_in_callback() -> bool {
    IS_IN_CALLBACK.get()
}

impl State {
    fn start_stream(&mut self, device: usize, is_default: bool) -> Handle {
        let handle = self.new_handle();
        let stream = Stream {
            device,
            work: VecDeque::new(),
            submitted: 0,
            released: 0,
            completed: 0,
            flags: 0,
            is_default,
            is_destroyed: false,
        };
        self.streams.insert(handle, stream);
        thread::spawn(move || serve(handle));
        handle
    }

    /// Lets a ticket's work run, and says whether it has.
    fn release(&mut self, ticket: Ticket) -> bool {
        self.streams.get_mut(&ticket.stream).is_none_or(|stream| {
            if stream.released < ticket.count {
                stream.released = ticket.count;
                CHANGED.notify_all();
            }
            stream.completed >= ticket.count
        })
    }

    fn end_of(&self, stream: Handle) -> Ticket {
        Ticket { stream, count: self.streams[&stream].submitted }
    }

    fn event(&mut self, event: Handle) -> Outcome<&mut Event> {
        self.events.get_mut(&event).ok_or_else(|| violation(INVALID_HANDLE, "an event is not live"))
    }
}

fn serve(handle: Handle) {
    let mut state = state();
    loop {
        let gate = state.settings.gate;
        let stream = state.streams.get_mut(&handle).unwrap();
        let may_run =
            |work: &Work| gate != Gate::Closed && !(gate == Gate::KernelsClosed && work.is_kernel);
        if stream.released > stream.completed && stream.work.front().is_some_and(may_run) {
            let work = stream.work.pop_front().unwrap();
            drop(state);
            (work.run)();
            state = crate::state();
            state.streams.get_mut(&handle).unwrap().completed += 1;
            CHANGED.notify_all();
        } else if stream.is_destroyed && stream.work.is_empty() {
            state.streams.remove(&handle);
            return;
        } else {
            state = CHANGED.wait(state).unwrap();
        }
    }
}

fn wait(mut state: MutexGuard<'_, State>, ticket: Ticket) {
    while !state.release(ticket) {
        state = CHANGED.wait(state).unwrap();
    }
}

/// What stands for the calling thread's own default stream.
const PER_THREAD: Handle = 2;

/// The handle that a function whose symbol ends in `_ptsz` means.
pub fn per_thread(stream: Handle) -> Handle {
    if stream == 0 { PER_THREAD } else { stream }
}

/// The stream that a handle means, and its device. 0 and 1 are the current device's default stream.
pub(crate) fn resolve(handle: Handle) -> Outcome<(Handle, usize)> {
    thread_local!(static OWN: RefCell<BTreeMap<usize, Handle>> = RefCell::default());
    if handle == PER_THREAD {
        let device = device::current()?;
        return Ok((
            OWN.with_borrow_mut(|own| {
                own.retain(|_, stream| {
                    state().streams.get(stream).is_some_and(|it| !it.is_destroyed)
                });
                *own.entry(device).or_insert_with(|| state().start_stream(device, false))
            }),
            device,
        ));
    } else if handle > 1 {
        let device = state()
            .streams
            .get(&handle)
            .filter(|stream| !stream.is_destroyed)
            .map(|stream| stream.device);
        return device
            .map(|device| (handle, device))
            .ok_or_else(|| violation(INVALID_HANDLE, "a stream is not live"));
    }
    let device = device::current()?;
    let mut state = state();
    let existing = state
        .streams
        .iter()
        .find(|(_, stream)| stream.is_default && stream.device == device)
        .map(|(&handle, _)| handle);
    Ok((existing.unwrap_or_else(|| state.start_stream(device, true)), device))
}

/// Queues work on a stream that has been resolved.
pub(crate) fn enqueue(handle: Handle, work: Work) {
    let mut state = state();
    if state.settings.gate == Gate::Immediate {
        drop(state);
        return (work.run)();
    }
    let stream = state.streams.get_mut(&handle).unwrap();
    stream.work.push_back(work);
    stream.submitted += 1;
}

fn enqueue_on(stream: Handle, run: impl FnOnce() + Send + 'static) -> Outcome<Handle> {
    let (stream, _) = resolve(stream)?;
    enqueue(stream, Work { is_kernel: false, run: Box::new(run) });
    Ok(stream)
}

/// Creates a stream on the current device.
pub fn create(flags: u32) -> Outcome<Handle> {
    require(flags <= 1, "unknown stream flags")?;
    let (device, mut state) = (device::current()?, state());
    let handle = state.start_stream(device, false);
    state.streams.entry(handle).and_modify(|stream| stream.flags = flags);
    Ok(handle)
}

/// The flags that a stream was created with.
pub fn flags(stream: Handle) -> Outcome<u32> {
    resolve(stream).map(|(stream, _)| state().streams[&stream].flags)
}

/// Destroys a stream once its work has run, and returns at once.
pub fn destroy(stream: Handle) -> Outcome {
    require(stream != 0, "the default stream was destroyed")?;
    let (stream, mut state) = (resolve(stream)?.0, state());
    let end = state.end_of(stream);
    state.release(end);
    state.streams.entry(stream).and_modify(|stream| stream.is_destroyed = true);
    CHANGED.notify_all();
    Ok(())
}

/// Waits for the current device, and destroys its streams and events.
pub(crate) fn destroy_all() -> Outcome {
    let device = device::current()?;
    synchronize_device()?;
    let mut state = state();
    state.events.retain(|_, event| event.device != device);
    for stream in state.streams.values_mut().filter(|it| it.device == device && !it.is_default) {
        stream.is_destroyed = true;
    }
    CHANGED.notify_all();
    Ok(())
}

/// Whether a stream's work has run.
pub fn query(stream: Handle) -> Outcome {
    let (stream, mut state) = (resolve(stream)?.0, state());
    let end = state.end_of(stream);
    if state.settings.queries_wait {
        wait(state, end);
        return Ok(());
    }
    if state.release(end) { Ok(()) } else { Err(NOT_READY) }
}

/// Waits for a stream.
pub fn synchronize(stream: Handle) -> Outcome {
    let (stream, state) = (resolve(stream)?.0, state());
    let end = state.end_of(stream);
    wait(state, end);
    Ok(())
}

/// Waits for all streams of the current device.
pub fn synchronize_device() -> Outcome {
    crate::graph::require_no_capture()?;
    let device = device::current()?;
    let ends: Vec<Ticket> = state()
        .streams
        .iter()
        .filter(|(_, stream)| stream.device == device)
        .map(|(&stream, it)| Ticket { stream, count: it.submitted })
        .collect();
    ends.into_iter().rev().for_each(|end| wait(state(), end));
    Ok(())
}

/// Queues a host function, from which no call to the driver is allowed.
pub fn call_back(stream: Handle, function: impl FnOnce() + Send + 'static) -> Outcome {
    let run = || {
        IS_IN_CALLBACK.set(true);
        function();
        IS_IN_CALLBACK.set(false);
    };
    enqueue_on(stream, run).map(drop)
}

/// Creates an event on the current device.
pub fn create_event(flags: u32) -> Outcome<Handle> {
    const DISABLE_TIMING: u32 = 2;
    require(flags <= 3, "unknown event flags")?;
    let device = device::current()?;
    let mut state = state();
    let handle = state.new_handle();
    state
        .events
        .insert(handle, Event { device, is_timed: flags & DISABLE_TIMING == 0, recorded: None });
    Ok(handle)
}

/// Destroys an event, complete or not.
pub fn destroy_event(event: Handle) -> Outcome {
    require(state().events.remove(&event).is_some(), "an event was destroyed twice")
}

/// Sets an event to the present end of a stream.
pub fn record(event: Handle, stream: Handle) -> Outcome {
    let device = resolve(stream)?.1;
    if state().event(event)?.device != device {
        return Err(violation(INVALID_HANDLE, "an event is recorded on another device's stream"));
    }
    let time = Arc::new(OnceLock::new());
    let to_set = Arc::clone(&time);
    let stream = enqueue_on(stream, move || _ = to_set.set(Instant::now()))?;
    let mut state = state();
    let end = state.end_of(stream);
    state.event(event).map(|event| event.recorded = Some((end, time)))
}

fn ticket_of(event: Handle) -> Outcome<Option<Ticket>> {
    Ok(state().event(event)?.recorded.as_ref().map(|&(ticket, _)| ticket))
}

/// Whether an event is complete.
pub fn query_event(event: Handle) -> Outcome {
    if ticket_of(event)?.is_none_or(|ticket| state().release(ticket)) {
        Ok(())
    } else {
        Err(NOT_READY)
    }
}

/// Waits for an event.
pub fn synchronize_event(event: Handle) -> Outcome {
    ticket_of(event).map(|ticket| ticket.into_iter().for_each(|ticket| wait(state(), ticket)))
}

/// Holds a stream back until an event, as it is now, is complete.
pub fn wait_for_event(stream: Handle, event: Handle) -> Outcome {
    ticket_of(event)?
        .map_or(Ok(()), |ticket| enqueue_on(stream, move || wait(state(), ticket)).map(drop))
}

/// The milliseconds between two complete events.
pub fn elapsed(start: Handle, end: Handle) -> Outcome<f32> {
    let time = |event| {
        let mut state = state();
        let Event { is_timed: true, recorded: Some((_, time)), .. } = state.event(event)? else {
            return Err(violation(INVALID_HANDLE, "an event has no timing, or was never recorded"));
        };
        time.get().copied().ok_or(NOT_READY)
    };
    let (start, end) = (time(start)?, time(end)?);
    // One of the two differences is 0, and swapped events give a negative time.
    let measured = ((end - start).as_secs_f32() - (start - end).as_secs_f32()) * 1000.0;
    let stated = Duration::from_micros(STATED_MICROSECONDS.load(Ordering::Relaxed).into());
    let stated = (!stated.is_zero()).then_some(stated.as_secs_f32() * 1000.0);
    Ok(state().settings.event_milliseconds.or(stated).unwrap_or(measured))
}
