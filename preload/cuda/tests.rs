//! Whether each function that has to be seen has its hook, at each version at which it can be asked for.

use std::ffi::{CString, c_int};
use std::fs;

use offload_rr_test_support::cuda::header_13;
use offload_rr_test_support::files::in_repository;

use super::hooks::ALL;
use super::proc_address::hook_at;
use crate::shared::cuda::constants::CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM as PER_THREAD;

/// Whether a function launches a kernel, copies, waits, or begins or ends something that a recording depends on.
fn has_to_be_seen(name: &str) -> bool {
    const PARTS: [&str; 27] = [
        "Launch",
        "GetProcAddress",
        "PrimaryCtxRe",
        "CtxDestroy",
        "CtxDetach",
        "ModuleLoad",
        "LibraryLoad",
        "Unload",
        "GetFunction",
        "GetGlobal",
        "cuMemAlloc",
        "cuMemFree",
        "HostAlloc",
        "HostRegister",
        "HostUnregister",
        "cuMemMap",
        "cuMemUnmap",
        "cuMemcpy",
        "cuMemset",
        "WriteValue",
        "cuStreamBatchMemOp",
        "Discard",
        "Decompress",
        "BeginCapture",
        "EndCapture",
        "Synchronize",
        "StreamWaitEvent",
    ];
    /// These run on the host, only ask, or copy between the host and an array, or to one, which no kernel's pointer leads to.
    const EXCEPT: [&str; 7] =
        ["HostFunc", "FunctionCount", "AtoH", "toA", "MapArray", "GetCapture", "GetLoadingMode"];
    PARTS.iter().any(|part| name.contains(part)) && !EXCEPT.iter().any(|part| name.contains(part))
}

/// The look-ups that would not get the hook for just that version and that kind of stream.
fn unhooked<'a>(look_ups: &[(&'a str, c_int, u64)]) -> Vec<(&'a str, c_int, u64)> {
    let is_hooked = |&(name, version, flags): &(&str, c_int, u64)| {
        let hook = hook_at(ALL, &CString::new(name).unwrap(), version, flags);
        hook.is_some_and(|it| {
            (it.symbol.since, it.symbol.is_per_thread()) == (version, flags == PER_THREAD)
        })
    };
    look_ups.iter().copied().filter(|it| has_to_be_seen(it.0) && !is_hooked(it)).collect()
}

#[test]
fn each_look_up_of_cuda_s_runtime_gets_its_hook() {
    let text =
        fs::read_to_string(in_repository("tests/fixtures/gpu/runtime-look-ups.txt")).unwrap();
    let parse = |line| {
        let [name, version, flags] = str::split(line, ' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        (name, version.parse().unwrap(), flags.parse().unwrap())
    };
    let look_ups: Vec<_> = text.lines().map(parse).collect();
    assert_eq!(look_ups.len(), 439);
    assert_eq!(unhooked(&look_ups), []);
    assert_eq!(unhooked(&[("cuLaunchSomethingNew", 14_000, 0)]).len(), 1);
}

#[test]
fn each_version_in_the_header_has_its_hook() {
    /// Before this release, addresses had 32 bits.
    const FIRST_WITH_WIDE_ADDRESSES: c_int = 3020;
    let Some(include) = header_13() else { return };
    let header = fs::read_to_string(include.join("cudaTypedefs.h")).unwrap();
    let parse = |text| {
        let (name, rest) = str::split_once(text, ')').unwrap().0.split_once("_v").unwrap();
        let (version, flags) =
            rest.split_once('_').map_or((rest, 0), |(version, _)| (version, PER_THREAD));
        (name, version.parse().unwrap(), flags)
    };
    let mut look_ups: Vec<_> = header.split("(CUDAAPI *PFN_").skip(1).map(parse).collect();
    assert!(look_ups.len() > 500);
    look_ups.retain(|&(name, version, _)| {
        version >= FIRST_WITH_WIDE_ADDRESSES || name.contains("Launch") || name.contains("Ctx")
    });
    assert_eq!(unhooked(&look_ups), []);
}
