//! Making a chosen launch alone on its device, with the recorder reading before and after.

use std::env;
use std::sync::Arc;

use super::attributes;
use super::hook::Call;
use super::images::Image;
use super::launch::Request;
use super::observer::Observer;
use super::queries::{self, Function, Stream};
use crate::common::bracket::{Bracketed, Ending, between_snapshots};
use crate::common::bulk_reader::{BulkReader, read_device};
use crate::common::choosing::Chosen;
use crate::common::gate::Claim;
use crate::common::recorder::Readable;
use crate::common::threads;
use crate::common::{fixed_range, host_memory};
use crate::shared::board::Times;
use crate::shared::cuda::constants::CU_JIT_INPUT_PTX;
use crate::shared::cuda::{Driver, Events, Handle, Module, Status};
use crate::shared::protocol::{
    CudaBlock, CudaLaunch, CudaMemory, ImagePlace, Message, Obstacle, Span,
};
use crate::shared::wire::Wire;

/// The status of a launch that has been made, and what has kept its output from the recording.
type Outcome = (Status, Option<Obstacle>);

impl Request<'_> {
    /// After an error, the launch is still to be made in the ordinary way.
    pub(super) unsafe fn record(
        &self,
        chosen: &Chosen,
        times: &'static Times,
    ) -> Result<Outcome, Obstacle> {
        let observer = self.call.observer;
        let claim = observer.gate.claim().ok_or(Obstacle::Contended)?;
        if observer.is_any_stream_capturing() {
            return Err(Obstacle::Capturing);
        }
        let context = self.stream().context().ok_or(Obstacle::DeviceFailed)?;
        // SAFETY: the program's stream is live, and so is its context.
        unsafe {
            let mut outcome = Err(Obstacle::DeviceFailed);
            let record = || {
                outcome = self
                    .describe(chosen, context)
                    .map(|launch| self.take_snapshots(&claim, launch, context, times));
                Ok(())
            };
            // A kernel that faults may leave the context unable even to be popped.
            Driver::found().in_context(context, record).ok();
            outcome
        }
    }

    /// Waits for the current `context`, and then takes stock.
    unsafe fn describe(&self, chosen: &Chosen, context: Handle) -> Result<CudaLaunch, Obstacle> {
        let observer = self.call.observer;
        let entry = observer.entry_of(self.function);
        if observer.link.welcome.fixed_addresses == Some(true) && fixed_range::was_refused() {
            return Err(Obstacle::NoFixedAddresses);
        }
        let image = entry.image.as_ref().ok_or(Obstacle::UnseenImage)?;
        let wait_for = |context| {
            // SAFETY: the caller's context is live, and so is each that has unread events.
            unsafe { observer.wait_until_idle(context, || self.stream().is_idle()) }
        };
        wait_for(context)?;
        // Their threads are held back too, for as long as the snapshots take.
        observer.other_busy_contexts(context).into_iter().try_for_each(wait_for)?;
        let function = if entry.is_kernel {
            self.function.of_kernel().ok_or(Obstacle::DeviceFailed)?
        } else {
            self.function
        };
        let device = queries::current_device().ok_or(Obstacle::DeviceFailed)?;
        let capability = queries::capability(device).ok_or(Obstacle::DeviceFailed)?;
        // SAFETY: the program is launching with these attributes.
        let attributes =
            unsafe { attributes::collect(function, self.attributes(), self.is_cooperative) }?;
        let image = number_of(observer, image, function, (context, capability))
            .ok_or(Obstacle::UnseenImage)?;
        let layout = function.parameters().or_else(|| {
            observer
                .link
                .recorder
                .ask(&Message::Parameters { image, kernel: entry.name.to_string() })?
        });
        // SAFETY: the program is launching a kernel of this layout with them.
        let args = unsafe { self.arguments.read(&layout.ok_or(Obstacle::UnknownArguments)?) }?;

        let mut words: Vec<_> = args
            .iter()
            .flat_map(|it| it.as_chunks().0)
            .map(|&it| usize::from_ne_bytes(it))
            .collect();
        let blocks = observer.blocks_for(device, &words);
        let mapped_tensors = observer.state().tensor_maps.targets_among(&args);
        // A pointer may lead to just past its array.
        words.retain(|&word| {
            word != 0
                && [word, word - 1].iter().all(|&it| block_at(&blocks, it).is_none())
                && queries::device_at(word).is_some()
        });
        let device_name = queries::device_name(device);
        let state = observer.state();
        Ok(CudaLaunch {
            kernel: chosen.kernel.clone(),
            occurrence: chosen.occurrence,
            thread_id: threads::this_thread(),
            device,
            device_name,
            capability,
            shape: chosen.shape,
            image,
            args,
            attributes,
            blocks,
            undefined: Vec::new(),
            copied: Vec::new(),
            unseen: words,
            textures: state.textures.clone(),
            mapped_tensors,
            accesses: Vec::new(),
        })
    }

    /// # Safety
    /// The launch's `context` is current and idle.
    unsafe fn take_snapshots(
        &self,
        claim: &Claim<'_>,
        mut launch: CudaLaunch,
        context: Handle,
        times: &'static Times,
    ) -> Outcome {
        let observer = self.call.observer;
        observer.add_origins(&mut launch);
        observer.add_accesses(&mut launch);
        observer.doubt_all();
        let len = launch.blocks.iter().map(|it| it.span.len).sum();
        let ready = ReadyLaunch {
            call: self.call,
            stream: self.stream(),
            times,
            context,
            blocks: launch.blocks.clone(),
            reader: BulkReader::prepare(&observer.link.recorder, context, len),
        };
        let (status, obstacle) = between_snapshots(claim, &ready, || Message::BeforeCuda {
            launch: launch.into(),
            trace: observer.state().memory.take_trace(),
        });
        observer.count_launch(status);
        (status, obstacle)
    }
}

/// What the recorder knows the function's module by. It is sent the image the first time.
fn number_of(
    observer: &Observer,
    image: &Arc<Image>,
    function: Function,
    (context, capability): (Handle, u32),
) -> Option<usize> {
    let module = function.module()?;
    if let Some((_, number)) =
        observer.state().images.numbers.get(&module).filter(|(known, _)| Arc::ptr_eq(known, image))
    {
        return *number;
    }
    let allows_cubins = ["CUDA_FORCE_PTX_JIT", "CUDA_FORCE_JIT"]
        .iter()
        .all(|name| env::var_os(name).is_none_or(|it| it != "1"));
    let message = Message::Loaded {
        bytes: image.span()?,
        place: ImagePlace::Cuda { capability, allows_cubins },
    };
    // SAFETY: the recorder asks for the image's bytes, and `to` is in the ring.
    let copy = |from, to| unsafe { host_memory::read(from, to) };
    let source = Readable {
        copy: &copy,
        module: Some(Module { handle: module, context }),
        compile: |text| Driver::found().link(CU_JIT_INPUT_PTX, &[text], &mut [0]).ok(),
        link_parts: &|| image.link_parts(),
        ..Readable::NONE
    };
    let number = observer.link.recorder.converse(source, &message)?;
    observer.state().images.numbers.insert(module, (Arc::clone(image), number));
    number
}

fn block_at(blocks: &[CudaBlock], addr: usize) -> Option<&CudaBlock> {
    blocks[..blocks.partition_point(|it| it.span.addr <= addr)]
        .last()
        .filter(|it| addr - it.span.addr < it.span.len)
}

/// Its stream is live, and its context is current.
struct ReadyLaunch<'a> {
    call: Call<'a>,
    stream: Stream,
    times: &'static Times,
    context: Handle,
    blocks: Vec<CudaBlock>,
    reader: BulkReader,
}

impl Bracketed for ReadyLaunch<'_> {
    type Status = Status;

    fn show_device<T: Wire>(&self, message: &Message) -> Option<T> {
        // The recorder asks for blocks, and else for the variables of the kernel's module.
        let kind_of = |span: Span| {
            block_at(&self.blocks, span.addr).map_or(CudaMemory::Variable, |it| it.kind)
        };
        // SAFETY: the recorder asks for live memory, and `to` is in the ring.
        let copy = |from: Span, to| unsafe {
            // The system cannot read all that the driver pins, such as write-combined memory.
            kind_of(from) == CudaMemory::Pinned && host_memory::read(from, to)
                || read_device(from, to)
        };
        let is_variable = |span| kind_of(span) == CudaMemory::Variable;
        let hash = |spans: &[Span]| self.reader.hash(spans, |span| !is_variable(span), is_variable);
        let source = Readable { copy: &copy, hash: &hash, ..Readable::NONE };
        self.call.observer.link.recorder.converse(source, message)
    }

    fn run(&self) -> Status {
        // SAFETY: this is the launch's stream, and none is being captured.
        unsafe { self.call.forward_timed(self.stream, || Some(self.times)) }
    }

    fn run_to_end(&self) -> (Status, Ending) {
        let observer = self.call.observer;
        let mut events = Events::default();
        // SAFETY: the stream and its context are live.
        let (status, ended, time) = unsafe {
            let (status, timed) = events.surround(self.stream.0, || self.call.forward());
            let ended = observer.wait_until_idle(self.context, || false);
            (status, ended, events.finish(timed))
        };
        let ending = match ended {
            _ if !status.is_success() => Ending::Refused,
            Ok(()) => {
                Ending::Finished(time.inspect(|&time| self.times.add(time)).unwrap_or_default())
            }
            Err(obstacle) => Ending::Lost(obstacle),
        };
        (status, ending)
    }
}
