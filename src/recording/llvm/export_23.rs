//! What the tool of LLVM 23 needs of a launch, where that differs from earlier ones. An error is the reason why it cannot have it.

use crate::image::ImageKind;
use crate::model::{Convention, Geometry};
use crate::openmp::{Generation, KernelEnvironment};
use crate::recording::Launch;

/// The tool maps its arena, which therefore starts and ends at a multiple of this.
pub(super) const PAGE: u64 = 2 << 20;

/// Where LLVM's recorder puts its arena on NVIDIA's GPUs.
pub(super) const USUAL_BASE: i64 = 0x1539_4000_0000;

/// The tool launches exactly these teams and threads. For clauses, which may be 0, any sizes that they allow will do.
pub(super) fn exact_sizes(
    launch: &Launch,
    image: &[u8],
    teams: u32,
    threads: u32,
) -> Result<(u32, u32), &'static str> {
    const USUAL_THREADS: u32 = 128;
    if matches!(launch.geometry(), Geometry::Grid(_)) {
        return Ok((teams, threads));
    }
    let environment = environment(launch, image);
    let (most, main_warp) =
        environment.map_or((None, 0), |it| (it.max_threads, it.main_warp(ImageKind::of(image))));
    let workers = if threads == 0 { USUAL_THREADS } else { threads };
    let threads = workers.saturating_add(main_warp).min(most.unwrap_or(u32::MAX));
    if threads <= main_warp {
        return Err(
            "its kernel has no room for threads besides its main warp; use the native format",
        );
    }
    // A kernel that was compiled without its loop needs a thread for each iteration.
    let rounds = launch.openmp.trip_count.unwrap_or(1).div_ceil(threads.into());
    Ok((
        if teams == 0 {
            rounds.try_into().unwrap_or(i32::MAX).max(1).unsigned_abs()
        } else {
            teams
        },
        threads,
    ))
}

/// The tool passes each slot as one parameter.
pub(super) fn slots(launch: &Launch, image: &[u8]) -> Result<Vec<u64>, &'static str> {
    let (words, generation): (Vec<_>, _) =
        (launch.current_parameters().words().collect(), launch.generation_of(image));
    match launch.convention() {
        Convention::OpenMp if generation.is_some_and(|it| it != Generation::Clang23) => Err(
            "its kernel is from a clang before 23, which the runtime of LLVM 23 refuses; use llvm18",
        ),
        Convention::OpenMp
            if ImageKind::of(image) == ImageKind::NATIVE
                && Generation::of(image, launch.entry()) != generation =>
        {
            Err(
                "its image does not say that it is from clang 23, and nor could these files; build it without -fno-ident",
            )
        }
        Convention::OpenMp if launch.includes_hidden_arg() => Ok(words),
        Convention::OpenMp
            if environment(launch, image).is_some_and(|it| it.reduction_size > 0) =>
        {
            Err(
                "its reduction across teams needs memory of the runtime's, which was not recorded; use the native format",
            )
        }
        // This value says that there is no launch environment.
        Convention::OpenMp => Ok([words, vec![u64::MAX]].concat()),
        Convention::Grid if launch.attributes().is_some() => Err(
            "it is from a CUDA program, whose attributes and parameters that layout cannot hold; use the native format",
        ),
        Convention::Grid if ImageKind::of(image) == ImageKind::NATIVE => Err(
            "its kernel is called once for each thread on the host, which that layout cannot say; record it on a GPU",
        ),
        Convention::Grid if words.len() > launch.current_parameters().len() => {
            Err("a parameter has more than 8 bytes; use the native format")
        }
        Convention::Grid => Ok(words),
    }
}

fn environment(launch: &Launch, image: &[u8]) -> Option<KernelEnvironment> {
    KernelEnvironment::read(image, launch.entry()).ok()?
}
