//! The long symbols are those of PyTorch 2.16, of CUB and Thrust in it, of cuBLAS 12.9 and of Kokkos 4.6.

use super::{KernelInfo, KernelNames};

/// Each name has to choose its own kernel, and no other.
#[track_caller]
fn names<const N: usize>(symbols: [&str; N]) -> [String; N] {
    let kernels = symbols.map(KernelInfo::of_symbol);
    let all = KernelNames::new(kernels.clone());
    kernels.each_ref().map(|kernel| {
        let name = all.of(kernel);
        let chosen: Vec<_> = kernels.iter().filter(|it| it.is_named(&name)).collect();
        assert_eq!(chosen, [kernel], "{name}");
        name
    })
}

#[test]
fn a_short_label_is_the_name() {
    let symbols = [
        "__omp_offloading_1_2__ZN4Mesh4stepEi_l42",
        "__omp_offloading_1_2_f_l7_1",
        "_Z5saxpyfPf",
        "_Z",
        "_QQmain",
        "_QFPshaped",
        "_QMmeshPstep",
    ];
    let labels = ["Mesh::step:42", "f:7#2", "saxpy", "_Z", "main", "shaped", "mesh::step"];
    assert_eq!(symbols.map(|it| KernelInfo::of_symbol(it).label()), labels);
    assert_eq!(names(symbols), labels);
}

#[test]
fn pytorch_s_kernels_keep_their_operations() {
    let named = names([
        "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_15CUDAFunctor_addIfEESt5arrayIPcLm3EELb0EEEviT0_T1_",
        "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_13BinaryFunctorIfffNS0_15binary_internal10MulFunctorIfEEEESt5arrayIPcLm3EELb0EEEviT0_T1_",
        "_ZN2at6native29vectorized_elementwise_kernelILi4EZZZNS0_15cos_kernel_cudaERNS_18TensorIteratorBaseEENKUlvE0_clEvENKUlvE0_clEvEUlfE_St5arrayIPcLm2EELb0EEEviT0_T1_",
        "_ZN2at6native29vectorized_elementwise_kernelILi4EZZZNS0_15sin_kernel_cudaERNS_18TensorIteratorBaseEENKUlvE0_clEvENKUlvE0_clEvEUlfE_St5arrayIPcLm2EELb0EEEviT0_T1_",
        "_ZN2at6native18elementwise_kernelILi128ELi2EZNS0_22gpu_kernel_impl_nocastIZZZNS0_23direct_copy_kernel_cudaERNS_18TensorIteratorBaseEENKUlvE1_clEvENKUlvE1_clEvEUliE_EEvS4_RKT_EUliE_EEviT1_",
        "_ZN2at6native18elementwise_kernelILi128ELi2EZNS0_22gpu_kernel_impl_nocastIZZZNS0_23direct_copy_kernel_cudaERNS_18TensorIteratorBaseEENKUlvE1_clEvENKUlvE5_clEvEUlfE_EEvS4_RKT_EUliE_EEviT1_",
    ]);
    let expected = [
        "vectorized_elementwise_kernel<4, CUDAFunctor_add<float>, array<char*, 3>, false>",
        "vectorized_elementwise_kernel<BinaryFunctor<MulFunctor>, array>",
        "vectorized_elementwise_kernel<4, cos_kernel_cuda, array<char*, 2>, false>",
        "vectorized_elementwise_kernel<4, sin_kernel_cuda, array<char*, 2>, false>",
        "elementwise_kernel<128, 2, gpu_kernel_impl_nocast<direct_copy_kernel_cuda>> [lambda 3.3.1]",
        "elementwise_kernel<128, 2, gpu_kernel_impl_nocast<direct_copy_kernel_cuda>> [float]",
    ];
    assert_eq!(named, expected);
}

#[test]
fn the_kernels_of_other_libraries_are_abbreviated_alike() {
    let named = names([
        "_ZN14at_cuda_detail3cub6detail4scan16DeviceScanKernelINS2_10policy_hubIaaajSt4plusIaEE10Policy1000EPKaPaNS0_13ScanTileStateIaLb1EEES6_NS0_8NullTypeEjaLb0ESE_EEvT0_T1_T2_iT3_T4_T5_",
        "_ZN14at_cuda_detail3cub6detail8for_each13static_kernelINS2_12policy_hub_t12policy_500_tElNS2_12op_wrapper_tIlN6thrust38_V_300200_SM_750_800_860_900_1000_12006system6detail7generic6detail21binary_search_functorINS8_10device_ptrIlEEN4cuda3std3__44lessIvEENSC_3lbfEEENS8_12zip_iteratorINSI_5tupleIJSF_SF_EEEEEEEEEvT0_T1_",
        "_Z16trsm_left_kernelIi7double2Li256ELi4ELb0ELb0ELb0ELb0ELb1EEv16cublasTrsmParamsIT_T0_ES3_PKS3_i",
        "__omp_offloading_fe00_a0a30d__ZNK6Kokkos4Impl11ParallelForIZ4mainE3$_0NS_11RangePolicyIJNS_12Experimental12OpenMPTargetEEEES5_E12execute_implEv_l54",
        "__omp_offloading_fe00_a0a30d__ZNK6Kokkos4Impl11ParallelForIZ4mainE3$_1NS_11RangePolicyIJNS_12Experimental12OpenMPTargetEEEES5_E12execute_implEv_l54",
    ]);
    let expected = [
        "DeviceScanKernel<policy_hub<plus>::Policy1000, ScanTileState, NullType>",
        "static_kernel<policy_500_t, op_wrapper_t<binary_search_functor<device_ptr, less,…ip_iterator<tuple>>>",
        "trsm_left_kernel<int, double2, 256, 4, false, false, false, false, true>",
        "ParallelFor<main, RangePolicy<OpenMPTarget>, OpenMPTarget>::execute_impl:54 [lambda 1]",
        "ParallelFor<main, RangePolicy<OpenMPTarget>, OpenMPTarget>::execute_impl:54 [lambda 2]",
    ];
    assert_eq!(named, expected);
}

#[test]
fn overloads_go_by_their_parameters() {
    let named = names(["_Z5scalePa", "_Z5scalePh", "_Z5scalePhi"]);
    assert_eq!(named, ["scale [signed char]", "scale [(unsigned char*)]", "scale [int]"]);
}

#[test]
fn kernels_that_differ_in_nothing_else_get_tags_that_are_long_enough() {
    let symbols = (0..1000).map(|file| format!("__omp_offloading_1_{file:x}_helper_l3"));
    let kernels: Vec<_> = symbols.map(|it| KernelInfo::of_symbol(&it)).collect();
    let all = KernelNames::new(kernels.clone());
    let mut named: Vec<_> = kernels.iter().map(|it| all.of(it)).collect();
    assert!(kernels.iter().zip(&named).all(|(kernel, name)| kernel.is_named(name)));
    named.sort();
    assert!(named.windows(2).all(|pair| !pair[1].starts_with(&pair[0])));
    assert!(named.iter().any(|it| it.len() > "helper:3@0000".len()));
}

#[test]
fn a_long_name_keeps_its_start_and_its_line_and_is_printable() {
    let [name] = names([&format!("__omp_offloading_1_2_a\n{}_l42", "é".repeat(13_000))]);
    assert!(name.starts_with("a\\né") && name.ends_with("é:42"), "{name}");
    assert_eq!(name.chars().count(), 101);
}

#[test]
fn a_symbol_that_demangles_without_end_stays_as_it_is() {
    // Each argument is a pair of the one before.
    let pair = |earlier| format!("S0_IS{earlier}_S{earlier}_E");
    let arguments = "123456789ABCDEFGHIJKLMNOPQRSTU".chars().map(pair).collect::<Vec<_>>().concat();
    let symbol = format!("_Z1fI1PIiiE{arguments}Evv");
    assert_eq!(KernelInfo::of_symbol(&symbol).label(), symbol);
}
