//! The lists of attributes in a cubin's sections `.nv.info` and `.nv.compat`.

use std::iter;
use std::ops::Range;

use object::{Object, ObjectSection};

use super::GpuImage;
use crate::support::bytes::{to_usize, word};

/// A kernel's name follows in that of its own section.
const PREFIX: &str = ".nv.info.";

const PARAMETER: u8 = 0x17;
/// What a kernel with more than 4 KiB of parameters has instead.
const LARGE_PARAMETER: u8 = 0x45;

/// Each entry is a format, an attribute and two bytes: its value, or the length of the value that follows.
pub(super) fn attributes(mut section: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    const WITH_LENGTH: u8 = 4;
    iter::from_fn(move || {
        let (header @ &[format, attribute, low, high], rest) = section.split_first_chunk()?;
        let value;
        (value, section) = match format {
            WITH_LENGTH => rest.split_at_checked(u16::from_le_bytes([low, high]).into())?,
            _ => (&header[2..], rest),
        };
        Some((attribute, value))
    })
}

impl GpuImage<'_> {
    /// Where each of a kernel's parameters is, if this is a cubin that tells.
    pub(super) fn parameters_in_cubin(&self, kernel: &str) -> Option<Vec<Range<usize>>> {
        Some(parameters_in(self.0.section_by_name(&format!("{PREFIX}{kernel}"))?.data().ok()?))
    }

    /// The same for all of its kernels.
    #[cfg(feature = "capture")]
    pub(crate) fn parameters_by_kernel(
        &self,
    ) -> std::collections::HashMap<String, Vec<Range<usize>>> {
        let sections = self
            .0
            .sections()
            .filter_map(|it| Some((it.name().ok()?.strip_prefix(PREFIX)?, it.data().ok()?)));
        sections.map(|(kernel, section)| (kernel.to_owned(), parameters_in(section))).collect()
    }
}

fn parameters_in(section: &[u8]) -> Vec<Range<usize>> {
    let parameters = attributes(section).filter_map(|(attribute, value)| {
        let (offset, bits) = (word(value.get(6..8)?), word(value.get(8..12)?));
        let size = match attribute {
            PARAMETER => bits >> 18,
            LARGE_PARAMETER => bits & 0xffff,
            _ => return None,
        };
        Some(to_usize(offset)..to_usize(offset + size))
    });
    let mut parameters: Vec<_> = parameters.collect();
    parameters.sort_by_key(|it| it.start);
    parameters
}

#[cfg(test)]
mod tests {
    use offload_rr_test_support::gpu_images::read;

    use super::*;
    use crate::image::{Architecture, FatBinary};

    /// The numbers are those that `cuobjdump -elf` prints.
    #[test]
    fn the_parameters_are_where_each_toolkit_puts_them() {
        for (name, map) in [("nvcc12.fatbin", 0x30), ("nvcc13.fatbin", 0x70)] {
            let cubin = FatBinary::parse(&read(name))
                .unwrap()
                .unpack_for(Architecture::of_nvidia_gpu(9, 0), true)
                .unwrap();
            let image = GpuImage::parse(&cubin).unwrap();
            let of = |kernel| image.parameters_of(kernel).unwrap();
            assert_eq!(of("scale"), [0..4, 8..16, 16..20]);
            assert_eq!(of("_Z8by_valuec4View"), [0..1, 8..56]);
            assert_eq!(of("_Z5large5LargePi"), [0..5000, 5000..5008]);
            assert_eq!(
                of("_Z6mappedi14CUtensorMap_stPPKv"),
                [0..4, map..map + 128, map + 128..map + 136]
            );
            assert_eq!((of("_Z7nothingv"), image.parameters_of("absent")), (vec![], None));
        }
    }
}
