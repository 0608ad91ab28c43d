//! Device memory from other allocators, which the program has given to `omp_target_associate_ptr`.

use std::collections::BTreeMap;
use std::ffi::c_int;

use crate::openmp::bases::Bases;
use crate::shared::protocol::{Allocation, Label, Span};

/// A device and an address.
pub(crate) type Key = (c_int, usize);

/// By the device and the host's address.
#[derive(Default)]
pub(crate) struct Associations(BTreeMap<Key, Association>);

struct Association {
    number: u64,
    on_device: Span,
    bases: Bases,
}

impl Associations {
    /// The runtime lets a program repeat one.
    pub(crate) fn add(&mut self, original: Key, number: u64, on_device: Span) {
        self.0.entry(original).or_insert(Association {
            number,
            on_device,
            bases: Bases::default(),
        });
    }

    pub(crate) fn remove(&mut self, original: Key) {
        self.0.remove(&original);
    }

    pub(crate) fn add_base(&mut self, (device, addr): Key, base: usize) {
        for (_, it) in self.0.range_mut((device, 0)..=(device, usize::MAX)) {
            it.bases.add(it.on_device, addr, base);
        }
    }

    /// By address. Those that overlap are joined.
    pub(crate) fn of_device(&self, device: c_int) -> Vec<Allocation> {
        let mut all: Vec<_> =
            self.0.range((device, 0)..=(device, usize::MAX)).map(|(_, it)| it).collect();
        all.sort_by_key(|it| it.on_device.addr);
        let mut joined = Vec::<Allocation>::new();
        for &Association { number, on_device: span, ref bases } in all {
            match joined.last_mut().filter(|last| span.addr - last.span.addr < last.span.len) {
                Some(last) => {
                    last.span.len = last.span.len.max(span.addr - last.span.addr + span.len);
                    last.bases.extend(bases.to_vec());
                }
                None => joined.push(Allocation {
                    number,
                    span,
                    label: Label::None,
                    undefined: Vec::new(),
                    copied: Vec::new(),
                    bases: bases.to_vec(),
                    is_foreign: true,
                }),
            }
        }
        joined
    }
}
