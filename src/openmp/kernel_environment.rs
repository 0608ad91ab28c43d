//! What clang stores in a GPU image about each OpenMP kernel.

use super::TargetRegion;
use crate::error::{Error, Result};
use crate::image::{GpuImage, ImageKind, llvm_release};
use crate::model::Grid;
use crate::support::bytes;

/// How an OpenMP kernel uses its threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ExecutionMode {
    /// One warp of each team runs the sequential code, and the others the parallel regions.
    Generic,
    /// A generic kernel that the optimiser has turned into the other kind.
    GenericSpmd,
    /// All threads run all code.
    Spmd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct KernelEnvironment {
    pub(crate) mode: ExecutionMode,
    pub(crate) max_threads: Option<u32>,
    /// The bytes that one team leaves for a reduction across teams.
    pub(crate) reduction_size: u64,
    pub(crate) generation: Generation,
}

/// The compilers whose kernels are called alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Generation {
    /// No hidden argument.
    Clang16,
    /// The hidden argument comes first, and a reduction's buffer has this many slots.
    Clang18 { reduction_slots: u64 },
    /// The hidden argument comes last, and a reduction's buffer has a slot for each team. On the host, the kernel takes one
    /// array, of pointers to its arguments.
    Clang23,
}

impl Generation {
    /// Returns `None` if nothing in the image tells.
    pub(crate) fn of(image: &[u8], kernel: &str) -> Option<Self> {
        if ImageKind::of(image) != ImageKind::NATIVE {
            return Some(KernelEnvironment::read(image, kernel).ok()??.generation);
        }
        TargetRegion::of_symbol(kernel)?;
        llvm_release(image).map(Self::on_host)
    }

    /// Refuses an `image` whose `kernel` would read the arguments of the `recorded` one shifted.
    pub(crate) fn check_is_kept(recorded: Option<Self>, image: &[u8], kernel: &str) -> Result<()> {
        let compiler = |generation| match generation {
            Self::Clang16 => "16 or 17",
            Self::Clang18 { .. } => "18 to 22",
            Self::Clang23 => "23",
        };
        match (recorded.map(compiler), Self::of(image, kernel).map(compiler)) {
            (Some(old), Some(new)) if old != new => Err(Error::bad_image(format!(
                "it is from clang {new}, which takes OpenMP's hidden argument differently; build it with clang {old}"
            ))),
            (_, None)
                if recorded == Some(Self::Clang23) && ImageKind::of(image) == ImageKind::NATIVE =>
            {
                Err(Error::bad_image(
                    "nothing in it says that it is from clang 23, and earlier kernels take their arguments differently; \
                     build it with clang 23, without -fno-ident, and keep its section .comment",
                ))
            }
            _ => Ok(()),
        }
    }

    /// That of the target regions in a host image, which has no environments.
    pub(crate) fn on_host(llvm_release: u32) -> Self {
        match llvm_release {
            ..18 => Self::Clang16,
            18..23 => Self::Clang18 { reduction_slots: 0 },
            23.. => Self::Clang23,
        }
    }
}

impl KernelEnvironment {
    /// Returns `None` for a kernel that is bare, is not OpenMP, or was compiled for the host.
    pub(crate) fn read(image: &[u8], kernel: &str) -> Result<Option<Self>> {
        let Ok(image) = GpuImage::parse(image) else { return Ok(None) };
        if let Some(&[mode]) = image.value_of(&format!("{kernel}_exec_mode")) {
            return Ok(Some(Self {
                mode: decode_mode(mode),
                max_threads: None,
                reduction_size: 0,
                generation: Generation::Clang16,
            }));
        }
        let Some(record) = image.value_of(&format!("{kernel}_kernel_environment")) else {
            return Ok(None);
        };
        // A bound of 0 or less means none.
        let field = |offset: usize| {
            i32::try_from(bytes::word(&record[offset..][..4])).map_or(0, i32::unsigned_abs)
        };
        let generation = match record.len() {
            48 => Generation::Clang18 { reduction_slots: field(24).into() },
            40 => Generation::Clang23,
            size => {
                return Err(Error::bad_image(format!(
                    "the environment of `{kernel}` has {size} bytes, unlike that of any known clang; build it with clang 18 to 23"
                )));
            }
        };
        Ok(Some(Self {
            mode: decode_mode(record[2]),
            max_threads: Some(field(8)).filter(|&max| max > 0),
            reduction_size: field(20).into(),
            generation,
        }))
    }

    /// The threads that a team needs besides those that work, for the widest warp of this kind of GPU.
    pub(crate) fn main_warp(&self, kind: ImageKind) -> u32 {
        match (self.mode, kind) {
            (ExecutionMode::Generic, ImageKind::AmdGpu) => 64,
            (ExecutionMode::Generic, _) => 32,
            _ => 0,
        }
    }

    pub(crate) fn check(&self, grid: Grid) -> Result<()> {
        match self.max_threads {
            Some(max) if grid.threads().x > max => Err(Error::bad_geometry(format!(
                "cannot launch {grid}: the kernel was compiled for at most {max} threads"
            ))),
            _ => Ok(()),
        }
    }
}

fn decode_mode(mode: u8) -> ExecutionMode {
    match mode {
        1 => ExecutionMode::Generic,
        3 => ExecutionMode::GenericSpmd,
        _ => ExecutionMode::Spmd,
    }
}

#[cfg(test)]
mod tests {
    use offload_rr_test_support::gpu_images::{openmp_kernel, read};

    use super::*;

    #[test]
    fn the_kernel_environments_are_read() {
        let image = read("clang19-sm_90.cubin");
        let environment = |function| {
            KernelEnvironment::read(&image, &openmp_kernel(&image, function)).unwrap().unwrap()
        };
        assert_eq!(
            environment("sums"),
            KernelEnvironment {
                mode: ExecutionMode::Spmd,
                max_threads: Some(128),
                reduction_size: 8,
                generation: Generation::Clang18 { reduction_slots: 1024 },
            }
        );
        assert_eq!(environment("uses_statics").reduction_size, 0);
        assert_eq!(KernelEnvironment::read(&read("nvcc13-sm_90.cubin"), "mixed").unwrap(), None);
    }
}
