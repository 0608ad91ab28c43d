//! Points in a queue's work.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::timeline::{Lane, Tick};
use super::{Device, Queue};
use crate::backend::Marker;
use crate::error::{Error, Result};
use crate::model::QueueId;
use crate::support::guard::{self, Guard, Resource};

impl Queue {
    /// Marks the end of the work given to this queue so far.
    ///
    /// # Errors
    /// If the driver refuses.
    #[doc(alias = "cuEventRecord", alias = "record")]
    pub fn event(&self) -> Result<Event> {
        guard::check_outside_callback()?;
        let (device, lane) = (self.device(), self.lane());
        let tick = device.timeline().now();
        let marker = lane.with_stream(|stream| stream.mark())?;
        let point = Point { marker, tick, lane: Arc::clone(lane), device: device.clone() };
        Ok(Event(Arc::new(Guard::new(point))))
    }

    /// Holds back this queue's later work until `event` is complete. The host does not wait, and the event may be dropped at once.
    ///
    /// # Errors
    /// If the event is another device's, or the driver refuses.
    #[doc(alias = "cuStreamWaitEvent")]
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        guard::check_outside_callback()?;
        self.device().check_owns("queue's event", &event.0.device)?;
        let Point { marker, tick, lane, .. } = &**event.0;
        self.lane().with_stream(|stream| stream.wait_for(&**marker))?;
        self.device().timeline().note_wait(self.lane(), lane, *tick);
        Ok(())
    }
}

/// A point in a queue's work, from [`Queue::event`]. It may outlive its queue, and dropping it waits for nothing. Clones are the same event.
///
/// ```
/// let device = offload_rr::Device::host();
/// let (producer, consumer) = (device.queue()?, device.queue()?);
/// let (data, copy) = (device.alloc::<u32>(4)?, device.alloc::<u32>(4)?);
///
/// let start = producer.event()?;
/// producer.fill(&data, 7)?;
/// let filled = producer.event()?;
/// consumer.wait_for(&filled)?;
/// consumer.copy(&copy, &data)?;
///
/// println!("filling took {:?}", filled.time_since(&start)?);
/// assert!(filled.is_complete()?);
/// assert_eq!(copy.to_vec()?, [7; 4]);
/// # Ok::<(), offload_rr::Error>(())
/// ```
#[must_use = "an event orders nothing until it is waited for"]
#[derive(Clone)]
pub struct Event(Arc<Guard<Point>>);

struct Point {
    marker: Box<dyn Marker>,
    /// The queue's work up to this tick comes before the marker.
    tick: Tick,
    lane: Arc<Lane>,
    device: Device,
}

impl Resource for Point {
    const NAME: &str = "an event";

    fn release(self) -> Result<()> {
        Ok(())
    }
}

impl Event {
    /// The queue whose work this marks.
    pub fn queue_id(&self) -> QueueId {
        self.0.lane.id
    }

    /// Whether the work before it has run. It does not wait.
    ///
    /// # Errors
    /// Whatever that work failed with.
    #[doc(alias = "cuEventQuery")]
    pub fn is_complete(&self) -> Result<bool> {
        guard::check_outside_callback()?;
        let Point { marker, tick, lane, .. } = &**self.0;
        let is_complete = marker.is_reached().inspect_err(|it| lane.keep_failure(it))?;
        if is_complete {
            lane.settle(*tick);
        }
        Ok(is_complete)
    }

    /// Waits for the work before it, and for nothing that its queue was given later.
    ///
    /// # Errors
    /// Whatever that work failed with, and a failure that only a `Drop` has seen.
    #[doc(alias = "cuEventSynchronize")]
    pub fn wait(&self) -> Result<()> {
        guard::check_outside_callback()?;
        let Point { marker, tick, lane, device } = &**self.0;
        let waited = marker.wait();
        match &waited {
            Ok(()) => lane.settle(*tick),
            Err(failure) => lane.keep_failure(failure),
        }
        device.unreported().report(waited)
    }

    /// Waits for both events, and gives the time from `earlier` to this one. They may be of two queues.
    ///
    /// It is by the GPU's own clock, except through liboffload 22, which has none for events: there the host notes when each is reached.
    ///
    /// # Errors
    /// As for [`wait`](Self::wait), if the two are of different devices, and if `earlier` was reached later.
    #[doc(alias = "cuEventElapsedTime", alias = "elapsed")]
    pub fn time_since(&self, earlier: &Self) -> Result<Duration> {
        self.0.device.check_owns("queue's event", &earlier.0.device)?;
        earlier.wait()?;
        self.wait()?;
        self.0.marker.time_since(&*earlier.0.marker)?.ok_or_else(Error::swapped_events)
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Event({} on {})", self.queue_id(), self.0.device.name())
    }
}
