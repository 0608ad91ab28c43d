//! What the simulator takes for an image, and the symbols that loading one gives.

mod code_object;
pub(crate) mod container;
mod cubin;
mod shared_object;

use std::collections::HashMap;
use std::ops::Range;

use crate::{INVALID_IMAGE, NO_BINARY_FOR_GPU, Outcome, is_hip, state};

pub(crate) type Symbols = HashMap<String, Symbol>;

pub(crate) struct Image {
    pub(crate) symbols: Symbols,
    /// All of its addresses, unless it is a cubin.
    pub(crate) extent: Option<Range<usize>>,
}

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

/// Loads an image for good.
pub(crate) unsafe fn load(image: *const u8) -> Outcome<Image> {
    const EXECUTABLE: usize = 2;
    const HSA_ABI: usize = 64;
    // SAFETY: the caller passes an image.
    let image = &unsafe { container::elf_in(image) }?;
    let field = |offset: usize, len: usize| container::number(&image[offset..][..len]);
    if field(18, 2) != if is_hip() { 224 } else { 190 } {
        return Err(INVALID_IMAGE);
    }
    let (built_for, gpu) =
        (field(if field(8, 1) < 8 { 48 } else { 49 }, 1), state().settings.capability);
    if !is_hip() && (built_for / 10 != gpu / 10 || built_for > gpu) {
        return Err(NO_BINARY_FOR_GPU);
    }
    if field(16, 2) == EXECUTABLE {
        Ok(Image { symbols: cubin::load(image)?, extent: None })
    } else if field(7, 1) == HSA_ABI {
        code_object::load(image)
    } else {
        shared_object::load(image)
    }
}
