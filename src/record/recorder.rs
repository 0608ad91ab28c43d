//! Recording launches.
#![expect(unsafe_code, reason = "launching runs foreign code")]

use std::collections::HashMap;
use std::fmt;
use std::sync::Mutex;

use bytemuck::Pod;

use super::checkpoint;
use super::included::{Followed, Included};
use crate::arena::{Arena, EARLIER_LAUNCH, LiveBuffer};
use crate::device::{Access, Arguments, Buffer, Kernel, KernelArgs, Queue, VaReservation};
use crate::error::{Error, Result};
use crate::model::{Grid, ValueType};
use crate::placement::Placement;
use crate::recording::llvm::{Report, ReportRow};
use crate::recording::native::Writer;
use crate::recording::{HistoryKeeper, Run};
use crate::support::guard::Guard;
use crate::support::selection::Selection;
use crate::support::sync;

/// Hands out buffers from its arena, and records the launches that are made through it.
///
/// A recorded launch saves its image, arguments and grid, and the content of every live buffer and
/// of the image's variables before and after. Other threads wait while that goes on.
///
/// Dropping a recorder [finishes](Self::finish) it.
pub struct Recorder {
    queue: Queue,
    arena: Arena,
    included: Mutex<Included>,
    selection: Selection,
    /// How often each wanted kernel has been launched, by its name and then by its image.
    launches: Mutex<HashMap<String, HashMap<u128, u64>>>,
    history: Mutex<HistoryKeeper>,
    save_output: bool,
    report: Option<(Report, Mutex<Vec<ReportRow>>)>,
    writer: Mutex<Guard<Writer>>,
}

impl Recorder {
    pub(super) fn new(
        arena: Arena,
        queue: Queue,
        selection: Selection,
        save_output: bool,
        report: Option<Report>,
        writer: Guard<Writer>,
    ) -> Self {
        let report = report.map(|report| (report, Mutex::default()));
        Self {
            queue,
            arena,
            included: Mutex::default(),
            selection,
            launches: Mutex::default(),
            history: Mutex::new(HistoryKeeper::new()),
            save_output,
            report,
            writer: Mutex::new(writer),
        }
    }

    /// How the arena was obtained. It is mapped if the device can, and else an ordinary allocation,
    /// which counts as [`Heuristic`](crate::PlacementStep::Heuristic). The address asked for is only a wish.
    pub fn placement(&self) -> &Placement {
        self.arena.placement()
    }

    /// Cuts a buffer of `len` elements, all zero, from the arena.
    ///
    /// The buffer does not keep the recorder: once that is gone, using it gives [`Error::Released`].
    ///
    /// # Errors
    /// [`Error::ArenaFull`], or [`Error::BadStrategy`] if a custom strategy breaks its contract.
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let buffer = self.arena.alloc(len)?;
        sync::lock(&self.history).note_allocation(buffer.memory().range());
        Ok(buffer)
    }

    /// Cuts a buffer from the arena and copies `data` into it.
    ///
    /// # Errors
    /// As for [`alloc`](Self::alloc), and if the copy fails.
    pub fn upload<T: Pod>(&self, data: &[T]) -> Result<Buffer<T>> {
        self.alloc(data.len())?.holding(data)
    }

    /// Records a buffer that it has not allocated too, in place and under this `name`, for as long as that lives. It may have
    /// been converted from cudarc's or liboffload's, or [adopted](crate::Device::adopt) from any other library.
    ///
    /// Once the buffer has been dropped, recording a launch is an error if an argument, a global or another buffer still
    /// points into it. To tell, each later launch reads the buffers that can hold pointers.
    ///
    /// A replay needs the buffer's own addresses, or [relocates](crate::PlacementStep::Relocate) it.
    ///
    /// # Errors
    /// If the buffer is gone or another device's, or overlaps memory that is recorded already.
    pub fn include<T: Pod>(&self, buffer: &Buffer<T>, name: impl Into<String>) -> Result<()> {
        let buffer =
            LiveBuffer::foreign(buffer.memory().clone(), name.into(), ValueType::of::<T>());
        let arena = self.arena.memory();
        let access = arena.device().shared()?;
        sync::lock(&self.included).add(&access, buffer, arena.range())
    }

    /// Records a reservation too, as it grows and shrinks: each launch saves the pages that are mapped then, and replays at their addresses.
    ///
    /// Each stretch of mapped pages is an allocation with this `name`, whose values are compared and shown as `T`. Use `u8` for a pool
    /// of mixed types.
    ///
    /// ```
    /// # use offload_rr::{Device, RecordReplay};
    /// # let (device, directory) = (Device::host(), tempfile::tempdir()?);
    /// let recorder = RecordReplay::builder(&device).record(&directory)?;
    /// let space = device.va_reserve(None, 1 << 40)?;
    /// recorder.follow::<f32>(&space, "samples")?;
    /// space.map(0, 1 << 21)?; // launches from here on have these pages
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// If the reservation is another device's, or it or a buffer in it is recorded already.
    #[doc(alias = "include_reservation")]
    pub fn follow<T: Pod>(
        &self,
        reservation: &VaReservation,
        name: impl Into<String>,
    ) -> Result<()> {
        let pages = reservation.pages().clone();
        let followed = Followed { pages, name: name.into(), element_type: ValueType::of::<T>() };
        let arena = self.arena.memory();
        let access = arena.device().shared()?;
        sync::lock(&self.included).follow(&access, followed, arena.range())
    }

    /// Launches a kernel on the recorder's own queue, and records the launch if it is a chosen one.
    /// Returns its index in the recording, if so.
    ///
    /// A recorded launch first waits for all earlier work on the device, on any queue, and has run
    /// to its end when this returns. Its input is in the recording before the kernel starts.
    ///
    /// # Safety
    /// As for [`Queue::launch`].
    ///
    /// # Errors
    /// As for [`Queue::launch`]; if a buffer among the arguments would not be in the recording, or the launch points into an
    /// [included](Self::include) buffer that is gone; and if the recording cannot be written. The kernel has run if and only if its input was saved.
    /// [`Error::Overrun`] comes after the output has been saved too, if this launch was the cause.
    pub unsafe fn launch(
        &self,
        kernel: &Kernel,
        grid: Grid,
        args: impl KernelArgs,
    ) -> Result<Option<usize>> {
        // SAFETY: the caller vouches for the kernel with these arguments and this grid.
        unsafe { self.launch_on(&self.queue, kernel, grid, args) }
    }

    /// Like [`launch`](Self::launch), on a queue of the caller's.
    ///
    /// # Safety
    /// As for [`Queue::launch`].
    ///
    /// # Errors
    /// As for [`launch`](Self::launch).
    pub unsafe fn launch_on(
        &self,
        queue: &Queue,
        kernel: &Kernel,
        grid: Grid,
        args: impl KernelArgs,
    ) -> Result<Option<usize>> {
        let device = self.arena.memory().device();
        let arguments = Arguments::of(&args);
        let is_wanted = self.selection.wants_kernel(kernel.name());
        {
            let access = device.shared()?;
            let prepared = queue.prepare(&access, kernel, grid, &arguments)?;
            if is_wanted {
                self.check_recordable(&access, kernel, &arguments)?;
            }
            if !(is_wanted && self.selection.window().contains(&self.count_launch(kernel))) {
                sync::lock(&self.history).skip_launch();
                // SAFETY: the caller vouches for the kernel.
                return unsafe { prepared.submit() }.map(|()| None);
            }
        }

        let mut writer = sync::lock(&self.writer);
        let access = device.exclusive()?;
        let prepared = queue.prepare(&access, kernel, grid, &arguments)?;
        device.synchronize()?;
        self.arena.check_red_zones(&access, EARLIER_LAUNCH)?;
        let mut included = sync::lock(&self.included);
        let mut buffers = included.live_besides(&access, kernel)?;
        buffers.extend(self.arena.buffers(&access));
        included.check_none_released(&access, kernel, &arguments.parameters, &buffers)?;
        let reservations = included.reserved().collect();
        drop(included);
        let arena = self.arena.memory().range();
        let mut draft =
            checkpoint::draft(&mut writer, &access, arena, buffers, kernel, grid, arguments)?;
        draft.reservations = reservations;
        draft.history = Some(sync::lock(&self.history).record_launch());
        let begun = writer.publish_input(draft, &mut &access)?;
        let launch = begun.launch;
        // SAFETY: the caller vouches for the kernel.
        let time = unsafe { prepared.run_timed() }?;
        if let Some((_, rows)) = &self.report {
            sync::lock(rows).push(ReportRow { launch, kernel: kernel.name().to_owned(), time });
        }
        if self.save_output {
            writer.publish_output(&begun, Some(time), &mut &access)?;
        }
        self.arena.check_red_zones(&access, &format!("launch {launch} of `{}`", kernel.name()))?;
        Ok(Some(launch))
    }

    /// Waits for the device, releases the arena, and marks the recording as complete. Returns the
    /// number of launches in it, which is 0 if, say, the chosen kernel's name was misspelt.
    ///
    /// # Errors
    /// If any of those fails, or a red zone has been overrun. The launches that were recorded stay usable.
    pub fn finish(self) -> Result<usize> {
        let device = self.arena.memory().device();
        let checked = device
            .synchronize()
            .and_then(|()| self.arena.check_red_zones(&device.shared()?, EARLIER_LAUNCH));
        let mut writer = sync::into_inner(self.writer);
        writer.set_run(Run {
            launches: Some(sync::lock(&self.history).launches()),
            ..Run::default()
        });
        let (launches, path) = (writer.launches(), writer.path().to_owned());
        let occurrences = sync::into_inner(self.launches);
        let finished = writer.release().and_then(|()| {
            self.report.map_or(Ok(()), |(report, rows)| {
                report.write(&path, &sync::into_inner(rows), |kernel| {
                    occurrences[kernel].values().sum()
                })
            })
        });
        self.arena.release().and(finished).and(checked).map(|()| launches)
    }

    /// Returns how many launches of the kernel came before this one.
    fn count_launch(&self, kernel: &Kernel) -> u64 {
        let mut launches = sync::lock(&self.launches);
        let count = launches
            .entry(kernel.name().to_owned())
            .or_default()
            .entry(kernel.program().image_hash())
            .or_default();
        *count += 1;
        *count - 1
    }

    /// A replay would follow a pointer to any other memory into nothing.
    fn check_recordable(
        &self,
        access: &Access<'_>,
        kernel: &Kernel,
        arguments: &Arguments,
    ) -> Result<()> {
        let globals = || kernel.program().variables().map(|(.., memory)| memory.range());
        for (position, memory) in &arguments.buffers {
            let range = memory.range();
            if !range.is_empty()
                && !self.arena.memory().range().encloses(range)
                && !globals().any(|global| global.encloses(range))
                && !sync::lock(&self.included).encloses(access, range)
            {
                let remedy = if memory.is_reserved() {
                    "pass its reservation to `Recorder::follow`"
                } else {
                    "allocate it with `Recorder::alloc` or `Recorder::upload`, or pass it to `Recorder::include`"
                };
                return Err(Error::invalid(format!(
                    "argument {position} of `{}` is a buffer at {range}, which this recorder does not record; {remedy}",
                    kernel.name()
                )));
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let arena = self.arena.memory();
        write!(f, "Recorder({} on {})", arena.range(), arena.device().name())
    }
}
