//! Shared objects for this processor, with a GPU's number in their ELF header.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::Write;
use std::os::fd::{FromRawFd, IntoRawFd};

use object::read::elf::ElfFile64;
use object::{
    LittleEndian, Object, ObjectSection, ObjectSegment, ObjectSymbol, SectionKind, SymbolKind,
};

use super::{Body, Image, Kernel, Symbol, Symbols};
use crate::launch::{STRUCTURE_WORDS, TENSOR_MAP_WORDS};
use crate::memory::pointer;
use crate::{INVALID_IMAGE, Outcome, is_hip};

pub(super) fn load(image: &[u8]) -> Outcome<Image> {
    let mut image = image.to_vec();
    image[7..9].fill(0);
    image[18] = if cfg!(target_arch = "aarch64") { 183 } else { 62 };
    image[48..52].fill(0);

    let bias = open(&image)?;
    let file = ElfFile64::<LittleEndian>::parse(&*image).map_err(|_| INVALID_IMAGE)?;
    let exported = |name: &str| {
        let symbol = file.dynamic_symbols().find(|it| it.is_definition() && it.name() == Ok(name));
        symbol.map(|symbol| bias + symbol.address() as usize)
    };
    let is_writable = |section| {
        let kind = file.section_by_index(section).map(|section| section.kind());
        matches!(kind, Ok(SectionKind::Data | SectionKind::UninitializedData))
    };
    let statics =
        file.symbols().filter(|it| it.is_local() && it.section_index().is_some_and(is_writable));
    let marks = file.section_by_name(".comment").and_then(|it| it.data().ok()).unwrap_or_default();
    let takes_array = String::from_utf8_lossy(marks).contains("clang version 23.");
    let mut symbols = Symbols::new();
    for symbol in statics.chain(file.dynamic_symbols()).filter(ObjectSymbol::is_definition) {
        let (Ok(name), addr) = (symbol.name(), bias + symbol.address() as usize) else { continue };
        let loaded = if symbol.kind() == SymbolKind::Text {
            Symbol::Kernel(kernel(addr, exported(&format!("{name}__parameters")), takes_array))
        } else {
            Symbol::Variable { addr, len: symbol.size() as usize, is_local: symbol.is_local() }
        };
        symbols.insert(name.to_owned(), loaded);
    }
    if let Some(constructors) = exported("amdgcn.device.init").filter(|_| is_hip()) {
        // SAFETY: that kernel takes no arguments.
        unsafe { std::mem::transmute::<*mut u8, extern "C" fn()>(pointer(constructors))() };
    }
    let len = file.segments().map(|it| it.address() + it.size()).max().unwrap_or(0) as usize;
    Ok(Image { symbols, extent: Some(bias..bias + len) })
}

/// `letters` is the address of the string that describes its parameters.
fn kernel(addr: usize, letters: Option<usize>, takes_array: bool) -> Kernel {
    let Some(letters) = letters else {
        return Kernel {
            body: Body::OpenMp { addr, takes_array },
            layout: Vec::new(),
            max_threads: None,
        };
    };
    // SAFETY: that symbol is a C string.
    let parameters = unsafe { CStr::from_ptr(pointer(letters).cast()) }.to_bytes().to_vec();
    let sizes = parameters.iter().map(|letter| match letter {
        b'b' => 1,
        b'h' => 2,
        b'i' | b'f' => 4,
        b's' => 8 * STRUCTURE_WORDS,
        b't' => 8 * TENSOR_MAP_WORDS,
        _ => 8,
    });
    let place = |end: &mut usize, size: usize| {
        // As on `sm_90`, parameters start 16 bytes after a multiple of 64.
        *end = (*end + 16).next_multiple_of(if size == 8 * TENSOR_MAP_WORDS {
            64
        } else {
            size.min(8)
        }) - 16
            + size;
        Some((*end - size, size))
    };
    let layout = sizes.scan(0, place).collect();
    Kernel { body: Body::PerThread { addr, parameters }, layout, max_threads: None }
}

/// Loads for good: libomp's threads may outlive a module, and each needs a path of its own. Returns
/// what the loader has added to the file's addresses.
fn open(image: &[u8]) -> Outcome<usize> {
    // SAFETY: the descriptor is new, and tests load their own kernels. A handle is a `link_map`,
    // which starts with that number.
    unsafe {
        let descriptor = libc::memfd_create(c"simulated-module".as_ptr(), libc::MFD_CLOEXEC);
        assert!(descriptor >= 0, "out of descriptors");
        let mut file = File::from_raw_fd(descriptor);
        file.write_all(image).unwrap();
        let path = CString::new(format!("/proc/self/fd/{}", file.into_raw_fd())).unwrap();
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        library.cast::<usize>().as_ref().copied().ok_or(INVALID_IMAGE)
    }
}
