//! Copies and fills.

use std::ffi::CStr;
use std::{mem, ptr};

use crate::memory::{Kind, engine, pointer, with_open};
use crate::stream::{self, Work};
use crate::{Handle, INVALID_VALUE, Outcome, device, is_hip, require, state, violation};

/// One side of a copy.
#[derive(Clone, Copy, Debug)]
pub enum Side {
    /// Memory that a device has to know.
    Device(usize),
    /// Memory of another device than the stream's.
    Peer(usize),
    /// The host's memory, which is only touched when the copy runs.
    Host(usize),
}

impl Side {
    fn addr(self) -> usize {
        let (Self::Device(addr) | Self::Peer(addr) | Self::Host(addr)) = self;
        addr
    }

    /// Checks a range for a stream of `device`, and returns it if it is guarded.
    fn check(self, len: usize, device: usize) -> Outcome<Option<(usize, usize)>> {
        let block = state().block(self.addr(), len);
        let last = state().block(self.addr() + len - 1, 1);
        // HIP refuses that. NVIDIA does not say whether it is allowed, so trying is no breach.
        if block.zip(last).is_some_and(|(first, last)| first.identity != last.identity)
            && (is_hip() || !state().settings.copies_across_mappings)
        {
            return Err(INVALID_VALUE);
        }
        let is_valid = match self {
            Self::Device(_) => block.is_some_and(|block| {
                block.device == device || matches!(block.kind, Kind::Host | Kind::Registered)
            }),
            Self::Peer(_) => block.is_some(),
            Self::Host(_) => block.is_none_or(|block| !block.is_guarded),
        };
        if !is_valid {
            return Err(violation(
                INVALID_VALUE,
                &format!("{len} bytes at {self:x?} are not live memory of that side"),
            ));
        }
        Ok(block.filter(|block| block.is_guarded).map(|_| (self.addr(), len)))
    }

    fn is_pageable(self) -> bool {
        matches!(self, Self::Host(addr) if state().block(addr, 1).is_none())
    }
}

fn is_called_by_libomptarget() -> bool {
    let mut frames = [ptr::null_mut(); 32];
    // SAFETY: the array has room for that many, and the loader's names are C strings that it keeps.
    unsafe {
        libc::backtrace(frames.as_mut_ptr(), 32);
        frames.iter().any(|&frame| {
            let mut found = mem::zeroed::<libc::Dl_info>();
            libc::dladdr(frame, &raw mut found) != 0
                && CStr::from_ptr(found.dli_fname).to_string_lossy().contains("libomptarget")
        })
    }
}

/// Queues work on `len` bytes of each side, which are checked now and again when it runs.
fn enqueue(
    stream: Handle,
    sides: Vec<Side>,
    len: usize,
    work: impl FnOnce() + Send + 'static,
) -> Outcome {
    let (stream, device) = stream::resolve(stream)?;
    if state().settings.hides_variables {
        let is_variable =
            |side: &Side| state().block(side.addr(), 1).is_some_and(|it| it.is_global());
        require(
            !sides.iter().any(is_variable) || is_called_by_libomptarget(),
            "a variable that only libomptarget knows is used without it",
        )?;
    }
    let guarded = move || {
        sides
            .iter()
            .filter_map(|side| side.check(len, device).transpose())
            .collect::<Outcome<Vec<_>>>()
    };
    if len == 0 {
        return Ok(());
    }
    guarded()?;
    let run = move || {
        let _engine = engine();
        if let Ok(ranges) = guarded() {
            with_open(&ranges, work);
        }
    };
    stream::enqueue(stream, Work { is_kernel: false, run: Box::new(run) });
    Ok(())
}

/// Queues a copy. Like a real driver, it first waits for the stream if a side is not pinned.
pub unsafe fn copy_async(to: Side, from: Side, len: usize, stream: Handle) -> Outcome {
    if !matches!(to, Side::Peer(_)) {
        device::require_current(stream::resolve(stream)?.1, "a stream")?;
    }
    if to.is_pageable() || from.is_pageable() {
        stream::synchronize(stream)?;
    }
    state().log(
        if [to, from].iter().any(|it| matches!(it, Side::Host(_))) { "link" } else { "device" },
        len,
    );
    require(to.addr().abs_diff(from.addr()) >= len, "the sides of a copy overlap")?;
    // SAFETY: device sides are checked, and the caller keeps a host side valid until this has run.
    enqueue(stream, vec![to, from], len, move || unsafe {
        pointer(to.addr()).copy_from_nonoverlapping(pointer(from.addr()), len);
    })
}

/// Copies to the host, and waits for that.
pub unsafe fn read(to: usize, from: usize, len: usize) -> Outcome {
    crate::graph::require_no_capture()?;
    // SAFETY: the caller's memory stays valid during the wait.
    unsafe { copy_async(Side::Host(to), Side::Device(from), len, 0) }?;
    stream::synchronize(0)
}

/// Stages a copy to the device. As in CUDA, it may not have arrived when this returns.
pub unsafe fn write(to: usize, from: usize, len: usize) -> Outcome {
    state().log("link", len);
    // SAFETY: the caller passes that many bytes.
    let staged = unsafe { std::slice::from_raw_parts(pointer(from), len) }.to_vec();
    // SAFETY: the destination is checked.
    enqueue(0, vec![Side::Device(to)], len, move || unsafe {
        pointer(to).copy_from_nonoverlapping(staged.as_ptr(), len);
    })
}

/// Queues a fill of `height` rows of `width` values, which start `pitch` bytes apart.
pub fn fill<T: Copy + Send + 'static>(
    addr: usize,
    pitch: usize,
    value: T,
    width: usize,
    height: usize,
    stream: Handle,
) -> Outcome {
    require(
        addr.is_multiple_of(size_of::<T>()) && pitch.is_multiple_of(size_of::<T>()),
        "a fill is not aligned",
    )?;
    let len = height.checked_sub(1).map_or(0, |last| last * pitch + width * size_of::<T>());
    enqueue(stream, vec![Side::Device(addr)], len, move || {
        for row in 0..height {
            // SAFETY: the rows are checked, and aligned.
            unsafe {
                std::slice::from_raw_parts_mut(pointer(addr + row * pitch).cast::<T>(), width)
            }
            .fill(value);
        }
    })
}
