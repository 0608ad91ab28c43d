//! Letting a launch through, or recording it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::env;
use std::ffi::{CStr, c_char, c_int};
use std::time::Instant;

use crate::common::bulk_reader::BulkReader;
use crate::common::fixed_range;
use crate::common::gate::Claim;
use crate::common::host_memory;
use crate::common::recorder::Readable;
use crate::openmp::arguments::{MapEntry, Resolver};
use crate::openmp::guest::{self, Guest};
use crate::openmp::mapping::Purpose;
use crate::openmp::{timing, tool};
use crate::shared::cuda::Driver;
use crate::shared::cuda_plugin;
use crate::shared::openmp_abi::{
    KernelArgs, KernelCall, Literals, Location, Maps, NO_TEAMS, flag, version,
};
use crate::shared::protocol::{Choice, Kernel, Launch, Message, Obstacle, Shape, Span};
use crate::shared::wire::Wire;

/// A call of `__tgt_target_kernel`. The safety contract of all methods is that it is a valid one.
pub(crate) struct Request {
    pub(crate) launch: KernelCall,
    pub(crate) location: Location,
    pub(crate) device: i64,
    pub(crate) teams: i32,
    pub(crate) threads: i32,
    pub(crate) key: usize,
    pub(crate) args: *mut KernelArgs,
}

/// A launch that the recorder wants.
struct Chosen {
    kernel: Kernel,
    occurrence: u64,
    device: u32,
    shape: Shape,
}

impl Request {
    pub(crate) unsafe fn serve(&self, guest: &Guest) -> c_int {
        // SAFETY: every layout starts with its version.
        let version = unsafe { self.args.cast::<u32>().read() };
        // SAFETY: the layout is known. It is copied, as the runtime writes to it.
        let mut args = version::KNOWN.contains(&version).then(|| unsafe { self.args.read() });
        if let Some(args) = &mut args {
            // Work that outlived the call would escape the gate. This is a task, so the program goes on.
            args.flags &= !flag::NOWAIT;
        }
        let (counter, chosen) = self.choose(guest, args.as_ref()).unzip();
        if let Some(chosen) = chosen.flatten() {
            // SAFETY: the arguments are a copy of those that the program is launching with.
            let recorded = args
                .ok_or(Obstacle::UnknownVersion { version })
                .and_then(|args| unsafe { self.record(guest, &chosen, args) });
            match recorded {
                Ok(status) => return status,
                Err(obstacle) => chosen.report(guest, obstacle),
            }
        }
        let _pass = guest.gate().pass();
        let mut copy = args;
        let passed = copy.as_mut().map_or(self.args, std::ptr::from_mut);
        // SAFETY: the call is the program's own.
        unsafe {
            let launch = || Purpose::Unseen.during(|| self.launch_with(passed));
            let status =
                counter.and_then(|it| guest.link.sample(it)).map_or_else(launch, |sample| {
                    let device = guest.runtime.resolve_device(self.device).try_into().unwrap_or(-1);
                    let (status, time) = timing::time(guest, device, launch);
                    if status == 0 {
                        sample.add(guest.recorder.counters(), time);
                    }
                    status
                });
            guest.follow_launch(args.as_ref());
            status
        }
    }

    unsafe fn launch_with(&self, args: *mut KernelArgs) -> c_int {
        // SAFETY: the call is the program's own, with its arguments or an equivalent copy.
        unsafe {
            (self.launch)(self.location, self.device, self.teams, self.threads, self.key, args)
        }
    }

    /// Counts the launch, and returns its counter. Only now and then does that take a word with the recorder.
    fn choose(&self, guest: &Guest, args: Option<&KernelArgs>) -> Option<(usize, Option<Chosen>)> {
        let mut shape = args.map_or_else(Shape::default, |args| Shape {
            teams: args.teams,
            threads: args.threads,
            dynamic_memory: args.dynamic_memory,
        });
        // The runtime takes the sizes from the arguments. The call's own may be their products.
        if args.is_none() || self.teams == NO_TEAMS {
            shape.teams[0] = self.teams;
        }
        let (location, device) = (self.location.addr(), guest.runtime.resolve_device(self.device));
        let key = (self.key, location, device, shape);

        let mut state = guest.state();
        if let Some(choice) =
            state.choices.get(&key).filter(|choice| guest.recorder.count_without_asking(choice))
        {
            return Some((choice.counter, None));
        }
        let kernel = state.images.kernel(self.key, location);
        drop(state);
        let device = guest.runtime.offloads_to(device);
        if kernel.is_none() && device.is_some() {
            guest.count_unseen_launch();
        }
        let kernel = kernel?;
        let choice: Choice = guest.recorder.ask(&Message::Choose {
            kernel: kernel.clone(),
            device,
            shape,
            source_file: self.source_file(),
        })?;
        guest.state().choices.insert(key, choice);
        Some((
            choice.counter,
            device.filter(|_| choice.record).map(|device| Chosen {
                kernel,
                occurrence: choice.occurrence,
                device,
                shape,
            }),
        ))
    }

    /// With debug information, the location has a text like `;file;function;line;column;;`.
    fn source_file(&self) -> Option<String> {
        /// `ident_t`
        #[repr(C)]
        struct Identity {
            numbers: [u32; 4],
            text: *const c_char,
        }
        // SAFETY: the compiler passes null or a constant of that type, whose text is null or a C string.
        let text = unsafe {
            CStr::from_ptr(
                self.location.cast::<Identity>().as_ref().filter(|it| !it.text.is_null())?.text,
            )
        };
        let text = text.to_string_lossy();
        Some(text.strip_prefix(';')?.rsplitn(6, ';').nth(5)?.to_owned())
            .filter(|file| file != "unknown")
    }

    /// Returns the launch's status. After an error, it is still to be made in the ordinary way.
    unsafe fn record(
        &self,
        guest: &Guest,
        chosen: &Chosen,
        args: KernelArgs,
    ) -> Result<c_int, Obstacle> {
        let (runtime, device) = (&guest.runtime, chosen.device.cast_signed());
        // SAFETY: the arrays of the arguments are the program's, and stay valid during its call.
        let mut entries = unsafe { MapEntry::list(args.maps, args.count) };
        if args.version == version::HIDDEN_LAST {
            entries
                .pop()
                .filter(MapEntry::is_placeholder)
                .ok_or(Obstacle::UnknownVersion { version: args.version })?;
        }
        check_is_understood(guest, &args, &entries)?;
        let claim = guest.gate().claim().ok_or(Obstacle::Contended)?;
        // SAFETY: there are no entries. This makes the device load its images.
        unsafe { Maps::NONE.apply(runtime.data_begin, self.location, device.into(), 0) };
        let (images, is_host) = guest
            .images_for(device, self.key)
            .ok_or_else(|| tool::obstacle().unwrap_or(Obstacle::UnknownImage))?;

        if !is_host && fixed_range::was_refused() {
            return Err(Obstacle::NoFixedAddresses);
        }

        if guest.is_zero_copy(self.location, device) {
            return Err(Obstacle::ZeroCopy);
        }

        let mut resolver = Resolver::new(guest, self.location, device);
        if resolver.will_be_refused(&entries) {
            return Err(Obstacle::BadMapping);
        }
        // SAFETY: these are the runtime's own steps, with the program's own arrays.
        let arguments = unsafe {
            resolver.copy_private(&entries)?;
            let begin =
                || args.maps.apply(runtime.data_begin, self.location, device.into(), args.count);
            guest.follow_mapping(device.into(), args.maps, args.count, begin);
            resolver.resolve(entries)
        };
        let mut literals =
            Literals::new(arguments.iter().map(|argument| argument.word).collect(), args.version);
        let launch = Launch {
            kernel: chosen.kernel.clone(),
            occurrence: chosen.occurrence,
            runtime: runtime.path.clone(),
            device: chosen.device,
            shape: chosen.shape,
            trip_count: args.trip_count,
            version: args.version,
            flags: args.flags,
            args: arguments,
            images,
            allocations: Vec::new(),
            environment: settings(),
            thread: is_host.then(|| runtime.this_thread()),
        };
        // SAFETY: the kernel gets the words that it would have got.
        let run = || unsafe { self.launch_with(&mut literals.replace_args_of(args)) };
        let (status, obstacle) = between_snapshots(guest, &claim, launch, run);
        // SAFETY: the arguments are the program's own, and this is its call.
        unsafe { guest.follow_launch(Some(&args)) };
        if let Some(obstacle) = obstacle.or(resolver.obstacle) {
            chosen.report(guest, obstacle);
        }
        // SAFETY: this ends what was begun above.
        unsafe { args.maps.apply(runtime.data_end, self.location, device.into(), args.count) };
        // The private copies are freed under the claim.
        drop(resolver);
        Ok(status)
    }
}

impl Chosen {
    fn report(&self, guest: &Guest, obstacle: Obstacle) {
        guest
            .recorder
            .ask::<bool>(&Message::Failed { kernel: self.kernel.symbol.clone(), obstacle });
    }
}

fn check_is_understood(
    guest: &Guest,
    args: &KernelArgs,
    entries: &[MapEntry],
) -> Result<(), Obstacle> {
    let flags = args.flags & !flag::PASSED_ON;
    let bits = entries.iter().fold(0, |bits, entry| bits | entry.unknown_bits());
    let state = guest.state();
    let obstacles = [
        (state.images.needs_unified_memory, Obstacle::UnifiedMemory),
        (tool::has_ended(), Obstacle::ToolEnded),
        (flags != 0, Obstacle::UnknownFlags { flags }),
        (bits != 0, Obstacle::UnknownMapType { bits }),
        (state.is_logging, Obstacle::Logging),
        (guest::is_calling(), Obstacle::Nested),
    ];
    obstacles
        .into_iter()
        .find(|&(applies, _)| applies)
        .map_or(Ok(()), |(_, obstacle)| Err(obstacle))
}

/// Runs the kernel whatever happens, and lets the recorder read the device before and after.
fn between_snapshots(
    guest: &Guest,
    claim: &Claim<'_>,
    mut launch: Launch,
    run: impl FnOnce() -> c_int,
) -> (c_int, Option<Obstacle>) {
    let (device, is_host) = (launch.device.cast_signed(), launch.thread.is_some());
    let (frees, allocations) = (guest.state().memory.frees(), RefCell::default());
    let reader = guest.context_of(device).map(|context| {
        let len = guest.state().memory.of_device(device).iter().map(|it| it.span.len).sum();
        BulkReader::prepare(guest.recorder, context, len)
    });
    let before = claim.undisturbed(|| {
        let mut state = guest.state();
        launch.allocations = state.memory.of_device(device);
        allocations
            .replace(launch.allocations.iter().map(|it| (it.span.addr, it.is_foreign)).collect());
        let message = Message::Before { launch: launch.into(), trace: state.memory.take_trace() };
        drop(state);
        show_device::<Option<usize>>(
            guest,
            (device, is_host),
            reader.as_ref(),
            &allocations.borrow(),
            &message,
        )
        .flatten()
    });

    let start = Instant::now();
    let (status, on_device) = cuda_plugin::time_kernel(run);
    let time = on_device.ok().flatten().unwrap_or_else(|| start.elapsed());
    let time_ns = time.as_nanos().try_into().unwrap_or(u64::MAX);

    let is_whole = before.is_some_and(|number| {
        number.is_none_or(|launch| {
            let after = || {
                show_device::<bool>(
                    guest,
                    (device, is_host),
                    reader.as_ref(),
                    &allocations.borrow(),
                    &Message::After { launch, time_ns },
                )
            };
            guest.state().memory.frees() == frees && claim.undisturbed(after).is_some()
        })
    });
    (status, (!is_whole).then_some(Obstacle::Contended))
}

/// Holds a conversation in which the recorder reads a device. `is_foreign` has the address of each allocation there.
fn show_device<T: Wire>(
    guest: &Guest,
    (device, is_host): (c_int, bool),
    reader: Option<&BulkReader>,
    is_foreign: &HashMap<usize, bool>,
    message: &Message,
) -> Option<T> {
    // SAFETY: the recorder asks for live allocations and images, and `to` is in the ring.
    let copy = |from, to| unsafe {
        let otherwise = || {
            if is_host { host_memory::read(from, to) } else { guest.runtime.read(device, from, to) }
        };
        reader.and_then(|it| it.copy(from, to)).unwrap_or_else(otherwise)
    };
    let source = Readable { copy: &copy, ..Readable::NONE };
    let Some((reader, context)) = reader.zip(guest.context_of(device)) else {
        return guest.recorder.converse(source, message);
    };
    // The program may have freed foreign memory. What is no allocation is a global.
    let hash = |spans: &[Span]| {
        reader.hash(
            spans,
            |it| is_foreign.get(&it.addr) == Some(&false),
            |it| !is_foreign.contains_key(&it.addr),
        )
    };
    // SAFETY: the plugin keeps its contexts for as long as it can launch.
    unsafe {
        Driver::found().in_context(context, || {
            Ok(guest.recorder.converse(Readable { hash: &hash, ..source }, message))
        })
    }
    .ok()?
}

/// The variables that may be the runtime's. A wrapper script may have set them, so the recorder cannot know.
fn settings() -> Vec<(String, String)> {
    let variables = env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    variables
        .filter(|(name, _)| {
            ["OMP_", "KMP_", "LIBOMPTARGET_"].iter().any(|prefix| name.starts_with(prefix))
        })
        .collect()
}
