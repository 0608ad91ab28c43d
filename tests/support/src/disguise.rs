//! Making the host image in an OpenMP program pass for a cubin, with what a real one says of its kernels.

use std::collections::BTreeSet;
use std::fmt::Write;

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SymbolKind};
use offload_rr::TargetRegion;

use crate::openmp::Clang;
use crate::simulated::Rig;

/// The functions that `tests/programs` call through pointers.
const POINTED_TO: [&str; 3] = ["square", "cbrt", "_ZNK6Square4areaEv"];

const CALL_GRAPH: &str = ".nv.callgraph";

/// C source to link into the image of an object file. It has room for a call graph, and the record
/// that clang puts beside each kernel, but only for a GPU. Without that, LLVM 22 launches no teams. It
/// says that all threads run, and sets no bounds.
pub(crate) fn metadata(clang: Clang, object: &[u8]) -> String {
    let fields = if clang == Clang::V23 { 10 } else { 12 };
    let is_kernel = |name: &&str| TargetRegion::of_symbol(name).is_some();
    let strings = object.split(|&byte| byte == 0).filter_map(|bytes| str::from_utf8(bytes).ok());
    let mut source = format!("__asm__(\".pushsection {CALL_GRAPH}; .zero 256; .popsection\");\n");
    // A GPU's mathematics is linked into the image.
    if strings.clone().any(|name| name == "cbrt") {
        source += "__attribute__((aligned(16))) double cbrt(double x) {
            double root = x;
            for (int i = 0; i < 99; i++)
                root -= (root - x / root / root) / 3;
            return root;
        }\n";
    }
    for kernel in strings.filter(is_kernel).collect::<BTreeSet<_>>() {
        writeln!(
            source,
            "const int {kernel}_kernel_environment[{fields}] = {{2 << 16, -1, -1, -1, -1}};"
        )
        .unwrap();
    }
    source
}

/// The image lies uncompressed in an executable or library, and has its second ELF header.
pub(crate) fn apply(file: &mut [u8]) {
    const MAGIC: &[u8] = b"\x7fELF\x02\x01\x01";
    let start = 1 + file[1..].windows(MAGIC.len()).position(|bytes| bytes == MAGIC).unwrap();
    let image = &mut file[start..];
    if let Some((offset, graph)) = call_graph(image) {
        image[offset..][..graph.len()].copy_from_slice(&graph);
    }
    image.copy_from_slice(&Rig::Cuda.relabel(image));
}

/// Its offset and its content. Each kernel is said to take the function's address, and to call it.
fn call_graph(image: &[u8]) -> Option<(usize, Vec<u8>)> {
    const PROTOTYPE: i32 = 1;
    let file = ElfFile64::<LittleEndian>::parse(image).unwrap();
    let functions = |is_wanted: fn(&str) -> bool| -> Vec<i32> {
        let symbols = file.symbols().filter(|symbol| {
            symbol.kind() == SymbolKind::Text && is_wanted(symbol.name().unwrap())
        });
        symbols.map(|symbol| symbol.index().0.try_into().unwrap()).collect()
    };
    let function = *functions(|name| POINTED_TO.contains(&name)).first()?;
    let kernels = functions(|name| TargetRegion::of_symbol(name).is_some());
    let mut pairs = vec![[0, -2], [function, PROTOTYPE], [0, -3]];
    pairs.extend(kernels.iter().map(|&kernel| [kernel, PROTOTYPE]));
    pairs.push([0, -4]);
    pairs.extend(kernels.iter().map(|&kernel| [kernel, function]));

    let graph: Vec<u8> = pairs.into_iter().flatten().flat_map(i32::to_le_bytes).collect();
    let (offset, room) = file.section_by_name(CALL_GRAPH).unwrap().file_range().unwrap();
    assert!(graph.len() as u64 <= room);
    Some((offset.try_into().unwrap(), graph))
}
