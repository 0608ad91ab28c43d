//! Images: shared objects for this processor, with a GPU's number in their ELF header.

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_int};
use std::fs::File;
use std::io::Write;
use std::os::fd::{FromRawFd, IntoRawFd};
use std::slice;

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSymbol, SymbolKind};

use crate::memory::{Block, Kind, engine, pointer, protect};
use crate::{
    Handle, INVALID_HANDLE, INVALID_IMAGE, INVALID_VALUE, NOT_FOUND, Outcome, device, is_hip,
    require, state, violation,
};

/// What every kernel's registers allow, which is less than the device's limit.
pub const MAX_THREADS: c_int = 768;
/// What every kernel declares, which counts against the limits of dynamic shared memory.
const STATIC_SHARED_MEMORY: c_int = 1024;

pub(crate) struct Module {
    device: usize,
    /// Address, size and whether it is a function, by name.
    symbols: HashMap<String, (usize, usize, bool)>,
}

#[derive(Clone)]
pub(crate) struct Function {
    pub(crate) module: Handle,
    pub(crate) device: usize,
    pub(crate) name: String,
    pub(crate) addr: usize,
    /// A letter for each parameter, from `<kernel>__parameters`. OpenMP kernels have none.
    pub(crate) parameters: Option<Vec<u8>>,
    pub(crate) shared_memory: c_int,
}

impl Function {
    /// The offset and size of each parameter.
    pub(crate) fn layout(&self) -> Vec<(usize, usize)> {
        let sizes = self.parameters.iter().flatten().map(|letter| match letter {
            b'b' => 1,
            b'h' => 2,
            b'i' | b'f' => 4,
            _ => 8,
        });
        let place = |end: &mut usize, size| {
            *end = end.next_multiple_of(size) + size;
            Some((*end - size, size))
        };
        sizes.scan(0, place).collect()
    }
}

/// Loads an image on the current device.
pub unsafe fn load(image: *const u8) -> Outcome<Handle> {
    let device = device::current()?;
    // SAFETY: the caller passes an ELF file. There is no length, but linkers put the section table last.
    let mut image = unsafe {
        if slice::from_raw_parts(image, 4) != b"\x7fELF"
            || image.add(18).cast::<[u8; 2]>().read() != [if is_hip() { 224 } else { 190 }, 0]
        {
            return Err(INVALID_IMAGE);
        }
        let (table, entries) = (
            usize::from_le_bytes(image.add(40).cast::<[u8; 8]>().read()),
            u16::from_le_bytes(image.add(60).cast::<[u8; 2]>().read()),
        );
        slice::from_raw_parts(image, table + usize::from(entries) * 64).to_vec()
    };
    image[7..9].fill(0);
    image[18] = if cfg!(target_arch = "aarch64") { 183 } else { 62 };
    image[48..52].fill(0);

    let library = open(&image)?;
    let file = ElfFile64::<LittleEndian>::parse(&*image).map_err(|_| INVALID_IMAGE)?;
    let symbols =
        file.dynamic_symbols().filter(|symbol| !symbol.is_undefined()).filter_map(|symbol| {
            let name = symbol.name().ok()?;
            // SAFETY: the library stays loaded.
            let addr = unsafe { libc::dlsym(library, CString::new(name).ok()?.as_ptr()) }
                .expose_provenance();
            (addr != 0).then(|| {
                (name.to_owned(), (addr, symbol.size() as usize, symbol.kind() == SymbolKind::Text))
            })
        });
    let module = Module { device, symbols: symbols.collect() };
    if let Some(&(constructors, _, true)) =
        module.symbols.get("amdgcn.device.init").filter(|_| is_hip())
    {
        // SAFETY: that kernel takes no arguments.
        unsafe { std::mem::transmute::<*mut u8, extern "C" fn()>(pointer(constructors))() };
    }
    let mut state = state();
    let handle = state.new_handle();
    state.modules.insert(handle, module);
    Ok(handle)
}

/// Loads for good: libomp's threads may outlive a module, and each needs a path of its own.
fn open(image: &[u8]) -> Outcome<*mut libc::c_void> {
    // SAFETY: the descriptor is new, and tests load their own kernels.
    let library = unsafe {
        let descriptor = libc::memfd_create(c"simulated-module".as_ptr(), libc::MFD_CLOEXEC);
        assert!(descriptor >= 0, "out of descriptors");
        let mut file = File::from_raw_fd(descriptor);
        file.write_all(image).unwrap();
        libc::dlopen(
            CString::new(format!("/proc/self/fd/{}", file.into_raw_fd())).unwrap().as_ptr(),
            libc::RTLD_NOW,
        )
    };
    if library.is_null() { Err(INVALID_IMAGE) } else { Ok(library) }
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
    for (addr, ..) in module.symbols.values() {
        state.blocks.remove(addr);
    }
    require(
        current.is_none_or(|current| module.device == current),
        "a module is unloaded while another device is current",
    )
}

unsafe fn look_up(
    module: Handle,
    name: *const c_char,
    is_function: bool,
) -> Outcome<(String, usize, usize, usize)> {
    // SAFETY: the caller passes a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned();
    let found = state()
        .modules
        .get(&module)
        .map(|module| (module.device, module.symbols.get(&name).copied()));
    let (device, symbol) =
        found.ok_or_else(|| violation(INVALID_HANDLE, "a module is not live"))?;
    // HIP aborts over this.
    device::require_current_if_strict(device, "a module")?;
    let (addr, size, _) = symbol.filter(|symbol| symbol.2 == is_function).ok_or(NOT_FOUND)?;
    Ok((name, device, addr, size))
}

/// Looks up a kernel.
pub unsafe fn function(module: Handle, name: *const c_char) -> Outcome<Handle> {
    // SAFETY: the caller passes a C string.
    let (name, device, addr, _) = unsafe { look_up(module, name, true) }?;
    let mut state = state();
    let parameters = state.modules[&module].symbols.get(&format!("{name}__parameters"));
    // SAFETY: that symbol is a C string.
    let parameters = parameters
        .map(|&(addr, ..)| unsafe { CStr::from_ptr(pointer(addr).cast()) }.to_bytes().to_vec());
    let handle = state.new_handle();
    state.functions.insert(
        handle,
        Function {
            module,
            device,
            name,
            addr,
            parameters,
            shared_memory: device::SHARED_MEMORY - STATIC_SHARED_MEMORY,
        },
    );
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
    let (_, device, addr, len) = unsafe { look_up(module, name, false) }?;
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
    device::require_current_if_strict(function_of(function)?.device, "a function")?;
    Ok(match attribute {
        0 => MAX_THREADS,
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
    function_of(function)?.layout().get(index).copied().ok_or(INVALID_VALUE)
}
