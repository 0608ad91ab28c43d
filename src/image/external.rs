//! Finding a freshly loaded image's pointers to the rest of its process.
//!
//! The loader stores the addresses of other libraries' symbols, and constructors those of memory
//! that they allocate. Both differ from process to process. A replay that knows what each was, and
//! sees what it is now, can translate them wherever the program has since copied them.

use std::collections::BTreeMap;

use super::Symbols;
use crate::error::Result;
use crate::model::{AddrRange, DeviceAddr, ExternalPointer};
use crate::support::bytes::to_usize;

/// Larger variables are arrays of data, and reading them all would make loading slow.
const MAX_SCANNED: u64 = 64 * 1024;

/// The parts of an image that may hold such pointers.
pub(crate) struct PointerScan {
    extent: AddrRange,
    parts: Vec<(Holder, AddrRange)>,
}

enum Holder {
    Import(String),
    /// Words are named by their distance from `origin`.
    Data {
        name: String,
        origin: DeviceAddr,
    },
}

impl PointerScan {
    /// `imports` has the words that the loader has filled, each with the name of its symbol.
    pub(crate) fn new(symbols: &Symbols, imports: Vec<(String, AddrRange)>) -> Self {
        let extent = symbols.extent.unwrap_or_default();
        let imports = imports.into_iter().map(|(name, word)| (Holder::Import(name), word));
        let variables = symbols.variables.iter().map(|variable| {
            let origin = variable.range.start();
            (Holder::Data { name: variable.name.clone(), origin }, variable.range)
        });
        let unnamed = symbols
            .unnamed_data
            .iter()
            .map(|&range| (Holder::Data { name: String::new(), origin: extent.start() }, range));
        let parts = imports.chain(variables).chain(unnamed);
        Self { extent, parts: parts.filter(|(_, range)| range.len() <= MAX_SCANNED).collect() }
    }

    /// What [`run`](Self::run) reads, in its order.
    #[cfg(feature = "capture")]
    pub(crate) fn ranges(&self) -> impl Iterator<Item = AddrRange> {
        self.parts.iter().map(|&(_, range)| range)
    }

    /// Returns the pointers by address. `is_mapped` tells an address of the process from a number.
    pub(crate) fn run(
        &self,
        mut read: impl FnMut(AddrRange, &mut [u8]) -> Result<()>,
        is_mapped: impl Fn(DeviceAddr) -> bool,
    ) -> Result<Vec<ExternalPointer>> {
        let (mut found, mut content) = (BTreeMap::new(), Vec::new());
        for (source, range) in &self.parts {
            content.resize(to_usize(range.len()), 0);
            read(*range, &mut content)?;
            let start = range.start().get();
            let padding = start.wrapping_neg() % 8;
            let words = content.get(to_usize(padding)..).unwrap_or_default().as_chunks().0;
            for (offset, &word) in (padding..).step_by(8).zip(words) {
                let addr = DeviceAddr::new(u64::from_le_bytes(word));
                if !addr.is_plausible() || self.extent.offset_of(addr).is_some() || !is_mapped(addr)
                {
                    continue;
                }
                found.entry(addr).or_insert_with(|| match source {
                    Holder::Import(name) => format!("@{name}"),
                    Holder::Data { name, origin } => {
                        format!("{name}+{}", start - origin.get() + offset)
                    }
                });
            }
        }
        Ok(found
            .into_iter()
            .map(|(addr, source)| ExternalPointer { source, addr, length: None })
            .collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aligned_words_are_found_up_to_the_end_of_the_address_space() {
        let part = |name: &str, len| {
            let origin = DeviceAddr::new(u64::MAX - len);
            (Holder::Data { name: name.to_owned(), origin }, AddrRange::new(origin, len).unwrap())
        };
        let parts = vec![part("short", 3), part("long", 18)];
        let addr = DeviceAddr::new(1 << 40);
        let read = |_, to: &mut [u8]| {
            if let Some(word) = to.get_mut(3..11) {
                word.copy_from_slice(&addr.get().to_le_bytes());
            }
            Ok(())
        };
        let found =
            PointerScan { extent: AddrRange::default(), parts }.run(read, |_| true).unwrap();
        let found: Vec<_> = found.iter().map(|it| (it.source.as_str(), it.addr)).collect();
        assert_eq!(found, [("long+3", addr)]);
    }
}
