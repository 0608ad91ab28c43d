//! All that is read from an image, or changed in it, before it is loaded.

use std::path::Path;

use super::{fixture, fixture_path};
use crate::image::{
    Architecture, Bitcode, DebugSignatures, Declarations, FatBinary, GpuImage, InitialValue,
    PointerScan, Rewrite, SharedObject, ptx, signature_of,
};
use crate::model::{AddrRange, Convention, DeviceAddr, ElementType, GivenArguments, Value};
use crate::openmp::KernelEnvironment;
use crate::rebuild::kernel::{choose_image, find_kernel};
use crate::recording::Recording;

const KERNEL: &str = "__omp_offloading_fe00_996742_main_l14";
const START: DeviceAddr = DeviceAddr::new(0x7000_0000_0000);

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let [for_gpu, for_host] = ["", "supplement/"]
        .map(|folder| fixture(&format!("llvm/llvm22/saxpy/{folder}{KERNEL}.image")));
    let launch = Recording::open(fixture_path("format-1/sdk.rr")).unwrap().launch(0).unwrap();
    // Clang's container: its magic and version, its length, and where its entry is; then the entry.
    let len = for_host.len() as u64;
    let header = [0x1_ad10_ff10, 72 + len, 32, 40, 0, 0, 0, 72, len].map(u64::to_le_bytes);
    let contained = [header.as_flattened(), &for_host].concat();
    let with_variables = launch.images()[0].content().to_vec().unwrap();
    let real = [
        "nvcc12-sm_80.cubin",
        "nvcc13-sm_90.cubin",
        "clang19-sm_90.cubin",
        "clang19-gfx90a.hsaco",
        "nvcc12-lz4.fatbin",
        "nvcc13-zstd.fatbin",
        "nvcc12.ptx",
        "clang22-sm_90.bc",
    ]
    .map(|name| fixture(&format!("gpu/{name}")));
    let made = [for_gpu, for_host, contained, write_only(&with_variables), with_variables];
    made.into_iter().chain(real).collect()
}

/// The image with data segments that do not ask to be readable.
fn write_only(image: &[u8]) -> Vec<u8> {
    let header = |flags: u32| [libc::PT_LOAD, flags].map(u32::to_le_bytes).concat();
    let mut changed = image.to_vec();
    // The program headers follow the file's header, and start with their types and flags.
    for entry in changed[64..].chunks_exact_mut(56).take(image[56].into()) {
        if entry.starts_with(&header(libc::PF_R | libc::PF_W)) {
            entry[..8].copy_from_slice(&header(libc::PF_W));
        }
    }
    assert!(changed != image);
    changed
}

pub(super) fn run(file: &[u8], _: &Path) {
    let declarations = Declarations::read(file, &|_| true);
    for entry in FatBinary::all_in(file).iter().flatten().filter_map(FatBinary::newest_entry) {
        entry.unpack().ok();
    }
    assert!(ptx::kernels(file).is_sorted());
    let _ = (Bitcode::parse(file), Bitcode::embedded_in(file));
    let Ok(image) = choose_image(file, Some(file)) else { return };
    let Ok(kernel) = find_kernel(image, Some(file), KERNEL, None, &declarations) else {
        return;
    };
    KernelEnvironment::read(image, &kernel).ok();
    assert!(!Architecture::of(image).to_string().is_empty());
    for value in InitialValue::all_in(image).values() {
        assert!(value.is_like(value));
    }
    check_arguments(image);
    if let Ok(image) = GpuImage::parse(image) {
        for variable in image.variables() {
            assert!(image.defines(variable.name));
            let _ = (image.size_of(variable.name), image.value_of(variable.name));
        }
        for function in image.functions() {
            image.reaches()(&function);
            image.parameters_of(&function);
        }
        image.kernels_with_dynamic_stack();
        assert!(image.device_functions(START).is_sorted());
        let mut symbols = image.symbols(&[], |_| Ok(AddrRange::new(START, 8))).unwrap();
        image.add_loader_pointers(&mut symbols, |_| Ok(START)).unwrap();
    }
    if let Ok(object) = SharedObject::parse(image) {
        read(&object);
        let mut rewrite = Rewrite::of(&object);
        rewrite.bind_to_itself();
        rewrite.redirect("__kmpc_fork_teams", 0x1000);
        rewrite.forget_dependencies();
        rewrite.move_to(START);
        assert_eq!(rewrite.finish().len(), image.len());
    }
}

/// Reads the signature of each function, and checks some arguments against it.
fn check_arguments(image: &[u8]) {
    let functions = GpuImage::parse(image).map(|it| it.functions()).unwrap_or_default();
    let dwarf = DebugSignatures::read(image, &functions);
    for signature in functions.iter().filter_map(|it| signature_of(image, it, &dwarf)) {
        let values = [Value::Ptr(START), Value::F32(1.0), Value::I8(-1)].into_iter().cycle();
        let given = GivenArguments {
            parameters: &values.take(signature.parameters.len() + image.len() % 2).collect(),
            element_types: &[(0, ElementType::of::<[f32; 3]>())],
            packing: Convention::Grid,
        };
        assert!(signature.check(given).err().is_none_or(|reason| reason.contains("; ")));
    }
}

fn read(object: &SharedObject<'_>) {
    let _ = (object.dependencies(), object.run_path(), object.fixtures(START));
    object.exported_symbols().chain(object.required_symbols()).for_each(drop);
    let (Ok(symbols), Ok(imports)) = (object.symbols(START.get()), object.imports(START.get()))
    else {
        return;
    };
    let variables = symbols.variables.iter().map(|variable| &variable.range);
    for &range in variables.chain(&symbols.unnamed_data) {
        assert!(symbols.extent.is_some_and(|extent| extent.encloses(range)));
    }
    let fill = |_, to: &mut [u8]| {
        to.chunks_mut(8)
            .for_each(|word| word.copy_from_slice(&(1_u64 << 40).to_le_bytes()[..word.len()]));
        Ok(())
    };
    PointerScan::new(&symbols, imports).run(fill, |_| true).unwrap();
}
