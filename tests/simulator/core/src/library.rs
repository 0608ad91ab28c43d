//! CUDA's libraries, which belong to no context, and its linker.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int};
use std::fs;

use crate::image::container;
use crate::{
    Handle, INVALID_HANDLE, INVALID_VALUE, Outcome, device, module, put, state, violation,
};

const FILE_NOT_FOUND: u32 = 301;

#[derive(Default)]
pub(crate) struct Tables {
    /// Each library's ELF file, and its module on each device that has needed one.
    libraries: BTreeMap<Handle, (Vec<u8>, BTreeMap<usize, Handle>)>,
    /// Each kernel's library and name.
    kernels: BTreeMap<Handle, (Handle, CString)>,
    /// What each linker has been given, or what it has made of that.
    linkers: BTreeMap<Handle, Vec<Vec<u8>>>,
}

impl Tables {
    pub(crate) fn forget_modules(&mut self, device: usize) {
        for (_, modules) in self.libraries.values_mut() {
            modules.remove(&device);
        }
    }
}

fn not_live() -> u32 {
    violation(INVALID_HANDLE, "a library is not live")
}

/// Calls `load` with the content of a file.
pub unsafe fn from_file(
    path: *const c_char,
    load: unsafe fn(*const u8) -> Outcome<Handle>,
) -> Outcome<Handle> {
    // SAFETY: the caller passes a C string, and the file is an image.
    unsafe {
        let mut image =
            fs::read(&*CStr::from_ptr(path).to_string_lossy()).map_err(|_| FILE_NOT_FOUND)?;
        image.push(0);
        load(image.as_ptr())
    }
}

/// Keeps an image for the devices that will use it.
pub unsafe fn load(image: *const u8) -> Outcome<Handle> {
    // SAFETY: the caller passes an image.
    let image = unsafe { container::elf_in(image) }?;
    let mut state = state();
    let handle = state.new_handle();
    state.libraries.libraries.insert(handle, (image, BTreeMap::new()));
    Ok(handle)
}

/// Unloads its modules too.
pub fn unload(library: Handle) -> Outcome {
    let (_, modules) = state().libraries.libraries.remove(&library).ok_or_else(not_live)?;
    state().libraries.kernels.retain(|_, (owner, _)| *owner != library);
    modules.into_values().try_for_each(module::unload)
}

/// Its module on the current device.
pub fn module(library: Handle) -> Outcome<Handle> {
    let device = device::current()?;
    let (image, modules) =
        state().libraries.libraries.get(&library).cloned().ok_or_else(not_live)?;
    // SAFETY: it is a whole ELF file.
    let module = modules
        .get(&device)
        .copied()
        .map_or_else(|| unsafe { module::load(image.as_ptr()) }, Ok)?;
    state()
        .libraries
        .libraries
        .entry(library)
        .and_modify(|(_, modules)| _ = modules.insert(device, module));
    Ok(module)
}

/// A `CUkernel`. Whether there is one of that name shows when it is used.
pub unsafe fn kernel(library: Handle, name: *const c_char) -> Outcome<Handle> {
    let mut state = state();
    let handle = state.new_handle();
    // SAFETY: the caller passes a C string.
    state.libraries.kernels.insert(handle, (library, unsafe { CStr::from_ptr(name) }.to_owned()));
    Ok(handle)
}

/// The library and the name of a `CUkernel`. Asking about another handle is no breach.
pub fn describe(kernel: Handle) -> Outcome<(Handle, *const c_char)> {
    state()
        .libraries
        .kernels
        .get(&kernel)
        .map(|(library, name)| (*library, name.as_ptr()))
        .ok_or(INVALID_HANDLE)
}

/// The function of a `CUkernel` on the current device.
pub fn function(kernel: Handle) -> Outcome<Handle> {
    let (library, name) = describe(kernel)?;
    // SAFETY: the name lives as long as the kernel.
    unsafe { module::function(module(library)?, name) }
}

/// A launch takes either kind of handle.
pub(crate) fn as_function(handle: Handle) -> Outcome<Handle> {
    if describe(handle).is_ok() { function(handle) } else { Ok(handle) }
}

/// Starts linking for the current device.
pub fn create_linker() -> Outcome<Handle> {
    device::current().map(|_| state().new_handle())
}

/// Takes PTX or a fat binary.
pub unsafe fn add_to_linker(linker: Handle, kind: c_int, input: *const u8) -> Outcome {
    const PTX: c_int = 1;
    const FAT_BINARY: c_int = 2;
    // SAFETY: the input is of that kind.
    let input = unsafe {
        match kind {
            PTX => container::compile(&CStr::from_ptr(input.cast()).to_string_lossy())?,
            FAT_BINARY => container::object_in(input)?,
            _ => return Err(violation(INVALID_VALUE, "a linker's input is of an unknown kind")),
        }
    };
    state().libraries.linkers.entry(linker).or_default().push(input);
    Ok(())
}

/// Lends out the cubin.
pub unsafe fn complete(linker: Handle, cubin: *mut *const u8, len: *mut usize) -> Outcome {
    let inputs = state().libraries.linkers.remove(&linker).ok_or(INVALID_HANDLE)?;
    let image = container::link(inputs)?;
    let made = (image.as_ptr(), image.len());
    state().libraries.linkers.insert(linker, vec![image]);
    // SAFETY: the pointers are to the caller's variables.
    unsafe { put(cubin, Ok(made.0)).and(put(len, Ok(made.1))) }
}

/// Frees the cubin too.
pub fn destroy_linker(linker: Handle) {
    state().libraries.linkers.remove(&linker);
}
