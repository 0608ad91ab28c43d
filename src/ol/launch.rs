//! Launching a kernel on exactly the grid asked for, with its arguments in the form that the library takes.

use std::ffi::c_void;
use std::ptr;

use offload_rr_sys::{OL_ERRC_UNSUPPORTED, v23};

use super::call::{Tables, has_code};
use super::{Args, Kernel, Queue};
use crate::error::{Error, Result};
use crate::model::{Convention, Grid, Parameters};

impl Queue {
    /// Launches a kernel on exactly this grid. An OpenMP kernel's team includes its main warp.
    ///
    /// The host plugin calls a kernel once, before this returns, with one array of pointers to its arguments. That of
    /// LLVM 23.1 refuses every launch.
    ///
    /// # Safety
    /// The arguments are those that the kernel declares, and it is sound for them and for this
    /// grid. It only accesses memory that is live now, and none that Rust can see meanwhile.
    ///
    /// # Errors
    /// If the grid is empty or too large, the arguments do not fit what a GPU's image declares, or the kernel is
    /// another device's.
    #[doc(alias = "olLaunchKernel")]
    pub unsafe fn launch(&self, kernel: &Kernel, grid: Grid, args: &Args) -> Result<()> {
        let packed = Packed::checked(kernel, args)?;
        // SAFETY: the caller vouches for the kernel with these arguments and this grid.
        unsafe { self.launch_packed(kernel, grid, &packed, false) }
    }

    /// The same for a kernel whose teams all run at once, so that they can wait for each other.
    ///
    /// # Safety
    /// As for [`launch`](Self::launch).
    ///
    /// # Errors
    /// Also if there are more teams than [can run at once](Kernel::max_cooperative_teams), and before LLVM 23.
    pub unsafe fn launch_cooperative(
        &self,
        kernel: &Kernel,
        grid: Grid,
        args: &Args,
    ) -> Result<()> {
        let (most, teams) =
            (kernel.max_cooperative_teams(grid.threads(), grid.shared_memory())?, grid.teams());
        if [teams.x, teams.y, teams.z].map(u128::from).iter().product::<u128>() > most.into() {
            return Err(Error::bad_geometry(format!(
                "cannot launch {grid} cooperatively: at most {most} such teams run at once"
            )));
        }
        let packed = Packed::checked(kernel, args)?;
        // SAFETY: the caller vouches for the kernel with these arguments and this grid.
        unsafe { self.launch_packed(kernel, grid, &packed, true) }
    }

    /// # Safety
    /// As for [`launch`](Self::launch).
    pub(crate) unsafe fn launch_packed(
        &self,
        kernel: &Kernel,
        grid: Grid,
        args: &Packed,
        mut is_cooperative: bool,
    ) -> Result<()> {
        self.device().check_owns("kernel", kernel.program.device())?;
        let (sizes, device) = (kernel.sizes_to_request(grid)?, self.device().state().handle.0);
        let (mut pointers, lens) = args.split_for(kernel)?;
        let property = |type_, data| v23::ol_kernel_launch_prop_t { type_, data };
        let properties = [
            property(
                v23::OL_KERNEL_LAUNCH_PROP_TYPE_IS_COOPERATIVE,
                (&raw mut is_cooperative).cast(),
            ),
            property(v23::OL_KERNEL_LAUNCH_PROP_TYPE_NONE, ptr::null_mut()),
        ];
        // SAFETY: the caller vouches for the kernel, whose program's release waits for it. The
        // arguments are copied during the call.
        self.turn()?.submit(|locked, queue| unsafe {
            let (kernel, sizes) = (kernel.handle.0, &raw const sizes);
            // The library's trace prints the first entry of any list that is not null.
            let (first_pointer, first_len) = if lens.is_empty() { (ptr::null_mut(), ptr::null()) } else { (pointers.as_mut_ptr(), lens.as_ptr()) };
            let launched = match locked.tables() {
                Tables::V22(core) => {
                    core.olLaunchKernel(queue, device, kernel, args.pointer_to(0), args.len, sizes)
                }
                Tables::V23(functions) => functions.olLaunchKernel(
                    queue,
                    device,
                    kernel,
                    sizes,
                    properties.as_ptr(),
                    lens.len(),
                    first_pointer, first_len,
                ),
            };
            locked.check("olLaunchKernel", launched)
        }).map_err(|error| {
            if self.device().is_host() && has_code(&error, OL_ERRC_UNSUPPORTED) {
                return self.device().unsupported("launch through this liboffload, whose host plugin refuses its own launches; convert it to an `offload_rr::Device`");
            }
            error
        })
    }
}

/// The bytes of all arguments, aligned for any of them, since the host plugin's kernels read them in place.
pub(crate) struct Packed {
    units: Vec<u128>,
    len: usize,
    /// The offset and the size of each, as the caller gave them.
    layout: Vec<(usize, usize)>,
}

impl Packed {
    pub(crate) fn new(parameters: &Parameters, convention: Convention) -> Self {
        let bytes = parameters.packed(convention);
        let mut units = vec![0; bytes.len().div_ceil(size_of::<u128>())];
        bytemuck::cast_slice_mut(&mut units)[..bytes.len()].copy_from_slice(&bytes);
        let layout = match convention {
            Convention::Grid => {
                parameters.ranges().map(|range| (range.start, range.len())).collect()
            }
            Convention::OpenMp => (0..bytes.len()).step_by(8).map(|offset| (offset, 8)).collect(),
        };
        Self { units, len: bytes.len(), layout }
    }

    fn checked(kernel: &Kernel, args: &Args) -> Result<Self> {
        kernel.check_arguments(args)?;
        Ok(Self::new(&args.parameters, Convention::Grid))
    }

    fn pointer_to(&self, offset: usize) -> *const c_void {
        if self.len == 0 {
            ptr::null()
        } else {
            self.units.as_ptr().wrapping_byte_add(offset).cast()
        }
    }

    /// A pointer and a size for each parameter. LLVM 23 checks neither, and the driver would read past too few.
    fn split_for(&self, kernel: &Kernel) -> Result<(Vec<*mut c_void>, Vec<usize>)> {
        let layout = if kernel.layout.is_empty() { &self.layout } else { &kernel.layout };
        let needed = layout.iter().map(|(offset, size)| offset + size).max().unwrap_or(0);
        if needed > self.len {
            return Err(Error::invalid(format!(
                "the kernel takes {needed} bytes of arguments, and {} were given; pass those that it declares",
                self.len
            )));
        }
        Ok(layout.iter().map(|&(offset, size)| (self.pointer_to(offset).cast_mut(), size)).unzip())
    }
}
