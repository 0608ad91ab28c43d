//! Loaded images, and looking into them.

use std::ffi::{CStr, c_char, c_int};

use crate::image::{self, Kernel, Symbol, Symbols};
use crate::memory::{Block, Kind, engine, protect};
use crate::{
    Handle, INVALID_HANDLE, INVALID_VALUE, NOT_FOUND, Outcome, device, is_hip, require, state,
    violation,
};

/// What every kernel's registers allow, which is less than the device's limit.
const MAX_THREADS: c_int = 768;
/// What every kernel declares, which counts against the limits of dynamic shared memory.
const STATIC_SHARED_MEMORY: c_int = 1024;

pub(crate) struct Module {
    device: usize,
    symbols: Symbols,
}

#[derive(Clone)]
pub(crate) struct Function {
    pub(crate) module: Handle,
    pub(crate) device: usize,
    pub(crate) name: String,
    pub(crate) kernel: Kernel,
    pub(crate) shared_memory: c_int,
}

impl Function {
    pub(crate) fn max_threads(&self) -> c_int {
        self.kernel.max_threads.map_or(MAX_THREADS, |bound| bound.min(MAX_THREADS))
    }
}

/// Loads an image on the current device.
pub unsafe fn load(image: *const u8) -> Outcome<Handle> {
    let device = device::current()?;
    // SAFETY: the caller passes an image.
    let module = Module { device, symbols: unsafe { image::load(image) }? };
    let mut state = state();
    let handle = state.new_handle();
    state.modules.insert(handle, module);
    Ok(handle)
}

/// Unloads a module without waiting for its kernels.
pub fn unload(handle: Handle) -> Outcome {
    let is_strict = !state().settings.allows_any_context;
    let (_engine, current) = (engine(), is_strict.then(device::current).transpose()?);
    let mut state = state();
    let module = state
        .modules
        .remove(&handle)
        .ok_or_else(|| violation(INVALID_HANDLE, "a module is not live"))?;
    state.functions.retain(|_, function| function.module != handle);
    for symbol in module.symbols.values() {
        if let Symbol::Variable { addr, .. } = symbol {
            state.blocks.remove(addr);
        }
    }
    require(
        current.is_none_or(|current| module.device == current),
        "a module is unloaded while another device is current",
    )
}

/// The symbol with its name and its device.
unsafe fn look_up(module: Handle, name: *const c_char) -> Outcome<(Symbol, String, usize)> {
    // SAFETY: the caller passes a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned();
    let found = state()
        .modules
        .get(&module)
        .map(|module| (module.device, module.symbols.get(&name).cloned()));
    let (device, symbol) =
        found.ok_or_else(|| violation(INVALID_HANDLE, "a module is not live"))?;
    // HIP aborts over this.
    device::require_current_if_strict(device, "a module")?;
    Ok((symbol.ok_or(NOT_FOUND)?, name, device))
}

/// Looks up a kernel.
pub unsafe fn function(module: Handle, name: *const c_char) -> Outcome<Handle> {
    // SAFETY: the caller passes a C string.
    let (Symbol::Kernel(kernel), name, device) = (unsafe { look_up(module, name) })? else {
        return Err(NOT_FOUND);
    };
    let (mut state, shared_memory) = (state(), device::SHARED_MEMORY - STATIC_SHARED_MEMORY);
    let handle = state.new_handle();
    state.functions.insert(handle, Function { module, device, name, kernel, shared_memory });
    Ok(handle)
}

/// Looks up a variable. As on a GPU, the driver can write even to a constant.
pub unsafe fn global(
    addr_out: *mut usize,
    size_out: *mut usize,
    module: Handle,
    name: *const c_char,
) -> Outcome {
    // SAFETY: the caller passes a C string.
    let (Symbol::Variable { addr, len, is_local }, _, device) = (unsafe { look_up(module, name) })?
    else {
        return Err(NOT_FOUND);
    };
    // HIP's loader lists exported symbols only.
    if is_local && (is_hip() || state().settings.hides_local_variables) {
        return Err(NOT_FOUND);
    }
    protect(addr, len, true);
    state().blocks.insert(addr, Block { len, device, kind: Kind::Global, is_guarded: false });
    for (out, value) in [(addr_out, addr), (size_out, len)] {
        // SAFETY: each pointer is null or the caller's variable.
        unsafe { out.as_mut() }.into_iter().for_each(|out| *out = value);
    }
    Ok(())
}

pub(crate) fn function_of(handle: Handle) -> Outcome<Function> {
    state()
        .functions
        .get(&handle)
        .cloned()
        .ok_or_else(|| violation(INVALID_HANDLE, "a function's module is not loaded"))
}

/// A kernel's attribute. Only its most threads and its static shared memory are known.
pub fn attribute(attribute: c_int, function: Handle) -> Outcome<c_int> {
    let function = function_of(function)?;
    device::require_current_if_strict(function.device, "a function")?;
    Ok(match attribute {
        0 => function.max_threads(),
        1 => STATIC_SHARED_MEMORY,
        _ => 0,
    })
}

/// Raises a kernel's limit of dynamic shared memory.
pub fn set_attribute(function: Handle, attribute: c_int, value: c_int) -> Outcome {
    function_of(function)?;
    require(
        attribute == 8
            && (0..=device::SHARED_MEMORY_ON_REQUEST - STATIC_SHARED_MEMORY).contains(&value),
        "a function's attribute is unknown or too large",
    )?;
    state().functions.entry(function).and_modify(|function| function.shared_memory = value);
    Ok(())
}

/// The offset and size of a kernel's parameter.
pub fn parameter(function: Handle, index: usize) -> Outcome<(usize, usize)> {
    function_of(function)?.kernel.layout.get(index).copied().ok_or(INVALID_VALUE)
}
