//! A GPU simulated on the CPU, strictly, since it stands in for hardware. `README.md` describes it.
//!
//! The functions here have the meanings of CUDA's driver API. Pointers come from C callers, and
//! their contracts are those of the vendors' headers.
#![expect(unsafe_code, reason = "this is a C library")]
#![allow(
    clippy::missing_safety_doc,
    clippy::missing_errors_doc,
    clippy::missing_panics_doc,
    clippy::cast_possible_truncation,
    reason = "the vendors' documentation gives the contracts, on 64-bit targets"
)]

pub mod code_object;
pub mod control;
pub mod device;
pub mod graph;
mod image;
pub mod launch;
pub mod library;
pub mod memory;
pub mod module;
pub mod stream;
pub mod transfer;
pub mod virtual_memory;

use std::collections::BTreeMap;
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, OnceLock};

/// A driver's status code. CUDA and HIP number them alike.
pub type Status = u32;
/// What a call gives.
pub type Outcome<T = ()> = Result<T, Status>;
/// A context, stream, event, module or function.
pub type Handle = usize;

/// The call's arguments are wrong.
pub const INVALID_VALUE: Status = 1;
const OUT_OF_MEMORY: Status = 2;
const NOT_INITIALISED: Status = 3;
const NO_DEVICE: Status = 100;
const INVALID_DEVICE: Status = 101;
const INVALID_IMAGE: Status = 200;
const INVALID_CONTEXT: Status = 201;
const NO_BINARY_FOR_GPU: Status = 209;
const INVALID_HANDLE: Status = 400;
const NOT_FOUND: Status = 500;
const NOT_READY: Status = 600;

/// Whose rules apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    /// NVIDIA's.
    Cuda,
    /// AMD's.
    Hip,
}

static VENDOR: OnceLock<Vendor> = OnceLock::new();

fn is_hip() -> bool {
    VENDOR.get() == Some(&Vendor::Hip)
}

#[derive(Default)]
struct State {
    settings: control::Settings,
    is_initialised: bool,
    calls: Vec<&'static str>,
    launches: Vec<String>,
    last_handle: Handle,
    /// How often each device's primary context is retained.
    retained: BTreeMap<usize, u32>,
    blocks: BTreeMap<usize, memory::Block>,
    virtual_memory: virtual_memory::Tables,
    streams: BTreeMap<Handle, stream::Stream>,
    events: BTreeMap<Handle, stream::Event>,
    modules: BTreeMap<Handle, module::Module>,
    functions: BTreeMap<Handle, module::Function>,
    libraries: library::Tables,
    graphs: graph::Tables,
    /// How many there have been. Their handles count from 1.
    textures: u64,
    /// Those that have been set, by their numbers.
    limits: BTreeMap<i32, usize>,
}

impl State {
    fn new_handle(&mut self) -> Handle {
        self.last_handle += 16;
        0x10_0000 + self.last_handle
    }
}

static STATE: LazyLock<Mutex<State>> = LazyLock::new(|| {
    let mut state = State::default();
    control::apply(&mut state, &std::env::var(control::VARIABLE).unwrap_or_default());
    Mutex::new(state)
});

/// Signalled whenever a stream or a setting changes.
static CHANGED: Condvar = Condvar::new();

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap()
}

/// Reports a breach of the driver's contract, which fails the test that caused it.
pub fn violation(status: Status, what: &str) -> Status {
    eprintln!("SIMULATOR VIOLATION: {what}");
    status
}

/// Fails with [`INVALID_VALUE`] and a [`violation`] unless a rule `holds`.
pub fn require(holds: bool, rule: &str) -> Outcome {
    if holds { Ok(()) } else { Err(violation(INVALID_VALUE, rule)) }
}

/// Logs a call, and makes it unless a test has asked for it to fail.
pub fn enter(vendor: Vendor, name: &'static str, call: impl FnOnce() -> Outcome) -> Status {
    VENDOR.get_or_init(|| vendor);
    if stream::is_in_callback() {
        return violation(800, &format!("{name} was called from a host callback"));
    }
    // HIP initialises itself.
    if vendor == Vendor::Cuda
        && !["cuInit", "cuDriverGetVersion", "cuGetProcAddress", "cuGetProcAddress_v2"]
            .contains(&name)
        && !state().is_initialised
    {
        // That is how programs ask whether it has been.
        if name == "cuCtxGetCurrent" {
            return NOT_INITIALISED;
        }
        return violation(NOT_INITIALISED, &format!("{name} was called before cuInit"));
    }
    let scripted = control::note_call(&mut state(), name);
    scripted.and_then(|()| call()).err().unwrap_or(0)
}

/// Writes a call's result through the caller's pointer.
pub unsafe fn put<T>(out: *mut T, value: Outcome<T>) -> Outcome {
    require(!out.is_null(), "a result pointer is null")?;
    // SAFETY: the caller passes a pointer to a `T`.
    value.map(|value| unsafe { out.write(value) })
}

/// The text for a status, if it is a known one.
pub fn describe(status: Status) -> Option<&'static std::ffi::CStr> {
    Some(match status {
        0 => c"no error",
        INVALID_VALUE => c"invalid argument",
        OUT_OF_MEMORY => c"out of memory",
        NO_DEVICE => c"no device is detected",
        INVALID_DEVICE => c"invalid device ordinal",
        INVALID_IMAGE => c"device kernel image is invalid",
        INVALID_CONTEXT => c"invalid device context",
        NO_BINARY_FOR_GPU => c"no kernel image is available for execution on the device",
        INVALID_HANDLE => c"invalid resource handle",
        NOT_FOUND => c"named symbol not found",
        NOT_READY => c"device not ready",
        700 => c"an illegal memory access was encountered",
        999 => c"unknown error",
        _ => return None,
    })
}

/// Exports a driver's functions, and `simulator_control`.
#[macro_export]
macro_rules! export {
    ($vendor:ident; $($name:ident($($parameter:ident: $type:ty),*) => $body:expr;)*) => {
        $(
            #[unsafe(no_mangle)]
            #[allow(unused_unsafe, clippy::macro_metavars_in_unsafe, reason = "some bodies are safe")]
            unsafe extern "C" fn $name($($parameter: $type),*) -> $crate::Status {
                // SAFETY: the caller keeps the contract in the vendor's header.
                $crate::enter($crate::Vendor::$vendor, stringify!($name), || unsafe { $body })
            }
        )*

        /// Each symbol, with its function and a twin of that at another address.
        #[allow(dead_code, clippy::type_complexity, reason = "only CUDA has a function that finds others")]
        static FUNCTIONS: &[(&str, fn() -> *const (), fn() -> *const ())] = &[$((stringify!($name), || $name as *const (), || {
            unsafe extern "C" fn twin($($parameter: $type),*) -> $crate::Status {
                // SAFETY: it has the same contract.
                std::hint::black_box(unsafe { $name($($parameter),*) })
            }
            twin as *const ()
        })),*];

        #[unsafe(no_mangle)]
        unsafe extern "C" fn simulator_control(commands: *const std::ffi::c_char) -> *const std::ffi::c_char {
            // SAFETY: the caller passes a C string.
            unsafe { $crate::control::from_c(commands) }
        }
    };
}
