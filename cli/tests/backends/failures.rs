//! Drivers that fail.

use std::collections::BTreeMap;

use offload_rr::{Device, Error, ErrorKind, RecordReplay, Result};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::simulated::{Rig, Simulator};

use crate::command::{Finished, command};
use crate::{first_launch, load, record, recorder};

fn record_and_replay(device: &Device, image: &[u8]) -> Result<()> {
    let directory = tempfile::tempdir().unwrap();
    let (program, recorder, queue) =
        (load(device, image)?, recorder(device, &directory)?, device.queue()?);
    let (buffer, staging) = (recorder.alloc::<i32>(1)?, device.upload(&vec![41; 5000])?);
    queue.write(&buffer, 0, vec![1])?;
    queue.fill(&staging, 7)?;
    record(&recorder, &program, "increment", (&buffer,))?;
    staging.free()?;
    buffer.free()?;
    recorder.finish()?;

    let mut replay = RecordReplay::builder(device).replay(&first_launch(&directory))?;
    // SAFETY: the image is the suite's.
    unsafe { replay.repeat(1) }?;
    assert!(replay.verify()?.is_match());
    replay.finish()
}

/// What has to stay behind if the call that releases it fails.
fn must_leak(call: &str) -> &'static [&'static str] {
    match call.trim_start_matches("cu").trim_start_matches("hip").trim_end_matches("_v2") {
        "MemFree" | "Free" => &["memory"],
        "MemUnmap" => &["memory", "reservation", "physical"],
        // HIP may crash in unmapping what it could not give access to.
        "MemSetAccess" if call.starts_with("hip") => &["memory", "reservation", "physical"],
        "MemRelease" => &["physical"],
        "MemAddressFree" => &["reservation"],
        "StreamDestroy" => &["stream"],
        "EventDestroy" => &["event"],
        "ModuleUnload" => &["module"],
        "DevicePrimaryCtxRelease" => &["context"],
        _ => &[],
    }
}

/// Fails each call that `job` makes, in turn. `check` gets the call and the job's outcome.
fn fail_each_call(
    simulator: &Simulator,
    job: impl Fn() -> Result<()>,
    check: impl Fn(&str, Result<()>),
) {
    // Otherwise the calls of a wait that polls would be as many as the machine is busy.
    simulator.ask("queries-wait");
    job().unwrap();
    simulator.ask("calls");
    job().unwrap();
    let mut seen = BTreeMap::new();
    let mut failed = 0;
    for call in simulator.ask("calls") {
        let earlier = *seen.entry(call.clone()).and_modify(|count| *count += 1).or_insert(0);
        let before = simulator.ask("leaks");
        simulator.ask(&format!("fail {call} after {earlier} with 999"));
        let outcome = job();
        // `olMemFree` makes several driver calls, and cannot be repeated if one of them fails.
        let free_failed =
            matches!(&outcome, Err(Error::Driver { call, .. }) if call == "olMemFree");
        assert_eq!(simulator.ask("unspent-failure"), [""; 0], "call {earlier} was not made again");
        failed += 1;
        check(&call, outcome);
        let mut leaked = simulator.ask("leaks");
        for earlier_leak in before {
            leaked.remove(leaked.iter().position(|leak| *leak == earlier_leak).unwrap());
        }
        let mut expected = if free_failed { &["memory"] } else { must_leak(&call) }.to_vec();
        if simulator.rig == Rig::Offload {
            // liboffload keeps these in pools, which grow as it sees fit.
            let is_pooled = |leak: &str| leak == "stream" || leak == "event";
            leaked.retain(|leak| !is_pooled(leak));
            expected.retain(|leak| !is_pooled(leak));
        }
        assert_eq!(leaked, expected, "after call {earlier} of {call} failed");
    }
    assert!(failed > 100, "{failed}");
    simulator.ask("expect-leaks");
}

/// `Drop` can only log, so a failure while something is released may go unreported.
fn may_be_in_a_drop(call: &str) -> bool {
    !must_leak(call).is_empty() && !call.ends_with("MemSetAccess")
        || ["Synchronize", "Query", "SetCurrent", "SetDevice"].iter().any(|end| call.ends_with(end))
}

#[test]
fn each_failing_driver_call_is_named_and_leaks_nothing_else() {
    for rig in [Rig::Cuda, Rig::Hip] {
        rig.run("", |simulator| {
            let image = simulator.suite();
            let job = || record_and_replay(&Device::open(&rig.device_name(0))?, &image);
            fail_each_call(simulator, job, |call, outcome| match outcome {
                Err(error) => {
                    assert_mentions(&error, &[&format!("{call} failed: unknown error (code 999)")]);
                }
                Ok(()) => assert!(may_be_in_a_drop(call), "the failure of {call} went unnoticed"),
            });
        });
    }
}

#[test]
fn each_failing_driver_call_under_liboffload_is_named_and_leaks_nothing_else() {
    Rig::Offload.run("", |simulator| {
        let (device, image) = (simulator.device(), simulator.suite());
        fail_each_call(
            simulator,
            // The device outlives the job, and would report to the next one what a drop has seen.
            || record_and_replay(&device, &image).and(device.synchronize()),
            |call, outcome| match outcome {
                Err(error) => {
                    let text = error.to_string();
                    assert!(
                        (text.contains(call) || text.starts_with("ol"))
                            && text.contains("unknown error"),
                        "{call}: {text}"
                    );
                }
                Ok(()) => assert!(may_be_in_a_drop(call), "the failure of {call} went unnoticed"),
            },
        );
    });
}

#[test]
fn a_status_that_nobody_knows_is_printed() {
    for (rig, call) in [(Rig::Cuda, "cuMemAlloc_v2"), (Rig::Hip, "hipMalloc")] {
        rig.run(&format!("fail {call} after 0 with 4000000001"), |simulator| {
            let error = simulator.device().alloc::<u8>(1).unwrap_err();
            assert!(matches!(error, Error::Driver { code: Some(4_000_000_001), .. }));
            assert_mentions(&error, &[call, "(code 4000000001)"]);
        });
    }
}

#[test]
fn a_fault_that_the_driver_reports_is_the_kernels_and_leaves_the_input() {
    for (rig, call) in [(Rig::Cuda, "cuEventElapsedTime"), (Rig::Hip, "hipEventElapsedTime")] {
        rig.run("", |simulator| {
            let (device, directory) = (simulator.device(), tempfile::tempdir().unwrap());
            let fault = format!("fail {call} after 0 with 700");
            simulator.ask(&fault);
            let recorded = record(
                &recorder(&device, &directory).unwrap(),
                &load(&device, &simulator.suite()).unwrap(),
                "count",
                (),
            );
            assert_eq!(recorded.unwrap_err().kind(), ErrorKind::Kernel);

            let finished = Finished::of(
                command("replay", &directory, &["--json"]).env("OFFLOAD_RR_SIMULATOR", &fault),
            );
            assert_eq!(finished.each("verdict"), ["fault"]);
            finished.fails(3, &["the kernel failed", "illegal memory access"]);
        });
    }
}

#[test]
fn an_image_for_another_architecture_gets_that_advice() {
    for (rig, call) in [(Rig::Cuda, "cuModuleLoadData"), (Rig::Offload, "cuModuleLoadDataEx")] {
        rig.run(&format!("fail {call} after 0 with 209"), |simulator| {
            let mut for_sm_35 = simulator.suite();
            for_sm_35[48] = 35;
            assert_mentions(
                &load(&simulator.device(), &for_sm_35).unwrap_err(),
                &["build it for this GPU's architecture"],
            );
        });
    }
}

#[test]
fn each_status_that_blames_an_image_gets_a_remedy() {
    for (rig, call) in [(Rig::Cuda, "cuModuleLoadData"), (Rig::Hip, "hipModuleLoadData")] {
        rig.run("", |simulator| {
            let refusal = |status: u32| {
                simulator.ask(&format!("fail {call} after 0 with {status}"));
                load(&simulator.device(), &simulator.suite()).unwrap_err()
            };
            for status in [200, 209, 218, 300, 303] {
                assert_mentions(&refusal(status), &["cannot be used", "this GPU's architecture"]);
            }
            assert_mentions(&refusal(302), &["cannot be used", "link it"]);
            // Neither the image nor a kernel is at fault for these.
            for status in [2, 810, 911] {
                assert_eq!(refusal(status).kind(), ErrorKind::Device);
            }
        });
    }
}

#[test]
fn a_driver_without_room_gives_the_same_error_on_every_back_end() {
    for rig in Rig::ALL {
        rig.run("", |simulator| {
            let device = simulator.device();
            let [allocate, create] = match rig {
                Rig::Hip => ["hipMalloc", "hipMemCreate"],
                _ => ["cuMemAlloc_v2", "cuMemCreate"],
            };
            simulator.ask(&format!("fail {allocate} after 0 with 2"));
            let allocating = device.alloc::<u8>(2 << 20).unwrap_err();
            simulator.ask(&format!("fail {create} after 0 with 2"));
            for error in [allocating, device.va_map(None, 2 << 20).unwrap_err()] {
                assert!(
                    matches!(error, Error::OutOfMemory { requested: 0x20_0000, .. }),
                    "{error}"
                );
                assert_mentions(&error, &[device.name(), "not that much left"]);
            }
        });
    }
}
