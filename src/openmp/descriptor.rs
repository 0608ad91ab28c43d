//! Fortran's descriptor of an array, as `ISO_Fortran_binding.h` lays it out for flang.

use crate::model::{DeviceAddr, Dimension};
use crate::support::bytes;

/// The bytes before the dimensions, and those of each: its lower bound, its extent and its stride in bytes.
const PIECE: usize = 24;

/// The values of `CFI_VERSION` that flang has used.
const VERSIONS: [u64; 2] = [20_180_515, 20_240_719];

/// `CFI_type_bfloat`
const BFLOAT: u8 = 26;

/// What a descriptor says about a contiguous array.
#[derive(Clone, Debug)]
pub(crate) struct ArrayDescriptor {
    /// The address of the first element.
    pub(crate) data: DeviceAddr,
    pub(crate) dimensions: Vec<Dimension>,
    /// Whether the elements are `real(3)`, which flang's debug information calls `real(2)`.
    pub(crate) is_bfloat: bool,
}

impl ArrayDescriptor {
    /// The size of the largest one, which has 15 dimensions.
    pub(crate) const MAX_LEN: u64 = 16 * PIECE as u64;

    /// `None` unless `bytes` start with the descriptor of a contiguous array.
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let mut pieces = bytes.chunks_exact(PIECE);
        let header =
            pieces.next().filter(|header| VERSIONS.contains(&bytes::word(&header[16..20])))?;
        let mut stride = bytes::word(&header[8..16]);
        let mut dimensions = Vec::new();
        for _ in 0..header[20] {
            let piece = pieces.next()?;
            let extent = bytes::word(&piece[8..16]);
            if bytes::word(&piece[16..]) != stride {
                return None;
            }
            stride = stride.wrapping_mul(extent);
            dimensions.push(Dimension { lower: bytes::word(&piece[..8]).cast_signed(), extent });
        }
        Some(Self {
            data: DeviceAddr::new(bytes::word(&header[..8])),
            dimensions,
            is_bfloat: header[21] == BFLOAT,
        })
    }
}
