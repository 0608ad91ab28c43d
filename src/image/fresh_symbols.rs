//! The symbols of a shared object that has just been loaded into this process.
#![expect(unsafe_code, reason = "the loader's pointers are read from the loaded image")]

use std::ptr;

use super::{PointerScan, SharedObject, Symbols};
use crate::error::Result;
use crate::model::AddrRange;
use crate::os::pages;

impl SharedObject<'_> {
    /// Its symbols, with the pointers to other libraries that the loader has stored.
    ///
    /// # Safety
    /// It is loaded in this process with this bias, and nothing is using it yet.
    pub(crate) unsafe fn symbols_when_fresh(&self, bias: u64) -> Result<Symbols> {
        let mut symbols = self.symbols(bias)?;
        let read = |from: AddrRange, to: &mut [u8]| {
            // SAFETY: the range was checked against the image's segments, and nothing writes it meanwhile.
            unsafe {
                ptr::copy_nonoverlapping(pages::pointer(from.start()), to.as_mut_ptr(), to.len());
            };
            Ok(())
        };
        symbols.external_pointers =
            PointerScan::new(&symbols, self.imports(bias)?).run(read, pages::is_mapped)?;
        Ok(symbols)
    }
}
