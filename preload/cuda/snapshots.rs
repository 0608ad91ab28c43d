//! Making a chosen launch alone on its device, with the recorder reading before and after.

use std::env;
use std::sync::Arc;

use super::attributes;
use super::hook::Call;
use super::images::{Entry, Image};
use super::launch::Request;
use super::observer::Observer;
use super::queries::{self, Function, Stream};
use crate::common::bulk_reader::{BulkReader, read_device};
use crate::common::gate::Claim;
use crate::common::recorder::Readable;
use crate::common::{fixed_range, host_memory};
use crate::shared::cuda::Events;
use crate::shared::cuda::{Driver, Handle, Module, Status};
use crate::shared::protocol::{
    CudaBlock, CudaLaunch, CudaMemory, ImagePlace, Message, Obstacle, Span,
};

/// The status of a launch that has been made, and what has kept its output from the recording.
type Outcome = (Status, Option<Obstacle>);

impl Request<'_> {
    /// After an error, the launch is still to be made in the ordinary way.
    pub(super) unsafe fn record(
        &self,
        call: Call<'_>,
        chosen: (&Entry, u64),
        stream: Stream,
    ) -> Result<Outcome, Obstacle> {
        let observer = call.observer;
        let claim = observer.gate.claim().ok_or(Obstacle::Contended)?;
        if observer.is_any_stream_capturing() {
            return Err(Obstacle::Capturing);
        }
        let context = stream.context().ok_or(Obstacle::DeviceFailed)?;
        // SAFETY: the program's stream is live, and so is its context.
        unsafe {
            let mut outcome = Err(Obstacle::DeviceFailed);
            let record = || {
                outcome = self
                    .describe(observer, chosen, context)
                    .and_then(|launch| between_snapshots(call, &claim, launch, (context, stream)));
                Ok(())
            };
            // A kernel that faults may leave the context unable even to be popped.
            Driver::found().in_context(context, record).ok();
            outcome
        }
    }

    /// Waits for the current `context`, and then takes stock.
    unsafe fn describe(
        &self,
        observer: &Observer,
        (entry, occurrence): (&Entry, u64),
        context: Handle,
    ) -> Result<CudaLaunch, Obstacle> {
        if observer.link.welcome.fixed_addresses == Some(true) && fixed_range::was_refused() {
            return Err(Obstacle::NoFixedAddresses);
        }
        let image = entry.image.as_ref().ok_or(Obstacle::UnseenImage)?;
        // SAFETY: the caller's context is live.
        unsafe { observer.waiter.wait_until_idle(context) }?;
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
        let (device_name, kernel, state) =
            (queries::device_name(device), entry.kernel(), observer.state());
        Ok(CudaLaunch {
            kernel,
            occurrence,
            device,
            device_name,
            capability,
            shape: self.shape(),
            image,
            args,
            attributes,
            blocks,
            unseen: words,
            textures: state.textures.clone(),
            mapped_tensors,
        })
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
        compile: |text| Driver::found().compile(text, &mut [0]).ok(),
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

/// # Safety
/// The stream is live, and its context is current and idle.
unsafe fn between_snapshots(
    call: Call<'_>,
    claim: &Claim<'_>,
    launch: CudaLaunch,
    (context, stream): (Handle, Stream),
) -> Result<Outcome, Obstacle> {
    let (observer, recorder, blocks) =
        (call.observer, &call.observer.link.recorder, launch.blocks.clone());
    // SAFETY: the recorder asks for live memory, and `to` is in the ring.
    let copy = |from: Span, to| unsafe {
        // The system cannot read all that the driver pins, such as write-combined memory.
        block_at(&blocks, from.addr).is_some_and(|it| it.kind == CudaMemory::Pinned)
            && host_memory::read(from, to)
            || read_device(from, to)
    };
    // The recorder asks for blocks, and else for the variables of the kernel's module.
    let kind_of =
        |span: Span| block_at(&blocks, span.addr).map_or(CudaMemory::Variable, |it| it.kind);
    let reader = BulkReader::prepare(recorder, context, blocks.iter().map(|it| it.span.len).sum());
    let hash = |spans: &[Span]| {
        reader.hash(
            spans,
            |it| kind_of(it) != CudaMemory::Variable,
            |it| kind_of(it) == CudaMemory::Variable,
        )
    };
    let source = Readable { copy: &copy, hash: &hash, ..Readable::NONE };
    let before = claim.undisturbed(|| {
        let trace = observer.state().memory.take_trace();
        recorder
            .converse::<Option<usize>>(
                source,
                &Message::BeforeCuda { launch: launch.into(), trace },
            )
            .flatten()
    });
    let Some(launch) = before.ok_or(Obstacle::Contended)? else {
        return Ok((call.forward(), None));
    };

    let mut events = Events::default();
    // SAFETY: the caller vouches for the stream and its context.
    let (status, ended, time) = unsafe {
        let (status, timed) = events.surround(stream.0, || call.forward());
        (status, observer.waiter.wait_until_idle(context), events.finish(timed))
    };
    if !status.is_success() {
        recorder.ask::<bool>(&Message::Refused { launch });
        return Ok((status, None));
    }
    let time_ns = time.unwrap_or_default().as_nanos().try_into().unwrap_or(u64::MAX);
    let after = || {
        claim.undisturbed(|| recorder.converse::<bool>(source, &Message::After { launch, time_ns }))
    };
    Ok((status, ended.and_then(|()| after().ok_or(Obstacle::Contended)).err()))
}
