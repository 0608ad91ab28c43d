//! What the simulator takes for an image, and the symbols that loading one gives.

mod cubin;
mod shared_object;

use std::collections::HashMap;
use std::slice;

use crate::{INVALID_IMAGE, NO_BINARY_FOR_GPU, Outcome, is_hip, state};

pub(crate) type Symbols = HashMap<String, Symbol>;

#[derive(Clone)]
pub(crate) enum Symbol {
    Variable { addr: usize, len: usize, is_local: bool },
    Kernel(Kernel),
}

#[derive(Clone)]
pub(crate) struct Kernel {
    pub(crate) body: Body,
    /// The offset and size of each parameter. A host function may not say, and then lists none.
    pub(crate) layout: Vec<(usize, usize)>,
    /// What the compiler was told of its teams' size.
    pub(crate) max_threads: Option<i32>,
}

#[derive(Clone)]
pub(crate) enum Body {
    /// A host function that is called for each thread, with a letter for each parameter.
    PerThread { addr: usize, parameters: Vec<u8> },
    /// A host function that starts its own teams. From clang 23 on, it takes one array of pointers to its arguments.
    OpenMp { addr: usize, takes_array: bool },
    /// Code for a real GPU, which does nothing here.
    Foreign,
}

/// Loads an ELF file for good.
pub(crate) unsafe fn load(image: *const u8) -> Outcome<Symbols> {
    const EXECUTABLE: usize = 2;
    let field = |offset: usize, len: usize| {
        // SAFETY: the caller passes an ELF file, and other files are refused by their first bytes.
        let bytes = unsafe { slice::from_raw_parts(image.add(offset), len) };
        bytes.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte))
    };
    let (magic, machine) = (u32::from_le_bytes(*b"\x7fELF"), if is_hip() { 224 } else { 190 });
    if field(0, 4) != magic as usize || field(18, 2) != machine {
        return Err(INVALID_IMAGE);
    }
    let (built_for, gpu) =
        (field(if field(8, 1) < 8 { 48 } else { 49 }, 1), state().settings.capability);
    if !is_hip() && (built_for / 10 != gpu / 10 || built_for > gpu) {
        return Err(NO_BINARY_FOR_GPU);
    }
    // There is no length, but a file ends with its table of sections or of segments.
    let len = (field(40, 8) + field(60, 2) * 64).max(field(32, 8) + field(56, 2) * 56);
    // SAFETY: the caller passes a whole file.
    let image = unsafe { slice::from_raw_parts(image, len) };
    if field(16, 2) == EXECUTABLE { cubin::load(image) } else { shared_object::load(image) }
}
