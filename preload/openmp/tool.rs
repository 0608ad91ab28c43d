//! The OMPT tool, which is how allocations and loaded images become known.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering;
use std::{env, mem, ptr, slice};

use crate::common::gate::Pass;
use crate::common::symbols::{RTLD_NEXT, first_definition, function_at, look_up};
use crate::openmp::call::{with_call, with_clauses};
use crate::openmp::connection::{HAS_ENDED, HAS_YIELDED, IS_CONNECTED};
use crate::openmp::guest::{self, Guest};
use crate::openmp::mapping::Purpose;
use crate::openmp::{affinity, timing};
use crate::shared::protocol::{HostAccess, Span};

const PARALLEL_BEGIN: c_int = 3;
const DEVICE_LOAD: c_int = 14;
const DATA_OPERATION: c_int = 34;
const SUBMIT: c_int = 35;
const BEGIN: c_int = 1;
const ALLOCATE: c_int = 1;
const TO_DEVICE: c_int = 2;
/// LLVM also reports a copy between devices as this.
const FROM_DEVICE: c_int = 3;
const DELETE: c_int = 4;

type Lookup = unsafe extern "C" fn(*const c_char) -> *const c_void;
type StartTool = unsafe extern "C" fn(c_uint, *const c_char) -> *mut Tool;

/// `ompt_start_tool_result_t`
#[repr(C)]
struct Tool {
    initialize: unsafe extern "C" fn(Lookup, c_int, *mut c_void) -> c_int,
    finalize: extern "C" fn(*mut c_void),
    data: u64,
}

/// A process has one tool. If the program has its own, taking its place would change what it does.
#[unsafe(no_mangle)]
unsafe extern "C" fn ompt_start_tool(version: c_uint, runtime: *const c_char) -> *mut Tool {
    // SAFETY: the standard gives this function's type, and the call is libomp's own.
    let start = |next| unsafe { function_at::<StartTool>(next)(version, runtime) };
    let other = look_up(RTLD_NEXT, c"ompt_start_tool").map_or(ptr::null_mut(), start);
    // Under ThreadSanitizer, libomp loads its own tool, without which there would be false reports.
    let is_sanitized = first_definition(c"__tsan_init").is_some();
    if !other.is_null()
        || is_sanitized
        || env::var_os("OMP_TOOL_LIBRARIES").is_some_and(|list| !list.is_empty())
    {
        HAS_YIELDED.store(true, Ordering::Relaxed);
        return other;
    }
    Box::into_raw(Box::new(Tool { initialize, finalize, data: 0 }))
}

unsafe extern "C" fn initialize(lookup: Lookup, _host: c_int, _data: *mut c_void) -> c_int {
    const SET_CALLBACK: &CStr = c"ompt_set_callback";
    // SAFETY: these are the types that the standard gives.
    unsafe {
        let set = mem::transmute::<
            *const c_void,
            Option<unsafe extern "C" fn(c_int, *const c_void) -> c_int>,
        >(lookup(SET_CALLBACK.as_ptr()));
        let Some(set) = set else { return 0 };
        set(PARALLEL_BEGIN, on_parallel_begin as *const c_void);
        set(DEVICE_LOAD, on_load as *const c_void);
        set(DATA_OPERATION, on_data_operation as *const c_void);
        set(SUBMIT, on_submit as *const c_void);
    }
    1
}

extern "C" fn finalize(_data: *mut c_void) {
    HAS_ENDED.store(true, Ordering::Relaxed);
}

extern "C" fn on_parallel_begin() {
    affinity::catch_up();
}

extern "C" fn on_submit(endpoint: c_int) {
    timing::note_submission();
    if let Some(guest) = Guest::get().filter(|_| endpoint == BEGIN && !guest::is_calling()) {
        guest.count_unseen_launch();
    }
}

unsafe extern "C" fn on_load(
    device: c_int,
    _file: usize,
    _offset: i64,
    _file_addr: usize,
    len: usize,
    content: *const u8,
) {
    IS_CONNECTED.store(true, Ordering::Relaxed);
    if let Some(guest) = Guest::get() {
        // SAFETY: the runtime passes the image that it has loaded.
        guest.note_load(device, unsafe { slice::from_raw_parts(content, len) });
    }
}

thread_local! {
    /// For an operation that did not come through a function of ours, such as an asynchronous copy.
    static PASS: Cell<Option<ManuallyDrop<Pass<'static>>>> = const { Cell::new(None) };
    /// This thread's last operation, if that was a copy from a device which the runtime may be relaying to another.
    static DOWNLOAD: Cell<Option<Download>> = const { Cell::new(None) };
}

/// The first half of a copy between devices that goes through a buffer of the host's.
#[derive(Clone, Copy)]
struct Download {
    from: usize,
    buffer: usize,
    len: usize,
}

extern "C" fn on_data_operation(
    endpoint: c_int,
    _task: usize,
    _region: usize,
    _id: usize,
    operation: c_int,
    source: usize,
    source_device: c_int,
    destination: usize,
    destination_device: c_int,
    len: usize,
) {
    let purpose = Purpose::current();
    let Some(guest) = Guest::get().filter(|_| purpose != Purpose::Ours) else { return };
    let span = Span { addr: destination, len };
    if endpoint == BEGIN {
        let may_be_relay =
            note_operation(guest, operation, (source_device, source), (destination_device, span));
        match operation {
            TO_DEVICE => guest.begin_copy(Span { addr: source, len }, true),
            FROM_DEVICE if !guest.runtime.is_device(destination_device) => {
                match purpose {
                    _ if guest.link.welcome.is_profile || len == 0 => {}
                    Purpose::Relay => {}
                    _ if may_be_relay => guest.miss_result(),
                    // SAFETY: the runtime is about to copy between the two.
                    _ => unsafe { guest.begin_download(source_device, source, span) },
                }
                guest.begin_copy(span, false);
            }
            _ => {}
        }
        return;
    }
    guest.end_copy(if operation == TO_DEVICE { destination_device } else { source_device });
    if operation == ALLOCATE && destination != 0 && len > 0 {
        let may_be_seen = || {
            purpose != Purpose::Unseen
                || with_clauses(|it| it.may_return_unfilled(source, len)) == Some(true)
        };
        // SAFETY: the runtime has just allocated this, and has not handed it out yet.
        let is_zero = !guest.link.welcome.is_profile
            && may_be_seen()
            && unsafe { guest.zero_allocation(destination_device, span) };
        let mut state = guest.state();
        state.memory.add(destination_device, span, source, purpose == Purpose::Explicit);
        match purpose {
            Purpose::Map if is_zero => state.memory.writes.add_mapped(span),
            Purpose::Explicit if is_zero => state.memory.writes.add_explicit(span),
            Purpose::Program => {
                state.memory.writes.note_side_channel();
                state.memory.journal.note_side_channel();
            }
            _ => {}
        }
        if state.memory.steps.is_long() {
            drop(state);
            guest.send_trace();
        }
    }
    drop(PASS.take().map(ManuallyDrop::into_inner));
}

/// Lets an operation through the gate, and follows what it is about to do. Each end is given with its device.
/// Returns whether it may be one half of a copy between devices.
fn note_operation(
    guest: &'static Guest,
    operation: c_int,
    (source_device, source): (c_int, usize),
    (destination_device, span): (c_int, Span),
) -> bool {
    let is_relay = Purpose::current() == Purpose::Relay;
    let is_async = !guest::is_calling();
    let download = DOWNLOAD.take().filter(|it| it.buffer == source && it.len == span.len);
    if let Some(pass) = guest.gate().pass() {
        PASS.set(Some(ManuallyDrop::new(pass)));
    }
    let is_to_host = operation == FROM_DEVICE && !guest.runtime.is_device(destination_device);
    let memory = &mut guest.state().memory;
    // Nothing tells which devices an asynchronous copy is between, so its first half counts as a read by the host too.
    let may_be_relay = is_relay || (is_async && memory.has_async_relay);
    match operation {
        ALLOCATE => {}
        // Afterwards, another thread may have been given the address already.
        DELETE => {
            with_call(|call| {
                if !call.arriving.is_empty() {
                    call.freed.extend(memory.pointee_at((source_device, source)));
                }
            });
            memory.remove(source_device, source);
        }
        TO_DEVICE => match download {
            Some(Download { from, .. }) if may_be_relay => {
                memory.note_copy_from_device(destination_device, span, from);
                memory.journal.add(HostAccess::Copy { to: span, from });
            }
            _ => {
                memory.note_source_of_upload((destination_device, span.addr), source);
                memory.note_upload(span);
            }
        },
        FROM_DEVICE => {
            DOWNLOAD.set(may_be_relay.then_some(Download {
                from: source,
                buffer: span.addr,
                len: span.len,
            }));
            memory.note_copy_from_device(destination_device, span, source);
            if !is_to_host {
                memory.journal.add(HostAccess::Copy { to: span, from: source });
            } else if !is_relay {
                memory.journal.add(HostAccess::Read { span: Span { addr: source, ..span } });
            }
        }
        _ => {
            memory.writes.doubt(span);
            memory.journal.note_unknown_access();
        }
    }
    may_be_relay
}
