//! Saying why launches were not recorded, and what to do about it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::process::Pid;

use super::choices::Choices;
use super::{Capture, KernelSummary, Rule};
use crate::error::{Error, Setting};
use crate::names::KernelInfo;
use crate::recording::llvm::ReportRow;
use crate::shared::board::Missed;
use crate::shared::protocol::Obstacle;

const GRAPHS_OFF: &str = "turn graphs off: for PyTorch, use neither `torch.cuda.graph` nor the compile modes `reduce-overhead` and \
    `max-autotune`; for vLLM, pass --enforce-eager; for llama.cpp, set GGML_CUDA_DISABLE_GRAPHS=1; for JAX, set \
    XLA_FLAGS=--xla_gpu_enable_command_buffer= and, lest most of the GPU's memory be recorded, XLA_PYTHON_CLIENT_PREALLOCATE=false";

/// What kept a chosen launch out of the recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cause {
    InProgram(Obstacle),
    TooLarge,
}

/// Each cause is reported once, however many launches it has hit.
#[derive(Default)]
pub(super) struct Problems {
    /// The first kernel that each has hit, and the number of launches.
    causes: BTreeMap<Cause, (String, u64)>,
    largest_snapshot: u64,
    errors: Vec<Error>,
}

impl Problems {
    pub(super) fn add(&mut self, kernel: &str, cause: Cause) {
        self.causes.entry(cause).or_insert_with(|| (kernel.to_owned(), 0)).1 += 1;
    }

    pub(super) fn add_too_large(&mut self, kernel: &str, size: u64) {
        self.largest_snapshot = self.largest_snapshot.max(size);
        self.add(kernel, Cause::TooLarge);
    }

    pub(super) fn add_error(&mut self, error: Error) {
        let text = error.to_string();
        if !self.errors.iter().any(|known| known.to_string() == text) {
            self.errors.push(error);
        }
    }

    pub(super) fn into_errors(self, settings: &Capture) -> Vec<Error> {
        let causes = self.causes.into_iter().map(|(cause, (kernel, count))| {
            let kernel = label(&kernel);
            let launches = match count {
                1 => format!("a launch of {kernel} was"),
                _ => format!("{count} launches, the first of {kernel}, were"),
            };
            let (explanation, setting) = match cause {
                Cause::InProgram(obstacle) => (explain(obstacle, settings), setting_for(obstacle)),
                Cause::TooLarge => (format!(
                    "the device held up to {} bytes, and the limit is {}; raise or remove the memory size, which \
                     LIBOMPTARGET_RECORD_MEMSIZE or LIBOMPTARGET_RR_DEVMEM_SIZE may have set",
                    self.largest_snapshot, settings.memory_size), Some(Setting::MemorySize)),
            };
            Error::NotCaptured { reason: format!("{launches} not recorded: {explanation}"), setting }
        });
        self.errors.into_iter().chain(causes).collect()
    }
}

impl Error {
    /// For a cause that no setting removes.
    pub(super) fn not_captured(reason: impl Into<String>) -> Self {
        Self::NotCaptured { reason: reason.into(), setting: None }
    }
}

fn label(symbol: &str) -> String {
    KernelInfo::of_symbol(symbol).short_name()
}

/// For the launches that have an input, and lack the output that was wanted.
pub(super) fn explain_incomplete(launches: &BTreeSet<usize>, rows: &[ReportRow]) -> Option<Error> {
    let first = *launches.first()?;
    let first = format!("launch {first} ({})", label(&rows[first].kernel));
    let subject = match launches.len() - 1 {
        0 => format!("{first} is"),
        more => format!("{first} and {more} more are"),
    };
    let reason = format!(
        "{subject} incomplete: the kernel did not end, or its output could not be stored; replay without verifying, or record again"
    );
    Some(Error::not_captured(reason))
}

/// For the launches of which the recorder was never told.
pub(super) fn explain_missed(missed: &Missed) -> Vec<Error> {
    const WENT_ROUND: &str =
        "the preloaded library; open no library that has kernels with RTLD_DEEPBIND";
    let read = |counter: &AtomicU64| counter.load(Ordering::Relaxed);
    let [code, launches, runtimes] =
        [&missed.lost_contact, &missed.unseen_launches, &missed.unseen_runtimes].map(read);
    let mut reasons = Vec::new();
    if let Ok(code @ 1..) = code.try_into() {
        reasons.push(format!(
            "launches may be missing, as the program could not always reach the recorder: {}; leave it a free descriptor (ulimit -n), and let it keep its user",
            io::Error::from_raw_os_error(code)
        ));
    }
    reasons.extend(match launches {
        0 => None,
        1 => Some(format!("a launch was not recorded: it went round {WENT_ROUND}")),
        _ => Some(format!("{launches} launches were not recorded: they went round {WENT_ROUND}")),
    });
    reasons.extend((runtimes > 0).then(|| format!("launches may be missing, as a process loaded the offload runtime or used the CUDA driver, and all its calls went round {WENT_ROUND}")));
    reasons.extend((read(&missed.rival_look_ups) > 0).then(|| {
        "launches may be missing, as the program or a library before ours has a `dlsym` of its own, which may hand out the CUDA driver's \
         functions past ours; preload such a library with LD_PRELOAD, set outside offload-rr".to_owned()
    }));
    let [graphs, obsolete, unknown] =
        [&missed.graph_launches, &missed.obsolete_launches, &missed.unknown_launch_calls].map(read);
    let were = |count| {
        if count == 1 { "1 launch was".to_owned() } else { format!("{count} launches were") }
    };
    reasons.extend((graphs > 0).then(|| {
        format!("{} of a CUDA graph, whose kernels are not recorded; {GRAPHS_OFF}", were(graphs))
    }));
    reasons.extend((obsolete > 0).then(|| format!(
        "{} not recorded, being made by cuLaunch, cuLaunchGrid or cuLaunchCooperativeKernelMultiDevice; use cuLaunchKernel", were(obsolete)
    )));
    reasons.extend((unknown > 0).then(|| {
        "launches may be missing, as the program has used a way of launching that is newer than CUDA 13.0; build it with that, or update offload-rr".to_owned()
    }));
    reasons.into_iter().map(Error::not_captured).collect()
}

/// For work that a thread gave to another stream, and would have given while a recorded kernel ran.
pub(super) fn explain_held_back(missed: &Missed, settings: &Capture) -> Option<Error> {
    let reason = format!(
        "the program's result may have changed: its work on another stream came over {:?} late, as its thread had to wait for a recorded \
         kernel, which may have been waiting for that work; if this program's kernels wait for no other stream, allow for longer",
        settings.hold
    );
    let error = Error::NotCaptured { reason, setting: Some(Setting::Patience) };
    (missed.held_back.load(Ordering::Relaxed) > 0).then_some(error)
}

/// For a profile. In a recording, each chosen launch reports this.
pub(super) fn explain_untold(missed: &Missed) -> Option<Error> {
    const REASON: &str = "OpenMP's copies were not seen, and its kernels may have no times, as the runtime did not call our OMPT tool; \
        unset OMP_TOOL and OMP_TOOL_LIBRARIES, and run the program without a tool of its own and without a hard pause";
    (missed.untold_launches.load(Ordering::Relaxed) > 0).then(|| Error::not_captured(REASON))
}

/// For a process that has used a device or its runtime, and outlives the program.
pub(super) fn explain_left_running(process: Pid) -> Error {
    Error::not_captured(format!(
        "launches may be missing, as process {} was still running when the program had ended; let the program or its script wait for what it starts in the background",
        process.as_raw_pid()
    ))
}

fn explain(obstacle: Obstacle, settings: &Capture) -> String {
    const KNOWN_COMPILERS: &str = "so it ran untouched; build the program with clang 19 to 23";
    match obstacle {
        Obstacle::UnifiedMemory => "the program requires unified shared memory, so its kernels may use any memory of the host; \
            build it without `requires unified_shared_memory` and -fopenmp-force-usm, and map the data".to_owned(),
        Obstacle::ZeroCopy => "the runtime gives kernels the host's own memory (zero-copy), so they may use any of it, as with unified shared \
            memory; set HSA_XNACK=0, and unset OMPX_APU_MAPS".to_owned(),
        Obstacle::ToolEnded => "the OpenMP runtime had been shut down, as by a hard pause, and no longer tells of allocations; \
            choose an earlier launch, or use `omp_pause_soft`".to_owned(),
        Obstacle::NoTool => "the runtime made no OMPT connection, through which allocations become known; \
            unset OMP_TOOL, and use a libomp and a libomptarget that were built with OMPT".to_owned(),
        Obstacle::OtherTool => "the program has an OMPT tool of its own, and a process can have only one; \
            unset OMP_TOOL_LIBRARIES, or run it without the profiler, ThreadSanitizer or the `ompt_start_tool` that it links".to_owned(),
        Obstacle::UnknownVersion { version } => format!("its arguments have the unknown version {version}, {KNOWN_COMPILERS}"),
        Obstacle::UnknownFlags { flags } => format!("it has the unknown flags {flags:#x}, {KNOWN_COMPILERS}"),
        Obstacle::UnknownMapType { bits } => format!("an argument has the unknown map-type bits {bits:#x}, {KNOWN_COMPILERS}"),
        Obstacle::UnknownImage => "the runtime did not report loading the kernel's image on that device; \
            check that the program has an image for it, and uses the runtime of LLVM 19 to 23".to_owned(),
        Obstacle::Nested => "the thread was in the middle of another kernel; choose another launch".to_owned(),
        Obstacle::Contended => format!(
            "it did not have the device to itself: other work was let through after {:?}, since a running kernel may be waiting for that, \
             and would compute something else without it; if this program's kernels wait for no other thread or stream, wait longer",
            settings.hold
        ),
        Obstacle::NoDeviceMemory => "its private arguments could not be copied to the device; free some device memory".to_owned(),
        Obstacle::BadMapping => "its `map` clauses ask for data that is not present, or that reaches beyond what is mapped; \
            see the runtime's own message".to_owned(),
        Obstacle::NoFixedAddresses => "the driver did not grant the fixed range of addresses, or this libomptarget is linked \
            against the driver; let that choose them".to_owned(),
        Obstacle::Busy => format!(
            "it or earlier work on its GPU had not ended after {:?}, so its input or its output is missing; a kernel that waits for \
             the program or for a peer cannot be recorded; for a long kernel, wait longer",
            settings.patience
        ),
        Obstacle::DeviceFailed => "the driver reported an error, as it does once a kernel has faulted; \
            if this launch's input was stored, replay it to see the fault".to_owned(),
        Obstacle::Capturing => format!("another stream was being captured into a graph, which a copy would have spoilt; choose a later launch, or {GRAPHS_OFF}"),
        Obstacle::UnknownAttribute { id } => format!("it has the launch attribute {id}, which is newer than CUDA 13.0 and may affect its result; launch without it"),
        Obstacle::UnknownArguments => "its arguments are in an unknown form, or nothing tells their sizes; use a driver for CUDA 12.4 or later".to_owned(),
        Obstacle::UnseenImage => "its image was not seen being loaded, or cannot be read; \
            build with CUDA 12 or later, open no library that has kernels with RTLD_DEEPBIND, and close none while its kernels are in use".to_owned(),
        Obstacle::Logging => "the runtime logs its steps, and recording would change that output; \
            unset LIBOMPTARGET_INFO, and do not call `__tgt_set_info_flag`".to_owned(),
    }
}

fn setting_for(obstacle: Obstacle) -> Option<Setting> {
    match obstacle {
        Obstacle::Nested | Obstacle::Capturing => Some(Setting::Skip),
        Obstacle::Contended | Obstacle::Busy => Some(Setting::Patience),
        Obstacle::NoFixedAddresses => Some(Setting::FixedAddresses),
        _ => None,
    }
}

/// For a run in which no kernel ran on any device. `totals` are those of [`Choices::totals`].
pub(super) fn explain_no_launch(has_runtime: bool, totals: [u64; 3]) -> Option<String> {
    Some(match totals {
        _ if !has_runtime => "no offload runtime was loaded, and the CUDA driver was not used; check that the program finds a GPU; for OpenMP, build it with clang, -fopenmp and -fopenmp-targets or \
            --offload-arch, link libomptarget dynamically, and let containers and statically linked wrappers keep LD_PRELOAD and OFFLOAD_RR_CAPTURE".to_owned(),
        [0, 0, 0] => "no kernel was launched; run the program with an input that reaches a kernel or a `target` region".to_owned(),
        [0, 0, count] => format!(
            "no kernel was launched on a device: all {count} launches fell back to the host; check OMP_TARGET_OFFLOAD, \
             OMP_DEFAULT_DEVICE, and that the program has an image for a device of this machine"
        ),
        _ => return None,
    })
}

/// For a run in which no launch was even chosen.
pub(super) fn explain_nothing_chosen(
    settings: &Capture,
    has_runtime: bool,
    choices: &Choices,
    totals: [u64; 3],
) -> Error {
    let (reason, setting) = match (explain_no_launch(has_runtime, totals), totals, settings.device)
    {
        (Some(reason), ..) => (reason, None),
        (_, [0, count, _], Some(device)) => (
            format!(
                "no kernel was launched on device {device}, and {count} on others; check LIBOMPTARGET_RECORD_DEVICE, or choose another"
            ),
            Some(Setting::DeviceIndex),
        ),
        _ if !choices.has_wanted_kernel() => (
            "no kernel that was launched matches; choose one of them".to_owned(),
            Some(Setting::Kernel),
        ),
        _ if settings.selection.limit == Some(0) => {
            ("the limit is 0 launches; raise it".to_owned(), Some(Setting::Limit))
        }
        _ if settings.configurations == Some(0) => {
            ("no configuration may be recorded; allow at least 1".to_owned(), None)
        }
        _ if !settings.skips.is_empty() => (
            "no wanted kernel was launched more often than is skipped; skip fewer launches"
                .to_owned(),
            Some(Setting::Skip),
        ),
        _ => (
            format!(
                "no wanted kernel was launched more than {} times; skip fewer launches",
                settings.selection.skip
            ),
            Some(Setting::Skip),
        ),
    };
    Error::NotCaptured { reason: format!("nothing was recorded: {reason}"), setting }
}

/// For a skip, a limit or a period whose kernels the program does not have. What was recorded is then not what was meant.
pub(super) fn explain_unused_rules(settings: &Capture, kernels: &[KernelSummary]) -> Vec<Error> {
    let explain = |(rules, setting): (&[Rule], Setting)| {
        let (_, launches) = rules
            .iter()
            .find(|(matches, _)| !kernels.iter().any(|it| matches(&it.total().into())))?;
        let number = if *launches == u64::MAX { "all".to_owned() } else { launches.to_string() };
        let reason = format!(
            "the number {number} is meant for some kernels, and none that was launched matches; name one of them"
        );
        Some(Error::NotCaptured { reason, setting: Some(setting) })
    };
    [
        (&settings.skips[..], Setting::Skip),
        (&settings.limits[..], Setting::Limit),
        (&settings.periods[..], Setting::Every),
    ]
    .into_iter()
    .filter_map(explain)
    .collect()
}
