//! Sharing a context and memory with another library through raw handles, here the real cudarc's.

use cudarc::driver::{CudaContext, DevicePtr as _};
use offload_rr::{Device, DeviceAddr, DevicePtr, Grid};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::simulated::Rig;

use crate::command::replay;
use crate::{launch, load, record, recorder};

#[test]
fn a_cudarc_user_hands_over_a_context_and_a_pointer() {
    Rig::Cuda.run("devices 2", |simulator| {
        let context = CudaContext::new(1).unwrap();
        let stream = context.default_stream();
        let theirs = stream.clone_htod(&[41_i32]).unwrap();
        stream.synchronize().unwrap();
        let pointer = DevicePtr::<i32>::new(DeviceAddr::new(theirs.device_ptr(&stream).0));

        let directory = tempfile::tempdir().unwrap();
        {
            // SAFETY: the context and the slice outlive this block, and are not used in it.
            let (device, adopted) = unsafe {
                let device = Device::from_cuda_context(context.cu_ctx().cast()).unwrap();
                assert_mentions(
                    &device.adopt(DevicePtr::<i32>::null(), 1).unwrap_err(),
                    &["cannot be at 0x0"],
                );
                (device.clone(), device.adopt(pointer, 1).unwrap())
            };
            assert_eq!(device.name(), "cuda:1");
            let (program, queue) =
                (load(&device, &simulator.suite()).unwrap(), device.queue().unwrap());
            launch(&queue, &program, "increment", Grid::new(1, 1), (&adopted,)).unwrap();

            let recorder = recorder(&device, &directory).unwrap();
            let copy = recorder.alloc::<i32>(1).unwrap();
            queue.copy(&copy, &adopted).unwrap();
            record(&recorder, &program, "increment", (&copy,)).unwrap();
            assert_eq!(copy.to_vec().unwrap(), [43]);
        }
        let result = stream.clone_dtoh(&theirs).unwrap();
        stream.synchronize().unwrap();
        assert_eq!(result, [42], "neither the memory nor the context was released");
        replay(&directory, &["--verify"]).exits(0);
    });
}

#[test]
fn an_included_buffer_is_recorded_once_and_only_while_it_lives() {
    Rig::Cuda.run("", |simulator| {
        let (device, directory) = (simulator.device(), tempfile::tempdir().unwrap());
        let (program, recorder) =
            (load(&device, &simulator.suite()).unwrap(), recorder(&device, &directory).unwrap());
        let (outside, own, global) = (
            device.upload(&[41]).unwrap(),
            recorder.upload(&[1]).unwrap(),
            program.global::<i32>("counter").unwrap(),
        );
        assert_mentions(
            &record(&recorder, &program, "increment", (&outside,)).unwrap_err(),
            &["Recorder::include"],
        );
        recorder.include(&outside, "outside").and(recorder.include(&global, "global")).unwrap();
        for twice in [&outside, &own] {
            assert_mentions(&recorder.include(twice, "twice").unwrap_err(), &["records already"]);
        }
        assert_mentions(
            &recorder.include(&Device::host().upload(&[0]).unwrap(), "host").unwrap_err(),
            &["host"],
        );
        record(&recorder, &program, "increment", (&outside,)).unwrap();
        drop(outside);
        record(&recorder, &program, "increment", (&own,)).unwrap();
        recorder.finish().unwrap();

        let recording = offload_rr::Recording::open(&directory).unwrap();
        assert_eq!(
            [0, 1].map(|index| recording.launch(index).unwrap().allocations().count()),
            [2, 1]
        );
        assert_eq!(
            replay(&directory, &["--verify", "--json"]).exits(0).each("bytes_changed"),
            [1, 1]
        );
    });
}
