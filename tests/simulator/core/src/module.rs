//! Loaded images, and looking into them.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int};

use crate::image::{self, Image, Kernel, Symbol};
use crate::memory::{Block, Kind, engine, protect};
use crate::{
    Handle, INVALID_HANDLE, INVALID_VALUE, NOT_FOUND, Outcome, device, is_hip, require, state,
    violation,
};

/// What every kernel's registers allow, which is less than the device's limit.
const MAX_THREADS: c_int = 768;
/// What every kernel declares, which counts against the limits of dynamic shared memory.
const STATIC_SHARED_MEMORY: c_int = 1024;

const MAX_DYNAMIC_SHARED_MEMORY: c_int = 8;
const CARVEOUT: c_int = 9;
pub(crate) const LARGE_CLUSTERS: c_int = 14;

pub(crate) struct Module {
    device: usize,
    pub(crate) image: Image,
}

#[derive(Clone)]
pub(crate) struct Function {
    pub(crate) module: Handle,
    pub(crate) device: usize,
    pub(crate) name: String,
    pub(crate) kernel: Kernel,
    pub(crate) shared_memory: c_int,
    /// The others that have been set.
    pub(crate) attributes: BTreeMap<c_int, c_int>,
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
    let module = Module { device, image: unsafe { image::load(image) }? };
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
    for symbol in module.image.symbols.values() {
        if let Symbol::Variable { addr, .. } = symbol {
            state.blocks.remove(addr);
        }
    }
    require(
        current.is_none_or(|current| module.device == current),
        "a module is unloaded while another device is current",
    )
}

/// Unloads those of the current `device`. A library is loaded again when it is needed.
pub(crate) fn unload_all(device: usize) -> Outcome {
    state().libraries.forget_modules(device);
    let handles: Vec<_> = state()
        .modules
        .iter()
        .filter(|(_, it)| it.device == device)
        .map(|(&handle, _)| handle)
        .collect();
    handles.into_iter().try_for_each(unload)
}

/// The symbol with its name and its device.
unsafe fn look_up(module: Handle, name: *const c_char) -> Outcome<(Symbol, String, usize)> {
    // SAFETY: the caller passes a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned();
    let found = state()
        .modules
        .get(&module)
        .map(|module| (module.device, module.image.symbols.get(&name).cloned()));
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
    if let Some((&known, _)) =
        state.functions.iter().find(|(_, it)| it.module == module && it.name == name)
    {
        return Ok(known);
    }
    let (handle, attributes) = (state.new_handle(), [(CARVEOUT, -1)].into());
    state
        .functions
        .insert(handle, Function { module, device, name, kernel, shared_memory, attributes });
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
    state().blocks.insert(
        addr,
        Block {
            len,
            device,
            kind: Kind::Global,
            is_guarded: false,
            is_on_host: false,
            identity: 0,
        },
    );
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

/// The module and the name of a function. Asking about another handle is no breach.
pub fn describe(function: Handle) -> Outcome<(Handle, *const c_char)> {
    let state = state();
    let function = state.functions.get(&function).ok_or(INVALID_HANDLE)?;
    Ok((function.module, CString::new(&*function.name).unwrap().into_raw()))
}

/// Writes the first `count` functions of a module, by name.
pub unsafe fn enumerate(out: *mut Handle, count: u32, module: Handle) -> Outcome {
    let is_kernel = |(_, symbol): &(&String, &Symbol)| matches!(symbol, Symbol::Kernel(_));
    let mut names: Vec<_> = state().modules[&module]
        .image
        .symbols
        .iter()
        .filter(is_kernel)
        .map(|(name, _)| CString::new(&**name).unwrap())
        .collect();
    names.sort();
    // SAFETY: the caller has room for that many.
    names.iter().take(count as usize).enumerate().try_for_each(|(index, name)| unsafe {
        crate::put(out.add(index), function(module, name.as_ptr()))
    })
}

/// A kernel's attribute. Its most threads and its static shared memory are known, and those that have been set.
pub fn attribute(attribute: c_int, function: Handle) -> Outcome<c_int> {
    let function = function_of(function)?;
    device::require_current_if_strict(function.device, "a function")?;
    Ok(match attribute {
        0 => function.max_threads(),
        1 => STATIC_SHARED_MEMORY,
        other => function.attributes.get(&other).copied().unwrap_or(0),
    })
}

/// Raises a kernel's limit of dynamic shared memory, or sets its carveout or whether its clusters may be large.
pub fn set_attribute(function: Handle, attribute: c_int, value: c_int) -> Outcome {
    function_of(function)?;
    if [CARVEOUT, LARGE_CLUSTERS].contains(&attribute) {
        state()
            .functions
            .entry(function)
            .and_modify(|it| _ = it.attributes.insert(attribute, value));
        return Ok(());
    }
    require(
        attribute == MAX_DYNAMIC_SHARED_MEMORY
            && (0..=device::SHARED_MEMORY_ON_REQUEST - STATIC_SHARED_MEMORY).contains(&value),
        "a function's attribute is unknown or too large",
    )?;
    state().functions.entry(function).and_modify(|function| function.shared_memory = value);
    Ok(())
}

/// The offset and size of a kernel's parameter.
pub fn parameter(function: Handle, index: usize) -> Outcome<(usize, usize)> {
    const NOT_SUPPORTED: u32 = 801;
    if !state().settings.tells_parameters {
        return Err(NOT_SUPPORTED);
    }
    function_of(function)?.kernel.layout.get(index).copied().ok_or(INVALID_VALUE)
}
