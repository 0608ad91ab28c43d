//! Learning from Linux which pages of a process have been written to.
//!
//! Watched pages are write-protected, and the kernel itself lifts that at the first write. It takes
//! Linux 6.7 and a `userfaultfd`, which containers often forbid; every user of this can do without.
#![expect(unsafe_code, reason = "these requests have no safe interface")]

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::{env, mem};

use linux_raw_sys::{general as linux, ioctl as request};
use rustix::ioctl::{Opcode, opcode};
use rustix::mm::{self, UserfaultfdFlags};

use crate::model::{AddrRange, DeviceAddr};

const PAGEMAP_SCAN: Opcode = opcode::read_write::<linux::pm_scan_arg>(b'f', 16);
const WRITE_PROTECT: u64 = 1;

/// The pages are watched until this is dropped. All ranges are whole pages.
#[derive(Debug)]
pub(crate) struct PageWatch {
    faults: OwnedFd,
    page_map: File,
}

impl PageWatch {
    pub(crate) fn of_this_process() -> Option<Self> {
        let flags = UserfaultfdFlags::CLOEXEC
            | UserfaultfdFlags::from_bits_retain(linux::UFFD_USER_MODE_ONLY);
        // SAFETY: the descriptor is only used for protection that the kernel lifts by itself.
        Self::new("self", || unsafe { mm::userfaultfd(flags) }.ok())
    }

    /// `open` gives a new `userfaultfd` of the process with this name in `/proc`.
    pub(crate) fn new(process: &str, open: impl FnOnce() -> Option<OwnedFd>) -> Option<Self> {
        if env::var_os("OFFLOAD_RR_NO_PAGE_TRACKING").is_some_and(|value| !value.is_empty()) {
            return None;
        }
        let watch = Self {
            faults: open()?,
            page_map: File::open(format!("/proc/{process}/pagemap")).ok()?,
        };
        let features = linux::UFFD_FEATURE_WP_ASYNC | linux::UFFD_FEATURE_WP_UNPOPULATED;
        let mut api =
            linux::uffdio_api { api: linux::UFFD_API.into(), features: features.into(), ioctls: 0 };
        // SAFETY: that is the type of the request.
        unsafe { call(&watch.faults, request::UFFDIO_API, &mut api) }.map(|_| watch)
    }

    /// Starts watching, or starts again. Returns whether that worked.
    pub(crate) fn watch(&self, pages: AddrRange) -> bool {
        let range = linux::uffdio_range { start: pages.start().get(), len: pages.len() };
        let mut register = linux::uffdio_register {
            range,
            mode: linux::UFFDIO_REGISTER_MODE_WP.into(),
            ioctls: 0,
        };
        let mut protect = linux::uffdio_writeprotect { range, mode: WRITE_PROTECT };
        // SAFETY: those are the types of the requests, and neither changes what the pages hold or allow.
        unsafe {
            call(&self.faults, request::UFFDIO_REGISTER, &mut register).is_some()
                && call(&self.faults, request::UFFDIO_WRITEPROTECT, &mut protect).is_some()
        }
    }

    /// The pages that have been written to since [`watch`](Self::watch), for a mapping that has stayed in place.
    pub(crate) fn written(&self, pages: AddrRange) -> Option<Vec<AddrRange>> {
        self.scan(pages, linux::PM_SCAN_CHECK_WPASYNC, [linux::PAGE_IS_WRITTEN, 0, 0])
    }

    /// The same, and in the same step those pages count as not written again.
    #[cfg(feature = "capture")]
    pub(crate) fn take_written(&self, pages: AddrRange) -> Option<Vec<AddrRange>> {
        self.scan(
            pages,
            linux::PM_SCAN_WP_MATCHING | linux::PM_SCAN_CHECK_WPASYNC,
            [linux::PAGE_IS_WRITTEN, 0, 0],
        )
    }

    /// The pages that are sure to be unchanged, even if others have been discarded or mapped anew.
    #[cfg(feature = "capture")]
    pub(crate) fn untouched(&self, pages: AddrRange) -> Option<Vec<AddrRange>> {
        let is_there = linux::PAGE_IS_PRESENT | linux::PAGE_IS_SWAPPED;
        self.scan(pages, 0, [linux::PAGE_IS_WPALLOWED, linux::PAGE_IS_WRITTEN, is_there])
    }

    /// The pages that are in all, in none, and in any of three sets of categories.
    fn scan(
        &self,
        pages: AddrRange,
        flags: u32,
        [all, none, any]: [u32; 3],
    ) -> Option<Vec<AddrRange>> {
        let mut regions = vec![linux::page_region { start: 0, end: 0, categories: 0 }; 4096];
        let (mut found, mut start) = (Vec::new(), pages.start().get());
        while start < pages.end().get() {
            let mut scan = linux::pm_scan_arg {
                size: size_of::<linux::pm_scan_arg>() as u64,
                flags: flags.into(),
                start,
                end: pages.end().get(),
                walk_end: 0,
                vec: regions.as_mut_ptr().expose_provenance() as u64,
                vec_len: regions.len() as u64,
                max_pages: 0,
                category_inverted: none.into(),
                category_mask: (all | none).into(),
                category_anyof_mask: any.into(),
                return_mask: all.into(),
            };
            // SAFETY: that is the type of the request, which writes no more regions than there is room for.
            let count = unsafe { call(&self.page_map, PAGEMAP_SCAN, &mut scan) }?;
            for region in regions.get(..count)? {
                found.push(AddrRange::new(
                    DeviceAddr::new(region.start),
                    region.end.checked_sub(region.start)?,
                )?);
            }
            if mem::replace(&mut start, scan.walk_end) >= scan.walk_end {
                return None;
            }
        }
        Some(AddrRange::merge(found))
    }
}

/// # Safety
/// The request takes a pointer to a `T`, and is sound with this one.
unsafe fn call<T>(file: impl AsFd, request: Opcode, argument: &mut T) -> Option<usize> {
    // SAFETY: the descriptor is open, and the caller says that the request takes a pointer to this `T`.
    unsafe { libc::ioctl(file.as_fd().as_raw_fd(), request.into(), std::ptr::from_mut(argument)) }
        .try_into()
        .ok()
}
