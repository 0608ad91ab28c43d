//! The runtime's functions that the program calls here instead, and one that the runtime calls.
//!
//! The safety contract of each is that of the function that it stands in for.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::os::fd::IntoRawFd;
use std::slice;

use crate::common::{fixed_range, symbols};
use crate::openmp::call::with_clauses;
use crate::openmp::guest::Guest;
use crate::openmp::launch::Request;
use crate::openmp::map_entry::{MapEntry, name_at};
use crate::openmp::mapping::{self, Purpose};
use crate::openmp::{libomp_name, plugin_file, runtime};
use crate::shared::cuda_plugin;
use crate::shared::openmp_abi::{
    DataCall, Descriptor, KernelArgs, KernelCall, Location, MappedAddrCall, Maps, RegisterCall,
};
use crate::shared::protocol::Span;

/// The runtime's function that one of these hides.
macro_rules! hidden {
    ($name:ident: $type:ty) => {
        symbols::hidden!($name: $type, runtime::library)
    };
}

/// Whether a function of the runtime's with this name may be among these.
pub(crate) fn may_export(name: &CStr) -> bool {
    const PREFIXES: [&str; 7] = [
        "omp_target_",
        "omp_get_mapped_ptr",
        "__tgt_target_",
        "__tgt_register_lib",
        "__tgt_unregister_lib",
        "__tgt_set_info_flag",
        "__tgt_push_mapper_component",
    ];
    PREFIXES.iter().any(|prefix| name.to_bytes().starts_with(prefix.as_bytes()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_register_lib(descriptor: *const Descriptor) {
    let register = hidden!(__tgt_register_lib: RegisterCall);
    // SAFETY: the caller passes a descriptor that lives until it is unregistered.
    unsafe {
        let guest = Guest::start().inspect(|it| it.state().images.register(&*descriptor));
        let libomp = guest.and_then(|guest| guest.runtime.libomp.as_deref());
        libomp_name::leading_to(libomp, || register(descriptor));
    }
    // The runtime opens the driver for the first image that needs it, and uses it only later.
    if let Some(guest) = Guest::get() {
        cuda_plugin::intercept_loads();
        cuda_plugin::intercept_launches();
        fixed_range::intercept(guest.fixed_addresses);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_unregister_lib(descriptor: *const Descriptor) {
    let _pass = Guest::get().map(|guest| {
        let pass = guest.gate().pass();
        guest.forget_library(descriptor.addr());
        pass
    });
    let unregister = hidden!(__tgt_unregister_lib: RegisterCall);
    // SAFETY: the call is the program's own.
    unsafe { unregister(descriptor) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_target_kernel(
    location: Location,
    device: i64,
    teams: i32,
    threads: i32,
    key: usize,
    args: *mut KernelArgs,
) -> c_int {
    let launch = hidden!(__tgt_target_kernel: KernelCall);
    // SAFETY: the call is the program's own.
    unsafe {
        match Guest::get() {
            Some(guest) => {
                Request { launch, location, device, teams, threads, key, args }.serve(guest)
            }
            None => launch(location, device, teams, threads, key, args),
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn __tgt_set_info_flag(level: u32) {
    if let Some(guest) = Guest::get() {
        guest.state().is_logging = level != 0;
    }
    hidden!(__tgt_set_info_flag: extern "C" fn(u32))(level);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn omp_get_mapped_ptr(addr: usize, device: c_int) -> usize {
    if let Some(guest) = Guest::get() {
        guest.state().memory.note_exposed_address();
    }
    let look_up = hidden!(omp_get_mapped_ptr: MappedAddrCall);
    // SAFETY: the call is the program's own.
    unsafe { look_up(addr, device) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn omp_target_alloc(len: usize, device: c_int) -> usize {
    let _pass = Guest::get().map(|guest| guest.gate().pass());
    let allocate = hidden!(omp_target_alloc: unsafe extern "C" fn(usize, c_int) -> usize);
    // SAFETY: the call is the program's own.
    Purpose::Explicit.during(|| unsafe { allocate(len, device) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn omp_target_memset(to: usize, byte: c_int, len: usize, device: c_int) -> usize {
    let _pass = Guest::get().map(|guest| guest.gate().pass());
    let fill =
        hidden!(omp_target_memset: unsafe extern "C" fn(usize, c_int, usize, c_int) -> usize);
    // SAFETY: the call is the program's own.
    let result = unsafe { fill(to, byte, len, device) };
    // OMPT tells of a fill only if the runtime makes it by a copy.
    if let Some(guest) = Guest::get()
        && to != 0
        && guest.runtime.is_device(device)
    {
        guest.state().memory.note_upload(Span { addr: to, len });
    }
    result
}

#[unsafe(no_mangle)]
unsafe extern "C" fn omp_target_associate_ptr(
    original: usize,
    addr: usize,
    len: usize,
    offset: usize,
    device: c_int,
) -> c_int {
    let _pass = Guest::get().map(|guest| guest.gate().pass());
    let associate = hidden!(omp_target_associate_ptr: unsafe extern "C" fn(usize, usize, usize, usize, c_int) -> c_int);
    // SAFETY: the call is the program's own.
    let status = unsafe { associate(original, addr, len, offset, device) };
    if let Some(guest) = Guest::get().filter(|_| status == 0) {
        guest
            .state()
            .memory
            .associate((device, original), Span { addr: addr.wrapping_add(offset), len });
    }
    status
}

#[unsafe(no_mangle)]
unsafe extern "C" fn omp_target_disassociate_ptr(original: usize, device: c_int) -> c_int {
    let _pass = Guest::get().map(|guest| guest.gate().pass());
    let disassociate =
        hidden!(omp_target_disassociate_ptr: unsafe extern "C" fn(usize, c_int) -> c_int);
    // SAFETY: the call is the program's own.
    let status = unsafe { disassociate(original, device) };
    if let Some(guest) = Guest::get().filter(|_| status == 0) {
        guest.state().memory.associations.remove((device, original));
    }
    status
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_push_mapper_component(
    handle: usize,
    base: usize,
    begin: usize,
    size: usize,
    bits: u64,
    name: *const c_char,
) {
    // SAFETY: the compiler passes null, or a constant like those of a construct.
    let text = unsafe { name_at(name) };
    let entry = MapEntry { base, begin, size, bits, has_mapper: false, name: text };
    mapping::note_component(&entry);
    with_clauses(|clauses| clauses.add_component(entry));
    let push = hidden!(__tgt_push_mapper_component: unsafe extern "C" fn(usize, usize, usize, usize, u64, *const c_char));
    // SAFETY: the call is that of the program's own mapper.
    unsafe { push(handle, base, begin, size, bits, name) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mkstemp(template: *mut c_char) -> c_int {
    // SAFETY: the template is a C string that may be written to.
    let bytes = unsafe {
        slice::from_raw_parts_mut(template.cast::<u8>(), CStr::from_ptr(template).count_bytes())
    };
    let guest = Guest::get().filter(|_| plugin_file::is_template(bytes));
    if let Some(file) = guest.and_then(|guest| plugin_file::create(guest, bytes)) {
        return file.into_raw_fd();
    }
    let create = symbols::hidden!(mkstemp: unsafe extern "C" fn(*mut c_char) -> c_int);
    // SAFETY: the call is the program's own.
    unsafe { create(template) }
}

/// Defines copies that wait until no launch is being recorded, and their asynchronous forms, which the runtime makes later by itself.
/// After their own parameters, they have the numbers of the devices that they copy to and from.
macro_rules! copies {
    ($($name:ident, $async:ident($($parameter:ident: $type:ty),*);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($parameter: $type,)* to_device: c_int, from_device: c_int) -> c_int {
            let _pass = Guest::get().map(|guest| guest.gate().pass());
            let function = hidden!($name: unsafe extern "C" fn($($type,)* c_int, c_int) -> c_int);
            // SAFETY: the call is the program's own.
            let call = || unsafe { function($($parameter,)* to_device, from_device) };
            match Guest::get() {
                Some(guest) if are_devices(guest, [to_device, from_device]) => Purpose::Relay.during(call),
                Some(guest) => guest.in_call(None, call),
                None => call(),
            }
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $async(
            $($parameter: $type,)* to_device: c_int, from_device: c_int, dependence_count: c_int, dependences: usize,
        ) -> c_int {
            if let Some(guest) = Guest::get().filter(|guest| are_devices(guest, [to_device, from_device])) {
                guest.state().memory.has_async_relay = true;
            }
            let function = hidden!($async: unsafe extern "C" fn($($type,)* c_int, c_int, c_int, usize) -> c_int);
            // SAFETY: the call is the program's own.
            unsafe { function($($parameter,)* to_device, from_device, dependence_count, dependences) }
        }
    )*};
}

fn are_devices(guest: &Guest, numbers: [c_int; 2]) -> bool {
    numbers.into_iter().all(|number| guest.runtime.is_device(number))
}

/// Defines a data function and its `nowait` form, whose further parameters the runtime ignores too.
/// Both wait, for work that outlived the call would escape the gate. The second is called from a task,
/// so the program still goes on meanwhile.
macro_rules! data_functions {
    ($($name:ident, $nowait:ident, maps: $maps:literal;)*) => {$(
        data_functions!(@define $name, $name, $maps);
        data_functions!(@define $nowait, $name, $maps);
    )*};
    (@define $name:ident, $hidden:ident, $maps:literal) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            location: Location, device: i64, count: u32, bases: *mut usize, begins: *mut usize,
            sizes: *mut usize, types: *mut u64, names: *mut *const c_char, mappers: *mut *const c_void,
        ) {
            let _pass = Guest::get().map(|guest| guest.gate().pass());
            let function = hidden!($hidden: DataCall);
            let maps = Maps { bases, begins, sizes, types, names, mappers };
            // SAFETY: the call is the program's own, and its arrays have that many entries.
            unsafe {
                let call = || maps.apply(function, location, device, count);
                match Guest::get() {
                    Some(guest) if $maps => guest.follow_mapping(device, maps, count, || guest.in_construct(maps, count, call)),
                    Some(guest) => guest.in_construct(maps, count, call),
                    None => call(),
                }
            }
        }
    };
}

data_functions! {
    __tgt_target_data_begin_mapper, __tgt_target_data_begin_nowait_mapper, maps: true;
    __tgt_target_data_end_mapper, __tgt_target_data_end_nowait_mapper, maps: false;
    __tgt_target_data_update_mapper, __tgt_target_data_update_nowait_mapper, maps: false;
}

// OMPT tells of these too, but on a GPU only of their being queued.
copies! {
    omp_target_memcpy, omp_target_memcpy_async(to: usize, from: usize, len: usize, to_offset: usize, from_offset: usize);
    omp_target_memcpy_rect, omp_target_memcpy_rect_async(
        to: usize, from: usize, element: usize, dimensions: c_int, volume: usize, to_offsets: usize,
        from_offsets: usize, to_sizes: usize, from_sizes: usize
    );
}
