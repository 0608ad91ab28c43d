//! libomptarget, loaded into this process for good.

use std::collections::HashMap;
use std::ffi::{CString, c_int};
use std::ptr;
use std::sync::{OnceLock, RwLock};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};

use super::libomp::{Libomp, function};
use crate::backend::host::library::describe;
use crate::error::{Error, Result};
use crate::image::{Architecture, Rewrite};
use crate::model::{AddrRange, DeviceAddr};
use crate::openmp::{RUNTIME_REMEDY, TargetRequest};
use crate::shared::loaded;
use crate::shared::openmp_abi::version;
use crate::shared::openmp_abi::{
    CopyCall, DataCall, Descriptor, DeviceImage, Entry, KernelArgs, KernelCall, MappedAddrCall,
    Maps, Query, RegisterCall,
};
use crate::support::bytes::{self, to_usize};
use crate::support::sync;

/// Held exclusively to load an image, and shared to launch or copy. Each of those makes the runtime load
/// whatever any thread has registered, without guarding its tables against launches. A load may also
/// add devices, which changes the host's number. It is taken before the lock of the host's memory.
pub(super) static LOADING: RwLock<()> = RwLock::new(());

/// What the runtime's devices are, once it has any. It numbers them in the order that images ask for
/// them, so those of a second architecture would not have their drivers' numbers. Given an image that
/// does not fit a device, LLVM 19 even runs the kernel of an earlier one.
static SERVED: OnceLock<Architecture> = OnceLock::new();

pub(super) struct Runtime {
    pub(super) libomp: Libomp,
    /// The OpenMP number of the device.
    device: c_int,
    register: RegisterCall,
    data_begin: DataCall,
    launch: KernelCall,
    copy: CopyCall,
    mapped_addr: MappedAddrCall,
    device_count: Query,
}

impl Runtime {
    /// # Safety
    /// The file that the recording or the user names is libomptarget.
    pub(super) unsafe fn load(request: &TargetRequest, device: u32) -> Result<Self> {
        let mut failures = Vec::new();
        let library = request.runtime_candidates().into_iter().find_map(|path| {
            // SAFETY: the caller vouches for the library.
            let opened = unsafe { Library::open(Some(path), RTLD_LAZY | RTLD_GLOBAL) };
            opened.map_err(|error| failures.push(error)).ok()
        });
        let library = library.ok_or_else(|| Error::Driver {
            call: "loading libomptarget".to_owned(),
            code: None,
            message: format!(
                "{}; {RUNTIME_REMEDY}",
                failures.first().map(describe).unwrap_or_default()
            ),
        })?;
        // Its threads outlive any replay.
        let library = Box::leak(Box::new(library));
        // SAFETY: these are the types that the runtime declares, and it is never closed.
        unsafe {
            let runtime = Self {
                libomp: Libomp::behind(library)?,
                device: device.cast_signed(),
                register: function(library, "__tgt_register_lib")?,
                data_begin: function(library, "__tgt_target_data_begin_mapper")?,
                launch: function(library, "__tgt_target_kernel")?,
                copy: function(library, "omp_target_memcpy")?,
                mapped_addr: function(library, "omp_get_mapped_ptr")?,
                device_count: function(library, "omp_get_num_devices")?,
            };
            check_release(request, runtime.launch as usize)?;
            // Nothing else may be asked of it before this, or before an image is registered.
            function::<extern "C" fn()>(library, "__tgt_rtl_init")?();
            Ok(runtime)
        }
    }

    /// Registers an image with a table of these names and sizes, 0 for a kernel. Returns the key by
    /// which the runtime knows each. It keeps pointers to all of this, so all of it is leaked.
    /// `architecture` is that of the device which is to run it.
    ///
    /// # Safety
    /// The image is a whole ELF file, and the table is not empty.
    pub(super) unsafe fn register(
        &self,
        image: &[u8],
        architecture: Architecture,
        table: &[(&str, u64)],
    ) -> Result<HashMap<String, usize>> {
        if SERVED.get().is_some_and(|served| !served.is_same_model(architecture)) {
            return Err(Error::bad_image(
                "it is for another architecture than an image that libomptarget has already; replay it in a process of its own",
            ));
        }
        // The runtime reads the file's headers in place.
        let aligned: &mut [u8] =
            bytemuck::cast_slice_mut(bytes::zeroed_vec::<u128>(image.len().div_ceil(16))?.leak());
        aligned[..image.len()].copy_from_slice(image);
        let entries = table.iter().map(|&(name, size)| {
            let name = CString::new(name)
                .map_err(|_| Error::bad_image("a symbol's name holds a zero byte"))?;
            // It stands for the host's variable. Its pages are never touched.
            let stand_in = bytes::zeroed_vec::<u8>(to_usize(size.max(1)))?.leak();
            Ok(Entry {
                addr: stand_in.as_mut_ptr().expose_provenance(),
                name: name.into_raw(),
                size: to_usize(size),
                flags: 0,
                data: 0,
            })
        });
        let entries = entries.collect::<Result<Vec<_>>>()?.leak();
        let keys = table
            .iter()
            .zip(&*entries)
            .map(|(&(name, _), entry)| (name.to_owned(), entry.addr))
            .collect();
        let (file, entries) = (aligned[..image.len()].as_ptr_range(), entries.as_mut_ptr_range());
        let (entries_start, entries_end) = (entries.start.cast_const(), entries.end.cast_const());
        let images = Box::into_raw(Box::new(DeviceImage {
            start: file.start,
            end: file.end,
            entries_start,
            entries_end,
        }));
        // SAFETY: the descriptor is complete, and lives for ever.
        unsafe {
            (self.register)(Box::into_raw(Box::new(Descriptor {
                image_count: 1,
                images,
                entries_start,
                entries_end,
            })));
        };
        if self.device_count() > 0 {
            SERVED.get_or_init(|| architecture);
        }
        Ok(keys)
    }

    /// Binds an image's questions about devices to this runtime. libomp would look for it among the
    /// libraries that were loaded later than itself.
    pub(super) fn redirect_device_queries(&self, image: &mut Rewrite<'_>) {
        // On the host, each of them gives the number of devices.
        for function in ["omp_get_num_devices", "omp_get_initial_device", "omp_get_device_num"] {
            image.redirect(function, (self.device_count as *const ()).expose_provenance());
        }
    }

    /// The devices that can run any image registered so far.
    pub(super) fn device_count(&self) -> u32 {
        // SAFETY: the runtime has been initialised.
        unsafe { (self.device_count)() }.cast_unsigned()
    }

    /// Makes the device load what has been registered.
    ///
    /// # Safety
    /// The runtime has the device, and the constructors of those images are sound to run.
    pub(super) unsafe fn load_images(&self) {
        // SAFETY: there are no entries, and the caller vouches for the rest.
        unsafe { Maps::NONE.apply(self.data_begin, ptr::null(), self.device.into(), 0) };
    }

    /// The device's memory for a global of a loaded image.
    pub(super) fn global(&self, key: usize, size: u64) -> Option<AddrRange> {
        // SAFETY: this only looks the key up.
        let addr = unsafe { (self.mapped_addr)(key, self.device) };
        AddrRange::new(DeviceAddr::new(addr as u64), size).filter(|_| addr != 0)
    }

    /// # Safety
    /// The key is that of a loaded kernel, which is sound to run with these valid arguments.
    pub(super) unsafe fn launch(&self, key: usize, mut args: KernelArgs) -> Result<()> {
        // SAFETY: the key is that of a loaded kernel, `args` outlives the call, and the caller vouches for both.
        let status = unsafe {
            (self.launch)(
                ptr::null(),
                self.device.into(),
                args.teams[0],
                args.threads[0],
                key,
                &raw mut args,
            )
        };
        check("__tgt_target_kernel", status)
    }

    /// Queues a copy and waits for it, but returns `Ok` even if that wait has failed.
    ///
    /// # Safety
    /// Both sides are valid for `len` bytes until the copy has run, and do not overlap.
    pub(super) unsafe fn transfer(&self, to: Side, from: Side, len: usize) -> Result<()> {
        let _no_load = sync::read(&LOADING);
        let [(to, to_device), (from, from_device)] = [to, from].map(|side| match side {
            Side::Host(addr) => (addr, self.device_count().cast_signed()),
            Side::Device(addr) => (to_usize(addr.get()), self.device),
        });
        // SAFETY: the caller keeps both sides valid for `len` bytes until the copy has run.
        check("omp_target_memcpy", unsafe {
            (self.copy)(to, from, len, 0, 0, to_device, from_device)
        })
    }
}

/// One end of a copy.
#[derive(Clone, Copy)]
pub(super) enum Side {
    Host(usize),
    Device(DeviceAddr),
}

fn check(call: &str, status: c_int) -> Result<()> {
    if status == 0 {
        return Ok(());
    }
    let message =
        "see libomptarget's own message, and check that OMP_TARGET_OFFLOAD is not `disabled`"
            .to_owned();
    Err(Error::Driver { call: call.to_owned(), code: Some(status.into()), message })
}

/// The runtimes before and from LLVM 23 crash on each other's requests. `function` is one of the runtime's.
fn check_release(request: &TargetRequest, function: usize) -> Result<()> {
    let path = loaded::path_at(function).and_then(|path| path.canonicalize().ok());
    let release: Option<u32> = path.as_ref().and_then(|path| {
        path.file_name()?.to_str()?.split(".so.").nth(1)?.split('.').next()?.parse().ok()
    });
    let needs_23 = request.version == version::HIDDEN_LAST;
    let Some(release) = release.filter(|&release| (release >= 23) != needs_23) else {
        return Ok(());
    };
    let needed = if needs_23 { "23" } else { "19 to 22" };
    Err(Error::Driver {
        call: "loading libomptarget".to_owned(),
        code: None,
        message: format!(
            "it is that of LLVM {release}, and this launch needs LLVM {needed}; {RUNTIME_REMEDY}"
        ),
    })
}
