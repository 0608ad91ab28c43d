//! Following the calls that write to device memory, or may.

use std::sync::atomic::Ordering;

use super::hook::Call;
use super::observer::Observer;
use super::queries::{self, Stream};
use super::transfer::{Extent, Place, Source, Transfer};
use crate::common::origins::{self, Origins};
use crate::openmp;
use crate::shared::cuda::{Handle, Status};
use crate::shared::protocol::{CudaLaunch, CudaMemory, Span};

/// A transfer that has more separate rows than this leaves them doubtful.
const MAX_ROWS: usize = 4096;

impl Call<'_> {
    /// Serves a call that makes one transfer on the default stream, which cannot be captured.
    pub(super) fn write(self, transfer: impl Fn() -> Transfer) -> Status {
        self.write_all(None, || [transfer()])
    }

    /// Serves a call that makes one transfer on `stream`.
    pub(super) fn write_on(self, stream: Handle, transfer: impl Fn() -> Transfer) -> Status {
        self.write_all(Some(stream), || [transfer()])
    }

    /// Serves a call that makes `transfers`, which is only called once the driver has accepted the arguments.
    pub(super) fn write_all<T: IntoIterator<Item = Transfer>>(
        self,
        stream: Option<Handle>,
        transfers: impl Fn() -> T,
    ) -> Status {
        let observer = self.observer;
        let _pass = observer.gate.pass();
        let status = self.forward_transfers(stream, &transfers);
        // A batch that fails may have written a part, and what a stream captures only runs with its graph.
        let has_run = status.is_success()
            && !stream.is_some_and(|stream| observer.is_capturing(Stream(self.stream(stream))));
        if has_run {
            openmp::note_foreign_write();
            for transfer in transfers() {
                observer.note_transfer(transfer);
                observer.add_to_journal(transfer);
            }
        } else {
            observer.doubt_all();
            observer.state().memory.journal.note_unknown_access();
        }
        status
    }

    /// Serves a call that lets another process or device read and write memory from now on.
    pub(super) fn export_memory(self) -> Status {
        self.observer.state().memory.journal.note_side_channel();
        self.write_anywhere()
    }

    /// Serves a call that may write to any memory.
    pub(super) fn write_anywhere(self) -> Status {
        let _pass = self.observer.gate.pass();
        self.observer.doubt_all();
        self.observer.state().memory.journal.note_unknown_access();
        self.forward()
    }
}

impl Observer {
    /// Something may write to any memory, as a kernel may. This takes no lock unless memory has been allocated since the last time.
    pub(super) fn doubt_all(&self) {
        openmp::note_foreign_write();
        if self.has_fresh_memory.load(Ordering::Relaxed) {
            let mut state = self.state();
            self.has_fresh_memory.store(false, Ordering::Relaxed);
            state.memory.origins.doubt_all();
        }
    }

    /// Fills in the state of the launch's blocks. No other thread may be using the device.
    pub(super) fn add_origins(&self, launch: &mut CudaLaunch) {
        let unknown_launches = &self.link.recorder.board().missed.unknown_launch_calls;
        // OpenMP's plugin may reach the driver without us.
        if unknown_launches.load(Ordering::Relaxed) > 0
            || openmp::is_in_use()
            || origins::has_unseen_writer()
        {
            self.doubt_all();
        }
        for block in &launch.blocks {
            if block.kind == CudaMemory::Variable || queries::is_open_to_host(block) {
                launch.copied.push(block.span);
            } else {
                let origins = &self.state().memory.origins;
                launch.undefined.extend(origins.undefined_in(block.span));
                launch.copied.extend(origins.copied_in(block.span));
            }
        }
    }

    fn note_transfer(&self, transfer: Transfer) {
        let (extent, to, from) = match transfer {
            Transfer::Rows { extent, to, from } => (extent, to, from),
            Transfer::Elsewhere => return,
            Transfer::Unknown => return self.doubt_all(),
        };
        let kind = self.state().memory.kind_at(to.addr);
        if kind.is_none_or(CudaMemory::is_defined_by_host) {
            return;
        }
        // OpenMP's copies include our own zeroing, and go to blocks that its allocator hands out again and again.
        let from = if openmp::is_calling() { Source::Opaque } else { self.resolve(from) };
        note_rows(&mut self.state().memory.origins, extent, to, from);
    }

    /// Makes [`Source::Host`] of a source that the host can write to.
    fn resolve(&self, source: Source) -> Source {
        let (Source::Device(place) | Source::Unified(place)) = source else { return source };
        let kind = self.state().memory.kind_at(place.addr);
        let is_host = match kind {
            Some(kind) => kind.is_defined_by_host(),
            None => {
                matches!(source, Source::Unified(_)) && queries::device_at(place.addr).is_none()
            }
        };
        if is_host { Source::Host } else { source }
    }
}

fn note_rows(origins: &mut Origins, extent: Extent, to: Place, from: Source) {
    let hull = extent.hull(to);
    match from {
        Source::Host | Source::Fill => note_defined_rows(origins, extent, to),
        Source::Device(from) | Source::Unified(from) => {
            if origins.is_all_copied(extent.hull(from)) {
                note_defined_rows(origins, extent, to);
            } else if extent.is_contiguous(to) && extent.is_contiguous(from) {
                origins.note_device_copy(hull, from.addr);
            } else if extent.row_count() <= MAX_ROWS {
                for (row, source) in extent.rows(to).zip(extent.rows(from)) {
                    note_row_copy(origins, row, source);
                }
            } else {
                origins.forget(hull);
            }
        }
        Source::Opaque => origins.forget(hull),
    }
}

fn note_defined_rows(origins: &mut Origins, extent: Extent, to: Place) {
    let hull = extent.hull(to);
    if extent.is_contiguous(to) || origins.is_all_copied(hull) {
        origins.note_copy(hull);
    } else if extent.row_count() <= MAX_ROWS {
        extent.rows(to).for_each(|row| origins.note_copy(row));
    } else {
        origins.doubt(hull);
    }
}

/// Treats a row as a whole, which bounds the work for a box.
fn note_row_copy(origins: &mut Origins, row: Span, source: Span) {
    if origins.is_all_copied(source) {
        origins.note_copy(row);
    } else {
        origins.forget(row);
    }
}

#[cfg(test)]
mod tests {
    use std::mem;

    use super::*;
    use crate::shared::cuda::constants::{
        CU_MEMCPY_OPERAND_TYPE_POINTER, CU_MEMORYTYPE_HOST, CU_MEMORYTYPE_UNIFIED,
    };
    use crate::shared::cuda::{
        CUDA_MEMCPY2D, CUDA_MEMCPY3D, CUDA_MEMCPY3D_BATCH_OP, CUmemcpy3DOperand,
    };

    const BLOCK: Span = Span { addr: 1000, len: 1 << 20 };

    /// The starts and the ends of what is copied after `transfers` to a fresh block. None of it may be undefined too.
    fn copied_by(transfers: impl IntoIterator<Item = Transfer>) -> Vec<(usize, usize)> {
        let mut origins = Origins::default();
        origins.add_fresh(BLOCK);
        for transfer in transfers {
            let Transfer::Rows { extent, to, from } = transfer else { panic!("it writes no rows") };
            note_rows(&mut origins, extent, to, from);
            assert!(extent.rows(to).all(|row| origins.undefined_in(row).next().is_none()));
        }
        origins.copied_in(BLOCK).map(|part| (part.addr, part.end())).collect()
    }

    #[test]
    fn a_box_from_the_host_defines_its_rows_only() {
        let copy = CUDA_MEMCPY3D {
            from_kind: CU_MEMORYTYPE_HOST,
            to_kind: CU_MEMORYTYPE_UNIFIED,
            to_device: 1000,
            to_x: 3,
            to_y: 1,
            to_z: 2,
            to_pitch: 10,
            to_height: 10,
            width: 4,
            height: 2,
            depth: 2,
            // SAFETY: all fields are integers.
            ..unsafe { mem::zeroed() }
        };
        assert_eq!(
            copied_by([Transfer::copy_3d(&copy)]),
            [(1213, 1217), (1223, 1227), (1313, 1317), (1323, 1327)]
        );
    }

    #[test]
    fn rows_to_the_host_lie_at_its_address() {
        let copy = CUDA_MEMCPY2D {
            from_kind: CU_MEMORYTYPE_UNIFIED,
            to_kind: CU_MEMORYTYPE_HOST,
            to_host: 50,
            to_device: BLOCK.addr,
            width: 4,
            height: 3,
            // SAFETY: all fields are integers.
            ..unsafe { mem::zeroed() }
        };
        let Transfer::Rows { extent, to, .. } = Transfer::copy_2d(&copy) else {
            panic!("it has no rows")
        };
        assert_eq!((to.addr, extent.bytes()), (50, 12));
    }

    #[test]
    fn rows_from_a_device_pass_on_their_state() {
        let copy = CUDA_MEMCPY2D {
            from_kind: CU_MEMORYTYPE_UNIFIED,
            from_device: 1000,
            from_y: 1,
            from_pitch: 20,
            to_kind: CU_MEMORYTYPE_UNIFIED,
            to_device: 2000,
            to_x: 2,
            to_pitch: 10,
            width: 4,
            height: 2,
            // SAFETY: all fields are integers.
            ..unsafe { mem::zeroed() }
        };
        let fills = [Transfer::fill(1020, &0_u32, 1), Transfer::fill(2010, &0_u16, 5)];
        assert_eq!(
            copied_by(fills.into_iter().chain([Transfer::copy_2d(&copy)])),
            [(1020, 1024), (2002, 2006), (2010, 2012), (2016, 2020)]
        );
    }

    #[test]
    fn a_batch_s_box_is_packed_unless_it_has_a_pitch() {
        let operand = |pointer| CUmemcpy3DOperand { kind: CU_MEMCPY_OPERAND_TYPE_POINTER, pointer };
        let copy = CUDA_MEMCPY3D_BATCH_OP {
            from: operand([1000, 0, 0, 0]),
            to: operand([2000, 10, 0, 0]),
            extent: [4, 1, 2],
            source_order: 0,
            flags: 0,
        };
        // SAFETY: the array has one entry, which outlives the iterator.
        let batch = unsafe { Transfer::batch_3d(&raw const copy, 1) };
        assert_eq!(
            copied_by([Transfer::fill(1000, &0_u8, 8)].into_iter().chain(batch)),
            [(1000, 1008), (2000, 2004), (2010, 2014)]
        );
    }

    #[test]
    fn too_many_separate_rows_stay_doubtful() {
        let rows = MAX_ROWS + 1;
        assert_eq!(copied_by([Transfer::fill_2d(1000, 8, &0_u32, 1, rows)]), []);
        assert_eq!(
            copied_by([Transfer::fill_2d(1000, 8, &0_u32, 2, rows)]),
            [(1000, 1000 + 8 * rows)]
        );
    }
}
