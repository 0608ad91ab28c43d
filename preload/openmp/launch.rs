//! Letting a launch through, or recording it.

use std::env;
use std::ffi::{CStr, c_char, c_int};

use crate::common::choosing::{Answers, Candidate, Chosen, Counted, Identity};
use crate::common::{fixed_range, loader, threads};
use crate::openmp::arguments::Resolver;
use crate::openmp::guest::{self, Guest};
use crate::openmp::map_entry::MapEntry;
use crate::openmp::mapping::Purpose;
use crate::openmp::timing::Timed;
use crate::openmp::{connection, snapshots};
use crate::shared::openmp_abi::{
    KernelArgs, KernelCall, Literals, Location, Maps, NO_TEAMS, flag, version,
};
use crate::shared::protocol::{Launch, Obstacle, Origin, Shape};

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

/// What choosing a launch looks at.
struct Question<'a> {
    request: &'a Request,
    guest: &'a Guest,
    device: i64,
    shape: Shape,
}

impl Candidate for Question<'_> {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn with_answers<T>(&self, use_them: impl FnOnce(&mut Answers) -> T) -> Option<T> {
        let key = (self.request.key, self.request.location.addr(), self.device);
        Some(use_them(self.guest.state().answers.entry(key).or_default()))
    }

    fn identify(&self) -> Option<Identity> {
        let Self { request, guest, .. } = self;
        let kernel = guest.state().images.kernel(request.key, request.location.addr());
        let device = guest.runtime.offloads_to(self.device);
        if kernel.is_none() && device.is_some() {
            guest.count_unseen_launch();
        }
        let host_file = loader::file_at(request.location.addr());
        let origin = Origin { source_file: request.source_file(), host_file };
        Some(Identity { kernel: kernel?, device, origin })
    }
}

impl Request {
    pub(crate) unsafe fn serve(&self, guest: &'static Guest) -> c_int {
        // SAFETY: every layout starts with its version.
        let version = unsafe { self.args.cast::<u32>().read() };
        // SAFETY: the layout is known. It is copied, as the runtime writes to it.
        let mut args = version::KNOWN.contains(&version).then(|| unsafe { self.args.read() });
        if let Some(args) = &mut args {
            // Work that outlived the call would escape the gate. This is a task, so the program goes on.
            args.flags &= !flag::NOWAIT;
        }
        let device = guest.runtime.resolve_device(self.device);
        let counted = guest.link.choose(&Question {
            request: self,
            guest,
            device,
            shape: self.shape(args.as_ref()),
        });
        let device = device.try_into().unwrap_or(-1);
        let timed = Timed { guest, device, kernel: counted.as_ref().and_then(|it| it.row) };
        if let Some(Counted { chosen: Some(chosen), .. }) = &counted {
            // SAFETY: the arguments are a copy of those that the program is launching with.
            let recorded = args
                .ok_or(Obstacle::UnknownVersion { version })
                .and_then(|args| unsafe { self.record(timed, chosen, args) });
            match recorded {
                Ok(status) => return status,
                Err(obstacle) => guest.link.report(chosen, obstacle),
            }
        }
        let _pass = guest.gate().pass();
        let (maps, count) = args.map_or((Maps::NONE, 0), |args| (args.maps, args.count));
        let mut copy = args;
        let passed = copy.as_mut().map_or(self.args, std::ptr::from_mut);
        // SAFETY: the call is the program's own.
        unsafe {
            let launch = || Purpose::Unseen.during(|| self.launch_with(passed));
            let (status, _) = guest.in_construct(maps, count, || timed.run(launch));
            guest.follow_launch(device, args.as_ref());
            status
        }
    }

    unsafe fn launch_with(&self, args: *mut KernelArgs) -> c_int {
        // SAFETY: the call is the program's own, with its arguments or an equivalent copy.
        unsafe {
            (self.launch)(self.location, self.device, self.teams, self.threads, self.key, args)
        }
    }

    fn shape(&self, args: Option<&KernelArgs>) -> Shape {
        let mut shape = args.map_or_else(Shape::default, |args| Shape {
            teams: args.teams,
            threads: args.threads,
            dynamic_memory: args.dynamic_memory,
        });
        // The runtime takes the sizes from the arguments. The call's own may be their products.
        if args.is_none() || self.teams == NO_TEAMS {
            shape.teams[0] = self.teams;
        }
        shape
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
        timed: Timed,
        chosen: &Chosen,
        args: KernelArgs,
    ) -> Result<c_int, Obstacle> {
        let Timed { guest, device, .. } = timed;
        let runtime = &guest.runtime;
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
            .ok_or_else(|| connection::obstacle().unwrap_or(Obstacle::UnknownImage))?;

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
        let apply = |step| unsafe {
            let call = || args.maps.apply(step, self.location, device.into(), args.count);
            guest.in_construct(args.maps, args.count, call);
        };
        // SAFETY: the entries and the arrays are the program's own.
        let arguments = unsafe {
            resolver.copy_private(&entries)?;
            guest
                .follow_mapping(device.into(), args.maps, args.count, || apply(runtime.data_begin));
            resolver.resolve(entries)
        };
        let words: Vec<_> = arguments.iter().map(|argument| argument.word).collect();
        let launch = Launch {
            kernel: chosen.kernel.clone(),
            occurrence: chosen.occurrence,
            thread_id: threads::this_thread(),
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
            accesses: Vec::new(),
        };
        let run = || {
            let mut literals = Literals::new(words.clone(), args.version);
            // SAFETY: the kernel gets the words that it would have got.
            timed.run(|| unsafe { self.launch_with(&mut literals.replace_args_of(args)) })
        };
        let (status, obstacle) = snapshots::take(guest, &claim, launch, &run);
        // SAFETY: the arguments are the program's own, and this is its call.
        unsafe { guest.follow_launch(device, Some(&args)) };
        if let Some(obstacle) = obstacle.or(resolver.obstacle) {
            guest.link.report(chosen, obstacle);
        }
        apply(runtime.data_end);
        // The private copies are freed under the claim.
        drop(resolver);
        Ok(status)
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
        (connection::has_ended(), Obstacle::ToolEnded),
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
