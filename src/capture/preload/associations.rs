//! Device memory from other allocators, which the program has given to `omp_target_associate_ptr`.

use std::collections::BTreeMap;
use std::ffi::c_int;

use crate::protocol::{Allocation, Label, Span};
use crate::undefined::Key;

/// By the device and the host's address.
#[derive(Default)]
pub(crate) struct Associations(BTreeMap<Key, Association>);

struct Association {
    number: u64,
    on_device: Span,
}

impl Associations {
    /// The runtime lets a program repeat one.
    pub(crate) fn add(&mut self, original: Key, number: u64, on_device: Span) {
        self.0.entry(original).or_insert(Association { number, on_device });
    }

    pub(crate) fn remove(&mut self, original: Key) {
        self.0.remove(&original);
    }

    /// By address. Those that overlap are joined.
    pub(crate) fn of_device(&self, device: c_int) -> Vec<Allocation> {
        let mut all: Vec<_> =
            self.0.range((device, 0)..=(device, usize::MAX)).map(|(_, it)| it).collect();
        all.sort_by_key(|it| it.on_device.addr);
        let mut joined = Vec::<Allocation>::new();
        for &Association { number, on_device: span } in all {
            match joined.last_mut().filter(|last| span.addr - last.span.addr < last.span.len) {
                Some(last) => {
                    last.span.len = last.span.len.max(span.addr - last.span.addr + span.len);
                }
                None => joined.push(Allocation {
                    number,
                    span,
                    label: Label::None,
                    undefined: Vec::new(),
                    bases: Vec::new(),
                    is_foreign: true,
                }),
            }
        }
        joined
    }
}
