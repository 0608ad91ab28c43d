//! Finding a freshly loaded image's pointers to the rest of the process.
//!
//! The loader stores the addresses of other libraries' symbols, and constructors those of memory
//! that they allocate. Both differ from process to process. A replay that knows what each was, and
//! sees what it is now, can translate them wherever the program has since copied them.

use std::collections::HashMap;

use rustix::mm::{self, MsyncFlags};

use super::pages;
use crate::DeviceAddr;
use crate::addr::{AddrRange, ExternalPointer};
use crate::backend::Symbols;

/// Larger variables are arrays of data, and reading them all would make loading slow.
const MAX_SCANNED: u64 = 64 * 1024;

/// `imports` has the words that the loader has filled, each with the name of its symbol.
///
/// # Safety
/// `symbols` and `imports` lie in a loaded image that nothing else is using yet.
pub(super) unsafe fn find(
    symbols: &Symbols,
    imports: Vec<(String, AddrRange)>,
) -> Vec<ExternalPointer> {
    let Some(extent) = symbols.extent else { return Vec::new() };
    let variables = symbols
        .variables
        .iter()
        .map(|variable| (variable.name.as_str(), variable.range.start(), variable.range));
    let unnamed = symbols.unnamed_data.iter().map(|&range| ("", extent.start(), range));
    let words = variables.chain(unnamed).filter(|(.., range)| range.len() <= MAX_SCANNED).flat_map(
        |(name, origin, range)| {
            let offsets = (range.start().get().wrapping_neg() % 8..range.len()).step_by(8);
            offsets
                .filter_map(move |offset| range.slice(offset, 8))
                .map(move |word| (name, origin, word))
        },
    );

    let external = |word: AddrRange| {
        // SAFETY: the word is readable, and nothing writes it meanwhile.
        let addr =
            DeviceAddr::new(unsafe { pages::pointer(word.start()).cast::<u64>().read_unaligned() });
        (extent.offset_of(addr).is_none() && is_mapped(addr)).then_some(addr)
    };
    let mut found = HashMap::new();
    for (name, word) in imports {
        found.extend(external(word).map(|addr| (addr, format!("@{name}"))));
    }
    for (name, origin, word) in words {
        if let Some(addr) = external(word) {
            found
                .entry(addr)
                .or_insert_with(|| format!("{name}+{}", word.start().get() - origin.get()));
        }
    }
    let mut pointers: Vec<_> =
        found.into_iter().map(|(addr, source)| ExternalPointer { source, addr }).collect();
    pointers.sort_by_key(|pointer| pointer.addr);
    pointers
}

/// Tells an address from a number. Low addresses, which are rarely in use, look too much like one.
fn is_mapped(addr: DeviceAddr) -> bool {
    let page = pages::pointer(DeviceAddr::new(addr.get() - addr.get() % pages::size()));
    // SAFETY: this flag makes the call do nothing but check the range.
    (1 << 32..1 << 48).contains(&addr.get())
        && unsafe { mm::msync(page.cast(), 1, MsyncFlags::ASYNC) }.is_ok()
}
