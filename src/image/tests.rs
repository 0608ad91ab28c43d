//! Each reader of images, on what nvcc and clang have written: see `tests/fixtures/gpu`.

use object::{Object, ObjectSymbol};
use offload_rr_test_support::gpu_images::{ALL, openmp_kernel, read};
use offload_rr_test_support::openmp::Clang;

use super::{Architecture, GpuImage, ImageKind, InitialValue, SharedObject, VariableClass};
use crate::model::{AddrRange, DeviceAddr};

const FROM_NVCC: [&str; 4] =
    ["nvcc12-sm_80.cubin", "nvcc12-sm_90.cubin", "nvcc13-sm_90.cubin", "nvcc13-sm_100a.cubin"];
const FROM_CLANG: [&str; 2] = ["clang19-sm_90.cubin", "clang19-sm_90-O0.cubin"];
const FOR_AMD: &str = "clang19-gfx90a.hsaco";

fn architecture(name: &str) -> Architecture {
    Architecture::of(&read(name))
}

fn kernels_state(name: &str) -> Vec<String> {
    let image = read(name);
    let variables = GpuImage::parse(&image).unwrap().variables();
    variables.iter().filter(|it| it.is_kernels_state).map(|it| it.name.to_owned()).collect()
}

#[test]
fn each_image_has_the_architecture_that_it_was_built_for() {
    for name in ALL {
        let wanted = name.split(['-', '.']).nth(1).unwrap();
        let kind = if wanted.starts_with("gfx") { ImageKind::AmdGpu } else { ImageKind::Cuda };
        assert_eq!(architecture(name).to_string(), wanted, "{name}");
        assert!(GpuImage::parse_for(kind, &read(name)).is_ok(), "{name}");
        assert!(SharedObject::parse(&read(name)).is_err(), "{name}");
    }
}

#[test]
fn an_image_runs_on_later_gpus_of_its_generation_unless_it_is_specific() {
    let fitting = |gpu: Architecture| -> Vec<_> {
        ALL.into_iter().filter(|name| architecture(name).runs_on(gpu)).collect()
    };
    let nvidia = Architecture::of_nvidia_gpu;
    let named = |part| ALL.into_iter().filter(|name| name.contains(part)).collect::<Vec<_>>();
    assert_eq!(fitting(nvidia(9, 0)), named("sm_90"));
    assert_eq!(fitting(nvidia(8, 6)), ["nvcc12-sm_80.cubin"]);
    assert_eq!(fitting(nvidia(10, 0)), ["nvcc13-sm_100a.cubin"]);
    assert_eq!(fitting(nvidia(10, 3)), [""; 0]);
    assert!(!nvidia(8, 6).runs_on(nvidia(8, 0)));

    let amd = |name| Architecture::of_amd_gpu(name).unwrap();
    assert_eq!(fitting(amd("gfx90a:sramecc+:xnack-")), named("gfx90a"));
    assert_eq!(fitting(amd("gfx942")), [""; 0]);
    assert!(amd("gfx9-4-generic").runs_on(amd("gfx942")));
}

#[test]
fn static_kernels_and_those_in_anonymous_namespaces_are_listed() {
    for name in FROM_NVCC.into_iter().chain([FOR_AMD]) {
        let kernels = GpuImage::parse(&read(name)).unwrap().functions();
        assert_eq!(kernels.len(), 4, "{name}: {kernels:?}");
        for wanted in ["mixed", "uses_variables", "13static_kernelPi", "16anonymous_kernelEPi"] {
            assert!(kernels.iter().any(|kernel| kernel.ends_with(wanted)), "{name}: {wanted}");
        }
    }
}

#[test]
fn the_compilers_constants_are_not_taken_for_the_programs_variables() {
    for name in FROM_NVCC {
        let calls = "_ZZ14uses_variablesE5calls";
        assert_eq!(kernels_state(name), [calls, "chosen", "counter", "hidden", "spare", "zeroed"]);
    }
    for name in FROM_CLANG {
        assert_eq!(kernels_state(name), ["_ZL5total", "_ZZL11next_ticketvE6ticket", "factor"]);
    }
    assert_eq!(
        kernels_state(FOR_AMD),
        [
            "_ZL6hidden",
            "_ZZ14uses_variablesE5calls",
            "chosen",
            "counter",
            "spare",
            "weights",
            "zeroed"
        ]
    );
}

#[test]
fn only_state_that_the_driver_does_not_find_counts_as_unreachable() {
    let (image, anywhere) = (read("clang19-sm_90-O0.cubin"), AddrRange::new(DeviceAddr::new(8), 4));
    let is_found = |name: &str| ["factor", "_ZL5total", "_ZTV5Shape"].contains(&name);
    let symbols =
        GpuImage::parse(&image).unwrap().symbols(&[], |it| Ok(anywhere.filter(|_| is_found(it))));
    let symbols = symbols.unwrap();
    assert_eq!(symbols.unreachable, ["_ZZL11next_ticketvE6ticket"]);
    let classes: Vec<_> = symbols.variables.iter().map(|it| (&*it.name, it.class)).collect();
    let (state, constant) = (VariableClass::State, VariableClass::ReadOnly);
    assert_eq!(classes, [("_ZL5total", state), ("_ZTV5Shape", constant), ("factor", state)]);
}

#[test]
fn the_functions_of_a_virtual_table_are_found_through_it() {
    let bytes = read("clang19-sm_90.cubin");
    let (image, start) = (GpuImage::parse(&bytes).unwrap(), DeviceAddr::new(1 << 40));
    let mut symbols =
        image.symbols(&[], |name| Ok(AddrRange::new(start, image.size_of(name).unwrap()))).unwrap();
    image.add_loader_pointers(&mut symbols, |word| Ok(word.end())).unwrap();
    let read: Vec<_> = symbols.external_pointers.iter().filter(|it| it.length.is_none()).collect();
    assert!(matches!(read[..], [only] if only.source == "_ZTV5Shape+16"), "{read:?}");
    assert_eq!(Some(read[0].addr), start.checked_add(24));
    assert!(
        image
            .stored_functions()
            .into_iter()
            .filter(|(source, _)| symbols.external_pointers.iter().any(|it| it.source == *source))
            .map(|(_, function)| function)
            .eq(["_ZNK5Shape4areaEv"])
    );
}

#[test]
fn a_linked_cubin_tells_what_each_kernel_can_reach() {
    for name in FROM_CLANG {
        let bytes = read(name);
        let image = GpuImage::parse(&bytes).unwrap();
        let reach = |function| image.reaches()(&openmp_kernel(&bytes, function));
        let uses = |function| ["factor", "_ZL5total"].map(|it| reach(function).uses(it).unwrap());
        assert_eq!([uses("sums"), uses("uses_statics")], [[true, false], [false, true]], "{name}");
        assert_eq!(reach("uses_statics").uses("_ZZL11next_ticketvE6ticket"), Some(true));

        let pointers = |function| {
            let reach = reach(function);
            [reach.taken, reach.called].map(|functions| functions.into_iter().collect::<Vec<_>>())
        };
        assert_eq!(pointers("sums"), [[""; 0]; 2], "{name}");
        assert_eq!(pointers("stores_function"), [vec!["_Z6squarei"], vec![]], "{name}");
        assert_eq!(pointers("calls_function"), [vec![], vec!["_Z6squarei"]], "{name}");
        assert_eq!(pointers("constructs"), [vec!["_ZNK5Shape4areaEv"], vec![]], "{name}");
    }
}

#[test]
fn other_images_do_not_tell_which_kernel_uses_a_variable() {
    for name in FROM_NVCC.into_iter().chain([FOR_AMD]) {
        let bytes = read(name);
        assert_eq!(
            GpuImage::parse(&bytes).unwrap().reaches()("mixed").uses("zeroed"),
            None,
            "{name}"
        );
    }
}

#[test]
fn an_edited_number_or_pointer_shows_in_the_initial_values() {
    let edited = InitialValue::all_in(&read("nvcc13-sm_90-edited.cubin"));
    for name in FROM_NVCC.into_iter().chain([FOR_AMD]) {
        let values = InitialValue::all_in(&read(name));
        let is_alike = ["counter", "chosen", "spare", "zeroed", "weights"]
            .map(|variable| values[variable].is_like(&edited[variable]));
        assert_eq!(is_alike, [false, false, true, true, true], "{name}");
        assert!(
            values["counter"].is(&5_i32.to_le_bytes()) && values["zeroed"].is(&[0; 32]),
            "{name}"
        );
    }
}

#[test]
fn all_of_a_code_object_is_located_from_one_variable_or_from_its_size() {
    let bytes = read(FOR_AMD);
    let (image, base) = (GpuImage::parse(&bytes).unwrap(), DeviceAddr::new(1 << 40));
    let in_file = |name: &str| {
        let symbol = image.0.symbol_by_name(name).unwrap();
        AddrRange::new(base.checked_add(symbol.address()).unwrap(), symbol.size())
    };
    let by_variable =
        image.symbols(&[], |name| Ok(in_file(name).filter(|_| name == "spare"))).unwrap();
    let extent = by_variable.extent.unwrap();
    let of_another_size = AddrRange::new(DeviceAddr::new(1 << 41), extent.len() + 8).unwrap();
    let by_size = image.symbols(&[extent, of_another_size], |_| Ok(None)).unwrap();
    for symbols in [by_variable, by_size] {
        let hidden = symbols.variables.iter().find(|it| it.name == "_ZL6hidden").unwrap();
        assert_eq!(
            (Some(hidden.range), hidden.class),
            (in_file("_ZL6hidden"), VariableClass::State)
        );
        assert_eq!((symbols.extent.unwrap().start(), symbols.unreachable), (base, vec![]));
    }
    assert_eq!(image.device_functions(base), [in_file("_Z6helperi").unwrap().start()]);
    assert_eq!(image.symbols(&[of_another_size], |_| Ok(None)).unwrap().extent, None);
}

#[test]
fn the_runtimes_and_the_compilers_variables_are_not_the_program_s() {
    for name in [
        "_ZN22__llvm_libc_19_0_0_git3rpc6clientE",
        "__llvm_libc_rpc_client",
        "__omp_offloading_1_2__Z1fIZ4mainE3$_0Ev_l7_dynamic_environment",
    ] {
        assert_eq!(VariableClass::on_gpu(name), VariableClass::ProcessLocal, "{name}");
    }
    for name in ["__const.main.table", "switch.table.f", ".str.1"] {
        assert_eq!(VariableClass::on_gpu(name), VariableClass::ReadOnly, "{name}");
    }
    assert_eq!(VariableClass::on_gpu("_ZN3rpc6clientE"), VariableClass::State);
}

#[test]
fn both_vendors_declare_the_same_parameters() {
    for name in FROM_NVCC.into_iter().chain([FOR_AMD]) {
        let parameters = GpuImage::parse(&read(name)).unwrap().parameters_of("mixed");
        assert_eq!(parameters.unwrap(), [0..1, 8..16, 16..18, 24..32], "{name}");
    }
}

#[test]
fn each_amd_model_of_clang_23_has_its_name() {
    if !Clang::V23.can_build() {
        return;
    }
    let objects = Clang::V23.objects_for_each_amd_gpu();
    assert!(objects.len() > 50);
    for (model, object) in objects {
        assert_eq!(Architecture::of(&object).to_string(), model);
        assert_eq!(Architecture::of_amd_gpu(&model), Some(Architecture::of(&object)));
    }
}
