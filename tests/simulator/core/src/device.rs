//! Devices, their contexts, and which of them each thread has made current.

use std::cell::{Cell, RefCell};
use std::ffi::{c_char, c_int};
use std::mem::ManuallyDrop;

use crate::{
    Handle, INVALID_CONTEXT, INVALID_DEVICE, NO_DEVICE, Outcome, is_hip, memory, module, require,
    state, stream, violation,
};

/// The most threads in a team.
pub const TEAM_SIZE: c_int = 1024;
/// The most threads in a team, along each axis.
pub const THREADS: [c_int; 3] = [1024, 1024, 64];
/// The most teams along each axis.
pub const TEAMS: [c_int; 3] = [c_int::MAX, 65_535, 65_535];
/// The dynamic shared memory that a kernel gets without asking.
pub const SHARED_MEMORY: c_int = 48 << 10;
/// The dynamic shared memory that a CUDA kernel can ask for.
pub const SHARED_MEMORY_ON_REQUEST: c_int = 96 << 10;

pub(crate) const FIRST_CONTEXT: Handle = 0x1000;

thread_local!(static CURRENT: Cell<Option<usize>> = const { Cell::new(None) });
// Registering a destructor would take the loader's lock, which a driver in C has no need of.
thread_local!(static COVERED: RefCell<ManuallyDrop<Vec<Option<usize>>>> = const { RefCell::new(ManuallyDrop::new(Vec::new())) });

/// Initialises the driver.
pub fn initialise(flags: u32) -> Outcome {
    require(flags == 0, "initialising has flags")?;
    count().map(|_| state().is_initialised = true)
}

/// The number of devices, or an error if there is none.
pub fn count() -> Outcome<c_int> {
    c_int::try_from(state().settings.devices).ok().filter(|&count| count > 0).ok_or(NO_DEVICE)
}

/// The memory of each device.
pub fn total_memory() -> usize {
    state().settings.total_memory
}

/// Checks a device's number.
pub fn check(device: c_int) -> Outcome<usize> {
    usize::try_from(device)
        .ok()
        .filter(|&device| device < state().settings.devices)
        .ok_or(INVALID_DEVICE)
}

/// The calling thread's device. A thread starts with HIP's first, and with no CUDA context.
pub fn current() -> Outcome<usize> {
    match CURRENT.get() {
        device if is_hip() => Ok(device.unwrap_or(0)),
        Some(device) if is_active(device) => Ok(device),
        _ => Err(violation(INVALID_CONTEXT, "the thread has no live current context")),
    }
}

/// Fails unless `owner` is the calling thread's device.
pub(crate) fn require_current(owner: usize, what: &str) -> Outcome {
    require(
        current()? == owner,
        &format!("{what} of device {owner} is used while another is current"),
    )
}

/// The same, for the calls that libomptarget makes in any context.
pub(crate) fn require_current_if_strict(owner: usize, what: &str) -> Outcome {
    if state().settings.allows_any_context { Ok(()) } else { require_current(owner, what) }
}

/// Whether the device's primary context is retained.
pub fn is_active(device: usize) -> bool {
    state().retained.get(&device).is_some_and(|&count| count > 0)
}

/// Makes a device the calling thread's.
pub fn set_current(device: c_int) -> Outcome {
    check(device).map(|device| CURRENT.set(Some(device)))
}

/// Makes a primary context, or none, the calling thread's.
pub fn set_context(context: Handle) -> Outcome {
    let device = context.checked_sub(FIRST_CONTEXT);
    if context != 0 && !device.is_some_and(is_active) {
        return Err(violation(INVALID_CONTEXT, "a context that is not retained was made current"));
    }
    CURRENT.set(device);
    Ok(())
}

/// The calling thread's context, or 0.
pub fn context() -> Handle {
    CURRENT.get().map_or(0, |device| FIRST_CONTEXT + device)
}

/// Makes a context the calling thread's until [`pop_context`].
pub fn push_context(context: Handle) -> Outcome {
    let covered = CURRENT.get();
    set_context(context).map(|()| COVERED.with_borrow_mut(|stack| stack.push(covered)))
}

/// Undoes one [`push_context`], and returns that context.
pub fn pop_context() -> Outcome<Handle> {
    let (popped, covered) = (context(), COVERED.with_borrow_mut(|stack| stack.pop()));
    CURRENT.set(covered.ok_or_else(|| violation(INVALID_CONTEXT, "no context was pushed"))?);
    Ok(popped)
}

/// The context that a stream belongs to.
pub fn context_of_stream(stream: Handle) -> Outcome<Handle> {
    stream::resolve(stream).map(|(_, device)| FIRST_CONTEXT + device)
}

/// The major and the minor number of CUDA's compute capability.
pub fn capability() -> [c_int; 2] {
    let number = c_int::try_from(state().settings.capability).unwrap();
    [number / 10, number % 10]
}

/// Retains a device's primary context.
pub fn retain(device: c_int) -> Outcome<Handle> {
    let device = check(device)?;
    *state().retained.entry(device).or_default() += 1;
    Ok(FIRST_CONTEXT + device)
}

/// Undoes one [`retain`].
pub fn release(device: c_int) -> Outcome {
    let device = check(device)?;
    require(is_active(device), "a context was released more often than it was retained")?;
    state().retained.entry(device).and_modify(|count| *count -= 1);
    Ok(())
}

/// Destroys all that a device's primary context has. It stays retained.
pub fn reset(device: c_int) -> Outcome {
    let device = check(device)?;
    let covered = CURRENT.replace(Some(device));
    let ended = stream::destroy_all()
        .and_then(|()| module::unload_all(device))
        .and_then(|()| memory::free_all(device));
    CURRENT.set(covered);
    ended
}

/// Writes the device's name.
pub unsafe fn name(out: *mut c_char, len: c_int, device: c_int) -> Outcome {
    let name = format!("Simulated GPU {}\0", check(device)?);
    require(
        usize::try_from(len).is_ok_and(|len| len >= name.len()),
        "the name's buffer is too short",
    )?;
    // SAFETY: the caller's buffer is long enough.
    unsafe { out.copy_from_nonoverlapping(name.as_ptr().cast(), name.len()) };
    Ok(())
}

/// Differs between devices in its last byte only, so that all of it has to be compared. That of
/// CUDA's first has a zero byte and the others have none, as liboffload prints the two differently.
pub fn uuid(device: c_int) -> Outcome<[u8; 16]> {
    let mut uuid = if is_hip() {
        *b"0123456789abcde0"
    } else {
        0xf001_0203_8485_8687_08a9_0a0b_0c0d_0e00_u128.to_be_bytes()
    };
    uuid[15] += check(device)? as u8;
    Ok(uuid)
}

/// Whether virtual memory is supported, as an attribute.
pub fn has_virtual_memory() -> c_int {
    state().settings.has_virtual_memory.into()
}

/// The processor that HIP reports, as in `gfx90a`.
pub fn amd_model() -> String {
    state().settings.amd_model.clone()
}

/// The version that HIP reports.
pub fn hip_version() -> c_int {
    state().settings.hip_version
}

/// The same as [`current`], for a caller that may well have none.
pub fn current_if_any() -> Outcome<usize> {
    CURRENT.get().filter(|&device| is_active(device)).ok_or(INVALID_CONTEXT)
}

/// A limit of the context's. Number 0 is the stack's size.
pub fn limit(which: c_int) -> usize {
    state().limits.get(&which).copied().unwrap_or(if which == 0 { 1024 } else { 8 << 20 })
}

/// Sets one for all devices.
pub fn set_limit(which: c_int, value: usize) -> Outcome {
    current().map(|_| _ = state().limits.insert(which, value))
}

/// Makes a texture or a surface, of which kernels see only that it exists.
pub fn create_texture() -> Outcome<u64> {
    current()?;
    let mut state = state();
    state.textures += 1;
    Ok(state.textures)
}

/// Whether `cuGetProcAddress` gives the same addresses as `dlsym`, which no driver promises.
pub fn gives_exported_addresses() -> bool {
    state().settings.gives_exported_addresses
}
