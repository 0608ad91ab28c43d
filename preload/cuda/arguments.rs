//! The bytes of a launch's arguments, from either form that the driver takes them in.

use crate::common::host_memory;
use crate::shared::cuda::constants::{
    CU_LAUNCH_PARAM_BUFFER_POINTER, CU_LAUNCH_PARAM_BUFFER_SIZE, CU_LAUNCH_PARAM_END,
};
use crate::shared::protocol::{Obstacle, Span};

#[derive(Clone, Copy)]
pub(super) struct Arguments {
    /// Null, or one pointer for each parameter.
    pub(super) pointers: *const usize,
    /// Null, or pairs of a key and a value.
    pub(super) extra: *const usize,
}

impl Arguments {
    /// `layout` has the offset and the size of each parameter.
    ///
    /// # Safety
    /// The program is launching a kernel of that layout with these.
    pub(super) unsafe fn read(self, layout: &[(usize, usize)]) -> Result<Vec<Vec<u8>>, Obstacle> {
        // SAFETY: the caller vouches for the lists, and for what they point to.
        unsafe {
            let packed = if self.pointers.is_null() { self.packed()? } else { None };
            let read = |(index, &(offset, size)): (usize, &(usize, usize))| {
                let from = match packed {
                    // A buffer may leave out the padding at its end.
                    Some(buffer) => Span {
                        addr: buffer.addr + offset,
                        len: size.min(buffer.len.saturating_sub(offset)),
                    },
                    None if self.pointers.is_null() => return None,
                    None => Span { addr: *self.pointers.add(index), len: size },
                };
                let mut bytes = vec![0; size];
                host_memory::read(from, bytes.as_mut_ptr().expose_provenance()).then_some(bytes)
            };
            layout
                .iter()
                .enumerate()
                .map(read)
                .collect::<Option<_>>()
                .ok_or(Obstacle::UnknownArguments)
        }
    }

    /// # Safety
    /// `extra` is null or a whole list.
    unsafe fn packed(self) -> Result<Option<Span>, Obstacle> {
        let (mut next, mut addr, mut len) = (self.extra, None, None);
        // SAFETY: each key before the end has a value, and that of the size is a pointer to it.
        unsafe {
            while !next.is_null() && *next != CU_LAUNCH_PARAM_END {
                match *next {
                    CU_LAUNCH_PARAM_BUFFER_POINTER => addr = Some(*next.add(1)),
                    CU_LAUNCH_PARAM_BUFFER_SIZE => {
                        len = next.with_addr(*next.add(1)).as_ref().copied();
                    }
                    _ => return Err(Obstacle::UnknownArguments),
                }
                next = next.add(2);
            }
        }
        Ok(addr.zip(len).map(|(addr, len)| Span { addr, len }))
    }
}
