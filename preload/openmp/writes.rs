//! Following what writes to an OpenMP program's device memory, and which fresh allocations a kernel can reach.

use std::collections::BTreeMap;
use std::mem;
use std::ops::RangeInclusive;

use crate::common::origins::Origins;
use crate::shared::protocol::Span;

/// Each launch has to look through the fresh allocations. If it leaves more than this, they all become doubtful.
const MAX_KEPT: usize = 256;

/// The state of device memory. An allocation is *fresh* while it has undefined bytes.
#[derive(Default)]
pub(crate) struct Writes {
    origins: Origins,
    /// The fresh allocations that `map` clauses have made, by address.
    mapped: BTreeMap<usize, Mapped>,
    /// The fresh allocations from `omp_target_alloc`, by address.
    explicit: BTreeMap<usize, Explicit>,
    /// The number of copies from the host so far. Each may have taken a device address along.
    uploads: u64,
    /// Whether the program can store a device address where a kernel finds it, without a copy that is seen.
    has_side_channel: bool,
}

struct Mapped {
    span: Span,
    /// The host's addresses through which a launch's own `map` entries lead here. `None` if any kernel may
    /// find it, as a pointer on the device has been attached to it.
    original: Option<RangeInclusive<usize>>,
}

struct Explicit {
    span: Span,
    /// The value of [`Writes::uploads`] when it was allocated.
    uploads: u64,
}

/// The ways into device memory that a kernel's arguments offer.
pub(crate) struct Reach {
    /// The host's addresses in its `map` entries.
    pub(crate) originals: Vec<RangeInclusive<usize>>,
    /// The arguments that are the start of an allocation.
    pub(crate) allocations: Vec<usize>,
    /// The highest of the other arguments that may be an address, or 0.
    pub(crate) highest_unknown: usize,
}

impl Reach {
    /// Whether an argument may lead into `span`. A pointer may lie well outside its array, as that to a Fortran-style section does.
    fn has_address_of(&self, span: Span) -> bool {
        self.highest_unknown >= span.addr / 2
            || self.allocations.iter().any(|start| (span.addr..=span.end()).contains(start))
    }
}

impl Writes {
    pub(crate) fn origins(&self) -> &Origins {
        &self.origins
    }

    pub(crate) fn has_fresh(&self) -> bool {
        !(self.mapped.is_empty() && self.explicit.is_empty())
    }

    /// A `map` clause has allocated `span`, which holds zeros.
    pub(crate) fn add_mapped(&mut self, span: Span) {
        self.origins.add_fresh(span);
        self.mapped.insert(span.addr, Mapped { span, original: None });
    }

    /// `omp_target_alloc` has allocated `span`, which holds zeros.
    pub(crate) fn add_explicit(&mut self, span: Span) {
        self.origins.add_fresh(span);
        self.explicit.insert(span.addr, Explicit { span, uploads: self.uploads });
    }

    /// Makes all of an allocation doubtful.
    pub(crate) fn forget(&mut self, span: Span) {
        self.origins.forget(span);
        self.mapped.remove(&span.addr);
        self.explicit.remove(&span.addr);
    }

    /// Says that a new allocation stands for these addresses of the host, perhaps among others.
    pub(crate) fn add_original(&mut self, allocation: usize, range: RangeInclusive<usize>) {
        if let Some(Mapped { original, .. }) = self.mapped.get_mut(&allocation) {
            let known = original.take().unwrap_or_else(|| range.clone());
            *original = Some(*known.start().min(range.start())..=*known.end().max(range.end()));
        }
    }

    /// Pointers on a device have been attached to the copies of these addresses of the host.
    pub(crate) fn expose(&mut self, ranges: &[RangeInclusive<usize>]) {
        for fresh in self.mapped.values_mut() {
            fresh.original.take_if(|original| overlaps_any(original, ranges));
        }
    }

    /// From now on, any kernel may find the memory from `omp_target_alloc`.
    pub(crate) fn note_side_channel(&mut self) {
        self.has_side_channel = true;
    }

    /// A fill, or a copy from the host, has written `span`.
    pub(crate) fn note_upload(&mut self, span: Span) {
        self.uploads += 1;
        self.origins.note_copy(span);
        self.drop_if_written(span.addr);
    }

    /// A copy from the device memory at `from` has written `to`.
    pub(crate) fn note_device_copy(&mut self, to: Span, from: usize) {
        self.origins.note_device_copy(to, from);
        self.drop_if_written(to.addr);
    }

    /// A copy has written bytes of unknown origin to `span`.
    pub(crate) fn note_opaque_copy(&mut self, span: Span) {
        self.origins.forget(span);
    }

    /// An operation of an unknown kind may have written `span`.
    pub(crate) fn doubt(&mut self, span: Span) {
        self.origins.doubt(span);
    }

    /// A kernel has run.
    pub(crate) fn doubt_reachable(&mut self, reach: &Reach) {
        let mut keep_unless = |is_reached: bool, span| {
            if is_reached {
                self.origins.doubt(span);
            }
            !is_reached
        };
        self.mapped.retain(|_, Mapped { span, original }| {
            let is_reached = original.as_ref().is_none_or(|it| overlaps_any(it, &reach.originals));
            keep_unless(is_reached, *span)
        });
        self.explicit.retain(|_, &mut Explicit { span, uploads }| {
            let may_be_stored = self.has_side_channel || uploads != self.uploads;
            keep_unless(may_be_stored || reach.has_address_of(span), span)
        });
        if self.mapped.len() + self.explicit.len() > MAX_KEPT {
            self.doubt_all();
        }
    }

    /// Something other than OpenMP may have written to the addresses that the program has.
    pub(crate) fn doubt_explicit(&mut self) {
        for explicit in mem::take(&mut self.explicit).into_values() {
            self.origins.doubt(explicit.span);
        }
    }

    /// Something may have written anywhere, or the program has learnt the address of mapped data and may do so.
    pub(crate) fn doubt_all(&mut self) {
        self.origins.doubt_all();
        self.mapped.clear();
        self.explicit.clear();
    }

    /// Stops following the mapped allocation at or below `addr` once it is no longer fresh, since `expose` looks at each.
    fn drop_if_written(&mut self, addr: usize) {
        if let Some((&start, below)) = self.mapped.range(..=addr).next_back()
            && self.origins.undefined_in(below.span).next().is_none()
        {
            self.mapped.remove(&start);
        }
    }
}

fn overlaps_any(range: &RangeInclusive<usize>, others: &[RangeInclusive<usize>]) -> bool {
    others.iter().any(|other| other.start() <= range.end() && range.start() <= other.end())
}
