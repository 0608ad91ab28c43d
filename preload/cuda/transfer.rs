//! The bytes that each of the driver's copies and fills writes, and where it takes them from.

use std::ffi::c_uint;
use std::slice;

use crate::shared::cuda::constants::{
    CU_MEMCPY_OPERAND_TYPE_POINTER, CU_MEMORYTYPE_ARRAY, CU_MEMORYTYPE_HOST, CU_MEMORYTYPE_UNIFIED,
};
use crate::shared::cuda::{
    CUDA_MEMCPY2D, CUDA_MEMCPY3D, CUDA_MEMCPY3D_BATCH_OP, CUmemcpy3DOperand,
};
use crate::shared::protocol::Span;

/// One copy or fill.
#[derive(Clone, Copy)]
pub(super) enum Transfer {
    /// It writes rows of a device's memory or of the host's.
    Rows { extent: Extent, to: Place, from: Source },
    /// It writes to an array.
    Elsewhere,
    /// It may write to any memory.
    Unknown,
}

#[derive(Clone, Copy)]
pub(super) enum Source {
    Host,
    /// The value of a fill.
    Fill,
    Device(Place),
    /// Only the address tells whether it is the host's or a device's.
    Unified(Place),
    /// Memory whose state is not followed, such as an array.
    Opaque,
}

/// The size of a box: bytes in a row, rows in a layer, and layers.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    width: usize,
    height: usize,
    depth: usize,
}

/// Where a box lies: its first byte, and the distances in bytes between its rows and between its layers.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) addr: usize,
    row_pitch: usize,
    layer_pitch: usize,
}

impl Extent {
    pub(super) fn row_count(self) -> usize {
        self.height.saturating_mul(self.depth)
    }

    pub(super) fn bytes(self) -> usize {
        self.width.saturating_mul(self.row_count())
    }

    /// The smallest span that holds the box at `place`.
    pub(super) fn hull(self, place: Place) -> Span {
        if self.width == 0 || self.row_count() == 0 {
            return Span { addr: place.addr, len: 0 };
        }
        let last_row = place.moved_by([0, self.height - 1, self.depth - 1]).addr;
        Span { addr: place.addr, len: (last_row - place.addr).saturating_add(self.width) }
    }

    /// Whether the rows of the box at `place` follow each other without gaps.
    pub(super) fn is_contiguous(self, place: Place) -> bool {
        let layer_len = self.width.saturating_mul(self.height);
        (self.height == 1 || place.row_pitch == self.width)
            && (self.depth == 1 || place.layer_pitch == layer_len)
    }

    pub(super) fn rows(self, place: Place) -> impl Iterator<Item = Span> {
        (0..self.row_count()).map(move |row| Span {
            addr: place.moved_by([0, row % self.height, row / self.height]).addr,
            len: self.width,
        })
    }
}

impl Place {
    /// The place of a single row.
    fn at(addr: usize) -> Self {
        Self::pitched(addr, 0, 0)
    }

    fn pitched(addr: usize, row_pitch: usize, rows_per_layer: usize) -> Self {
        Self { addr, row_pitch, layer_pitch: row_pitch.saturating_mul(rows_per_layer) }
    }

    fn moved_by(self, [bytes, rows, layers]: [usize; 3]) -> Self {
        let offsets =
            [bytes, rows.saturating_mul(self.row_pitch), layers.saturating_mul(self.layer_pitch)];
        Self { addr: offsets.into_iter().fold(self.addr, usize::saturating_add), ..self }
    }

    /// The place of a batch's operand, unless that is an array. A pitch of 0 means that the box is packed.
    fn of_operand(operand: &CUmemcpy3DOperand, extent: Extent) -> Option<Self> {
        let [addr, row_length, layer_height, _] = operand.pointer;
        (operand.kind == CU_MEMCPY_OPERAND_TYPE_POINTER).then(|| {
            Self::pitched(addr, row_length.max(extent.width), layer_height.max(extent.height))
        })
    }
}

impl Source {
    pub(super) fn device(addr: usize) -> Self {
        Self::Device(Place::at(addr))
    }

    pub(super) fn unified(addr: usize) -> Self {
        Self::Unified(Place::at(addr))
    }

    /// `kind` is a `CUmemorytype`, which says whether `place` means anything.
    fn of_kind(kind: c_uint, place: Place) -> Self {
        match kind {
            CU_MEMORYTYPE_HOST => Self::Host,
            CU_MEMORYTYPE_ARRAY => Self::Opaque,
            CU_MEMORYTYPE_UNIFIED => Self::Unified(place),
            _ => Self::Device(place),
        }
    }
}

impl Transfer {
    pub(super) fn copy(to: usize, from: Source, len: usize) -> Self {
        Self::Rows { extent: Extent { width: len, height: 1, depth: 1 }, to: Place::at(to), from }
    }

    /// A fill of `count` elements with `value`, of which only the size matters.
    pub(super) fn fill<T>(to: usize, value: &T, count: usize) -> Self {
        Self::fill_2d(to, 0, value, count, 1)
    }

    /// The same for `height` rows of `width` elements.
    pub(super) fn fill_2d<T>(
        to: usize,
        pitch: usize,
        value: &T,
        width: usize,
        height: usize,
    ) -> Self {
        let extent = Extent { width: width.saturating_mul(size_of_val(value)), height, depth: 1 };
        Self::Rows { extent, to: Place::pitched(to, pitch, 0), from: Source::Fill }
    }

    pub(super) fn copy_2d(copy: &CUDA_MEMCPY2D) -> Self {
        let extent = Extent { width: copy.width, height: copy.height, depth: 1 };
        let from = Place::pitched(copy.from_device, copy.from_pitch, 0);
        let from = Source::of_kind(copy.from_kind, from.moved_by([copy.from_x, copy.from_y, 0]));
        let to = if copy.to_kind == CU_MEMORYTYPE_HOST { copy.to_host } else { copy.to_device };
        let to = Place::pitched(to, copy.to_pitch, 0);
        Self::to_kind(copy.to_kind, extent, to.moved_by([copy.to_x, copy.to_y, 0]), from)
    }

    pub(super) fn copy_3d(copy: &CUDA_MEMCPY3D) -> Self {
        let extent = Extent { width: copy.width, height: copy.height, depth: copy.depth };
        let from = Place::pitched(copy.from_device, copy.from_pitch, copy.from_height).moved_by([
            copy.from_x,
            copy.from_y,
            copy.from_z,
        ]);
        let to = if copy.to_kind == CU_MEMORYTYPE_HOST { copy.to_host } else { copy.to_device };
        let to = Place::pitched(to, copy.to_pitch, copy.to_height)
            .moved_by([copy.to_x, copy.to_y, copy.to_z]);
        Self::to_kind(copy.to_kind, extent, to, Source::of_kind(copy.from_kind, from))
    }

    /// # Safety
    /// Each array has `count` entries, and outlives the result.
    pub(super) unsafe fn batch(
        to: *const usize,
        from: *const usize,
        lens: *const usize,
        count: usize,
    ) -> impl Iterator<Item = Self> {
        // SAFETY: the index is below the count.
        (0..count).map(move |index| unsafe {
            Self::copy(*to.add(index), Source::unified(*from.add(index)), *lens.add(index))
        })
    }

    /// # Safety
    /// The array has `count` entries, and outlives the result.
    pub(super) unsafe fn batch_3d(
        copies: *const CUDA_MEMCPY3D_BATCH_OP,
        count: usize,
    ) -> impl Iterator<Item = Self> {
        // SAFETY: the caller vouches for the array, which may be null only if it is empty.
        let copies = if count == 0 { &[] } else { unsafe { slice::from_raw_parts(copies, count) } };
        copies.iter().map(|copy| {
            let [width, height, depth] = copy.extent;
            let extent = Extent { width, height, depth };
            match [&copy.to, &copy.from].map(|operand| Place::of_operand(operand, extent)) {
                [Some(to), Some(from)] => Self::Rows { extent, to, from: Source::Unified(from) },
                // The extent counts the array's elements, whose size is not known.
                [Some(_), None] => Self::Unknown,
                [None, _] => Self::Elsewhere,
            }
        })
    }

    /// `kind` is the `CUmemorytype` of the destination.
    fn to_kind(kind: c_uint, extent: Extent, to: Place, from: Source) -> Self {
        match kind {
            CU_MEMORYTYPE_ARRAY => Self::Elsewhere,
            _ => Self::Rows { extent, to, from },
        }
    }
}
