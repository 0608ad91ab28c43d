//! Kernels for the host device that are written in Rust.
//!
//! A kernel is an `extern "C"` function that a `cdylib` exports. It is called once for each thread of the launch, with its arguments and
//! then a [`Thread`]:
//!
//! ```
//! use offload_rr::host_kernel::Thread;
//!
//! /// # Safety
//! /// `x` points to `len` values.
//! #[unsafe(no_mangle)]
//! pub unsafe extern "C" fn scale(x: *mut f32, factor: f32, len: u64, thread: &Thread) {
//!     for index in thread.share_of(len) {
//!         // SAFETY: the index is below `len`, and threads run one after another.
//!         unsafe { *x.add(index) *= factor };
//!     }
//! }
//! ```
//!
//! The kernel's own statics are recorded, restored and compared. Those of the standard library are not, so it may print. Only the
//! symbol table tells the two apart, so do not strip it. The heap is not recorded, so a static must not own memory there, as a `Vec`
//! does. A panic aborts the process, which in a [worker](crate::worker) is an [`Error::Fault`](crate::Error::Fault).
//!
//! `examples/rust_kernel.rs` is a whole kernel, and `examples/record_rust_kernel.rs` records and replays it.

use std::ffi::c_void;

use crate::model::Dim3;

/// Where one call of a kernel stands in its grid. This is `orr_thread` of [the C header](crate::HOST_KERNEL_HEADER).
///
/// Teams run one after another, and so do the threads of a team, with x changing fastest. There are no races, and no barriers.
#[doc(alias = "orr_thread")]
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Thread {
    /// This thread's place in its team: `threadIdx` in CUDA.
    pub thread: Dim3,
    /// This team's place in the grid: `blockIdx`.
    pub team: Dim3,
    /// The size of a team: `blockDim`.
    pub threads: Dim3,
    /// The size of the grid: `gridDim`.
    pub teams: Dim3,
    /// The team's dynamic shared memory, which starts zeroed and is aligned to 16 bytes. It is null if the launch has none.
    pub shared: *mut c_void,
}

impl Thread {
    /// This thread's index along x, among all teams.
    #[doc(alias = "orr_index")]
    #[inline]
    pub fn index(&self) -> u64 {
        u64::from(self.team.x) * u64::from(self.threads.x) + u64::from(self.thread.x)
    }

    /// The number of threads along x, in all teams.
    #[doc(alias = "orr_count")]
    #[inline]
    pub fn count(&self) -> u64 {
        u64::from(self.teams.x) * u64::from(self.threads.x)
    }

    /// This thread's indices in a grid-stride loop over `len` elements. The threads along x get each index once between them.
    #[inline]
    #[expect(clippy::cast_possible_truncation, reason = "`usize` has 64 bits on every target")]
    pub fn share_of(&self, len: u64) -> impl Iterator<Item = usize> + use<> {
        // No launch has a count of 0, but a `Thread` that was built by hand may.
        let stride = self.count().max(1) as usize;
        (self.index() as usize..len as usize).step_by(stride)
    }
}
