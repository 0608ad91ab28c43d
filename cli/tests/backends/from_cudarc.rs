//! The safe conversions from the real cudarc's objects.

use std::mem;
use std::sync::Arc;

use cudarc::driver::CudaContext;
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use offload_rr::{Buffer, Device, Error, Grid, Queue};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::simulated::Rig;

use crate::command::replay;
use crate::{launch, load, record, recorder};

#[test]
fn a_slice_is_recorded_in_place_and_comes_back() {
    Rig::Cuda.run("devices 2", |simulator| {
        let context = CudaContext::new(1).unwrap();
        let stream = context.new_stream().unwrap();
        let values = [41_i32];
        // The copy is still queued when the slice is converted.
        let mut buffer = Buffer::try_from(stream.clone_htod(&values).unwrap()).unwrap();
        assert_eq!(simulator.ask("pending"), ["0"]);
        let device = Device::try_from(context).unwrap();
        assert_eq!(device, Device::open("cuda:1").unwrap());

        let directory = tempfile::tempdir().unwrap();
        let program = load(&device, &simulator.suite()).unwrap();
        let recorder = recorder(&device, &directory).unwrap();
        recorder.include(&buffer, "x").unwrap();
        record(&recorder, &program, "increment", (&buffer,)).unwrap();
        let queue = device.queue().unwrap();
        launch(&queue, &program, "increment", Grid::new(1, 1), (&buffer,)).unwrap();

        let view = buffer.slice(..).unwrap();
        let slice = buffer.take_cuda_slice().unwrap();
        assert!(buffer.is_empty());
        assert!(matches!(view.to_vec(), Err(Error::Released { .. })));
        let result = stream.clone_dtoh(&slice).unwrap();
        stream.synchronize().unwrap();
        assert_eq!(result, [43]);

        let refusal = record(&recorder, &program, "increment", (view.ptr(),)).unwrap_err();
        assert_mentions(&refusal, &["`x`", "dropped"]);
        recorder.finish().unwrap();
        replay(&directory, &["--verify"]).exits(0);
    });
}

#[test]
fn a_queue_is_the_stream_itself_and_keeps_it_alive() {
    Rig::Cuda.run("", |_| {
        let context = CudaContext::new(0).unwrap();
        for stream in [context.new_stream().unwrap(), context.default_stream()] {
            let buffer = Buffer::try_from(stream.alloc_zeros::<u8>(2).unwrap()).unwrap();
            let queue = Queue::try_from(Arc::clone(&stream)).unwrap();
            queue.fill(&buffer, 1).unwrap();
            let filled = stream.record_event(None).unwrap();
            queue.wait().unwrap();
            drop((filled, stream));
            queue.write(&buffer, 1, vec![2]).unwrap();
            assert_eq!(buffer.to_vec().unwrap(), [1, 2]);
        }
    });
}

#[test]
fn cudarc_s_wait_for_its_stream_covers_the_queues_work() {
    Rig::Cuda.run("", |simulator| {
        let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
        let buffer = simulator.device().alloc::<u8>(1).unwrap();
        let queue = Queue::try_from(Arc::clone(&stream)).unwrap();
        queue.fill(&buffer, 1).unwrap();
        assert_eq!(simulator.ask("pending"), ["1"]);
        stream.synchronize().unwrap();
        assert_eq!(simulator.ask("pending"), ["0"]);
    });
}

#[test]
fn what_could_outlive_its_memory_is_refused() {
    Rig::Cuda.run("", |simulator| {
        let context = CudaContext::new(0).unwrap();
        let refusal = Queue::try_from(context.per_thread_stream()).unwrap_err();
        assert_mentions(&refusal, &["per-thread stream", "`new_stream`"]);

        let stream = context.new_stream().unwrap();
        let mut buffer = simulator.device().upload(&[5_u8]).unwrap();
        let queue = Queue::try_from(Arc::clone(&stream)).unwrap();
        stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED).unwrap();
        assert_mentions(&queue.write(&buffer, 0, vec![1]).unwrap_err(), &["end the capture"]);
        let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
        // The simulator cannot destroy a graph, and the graph keeps the stream.
        mem::forget(stream.end_capture(flags).unwrap());
        simulator.ask("expect-leaks");

        assert_mentions(&buffer.take_cuda_slice().unwrap_err(), &["not made of a cudarc slice"]);
        assert_eq!(buffer.to_vec().unwrap(), [5]);
    });
}

#[test]
fn a_slice_is_not_freed_while_the_device_cannot_be_waited_for() {
    Rig::Cuda.run("", |simulator| {
        let stream = CudaContext::new(0).unwrap().default_stream();
        let mut buffer = Buffer::try_from(stream.alloc_zeros::<u8>(1).unwrap()).unwrap();
        let queue = simulator.device().queue().unwrap();
        queue.fill(&buffer, 1).unwrap();
        simulator.ask("fail cuCtxSynchronize after 0 with 999 for ever");
        assert_mentions(&buffer.take_cuda_slice().unwrap_err(), &["cuCtxSynchronize"]);
        assert_eq!(buffer.len(), 1);
        drop(buffer);
        assert!(simulator.ask("leaks").contains(&"memory".to_owned()));
        simulator.ask("unspent-failure; expect-leaks");
    });
}

#[test]
fn a_buffer_keeps_its_content_whichever_wait_fails_as_its_slice_is_taken() {
    Rig::Cuda.run("expect-leaks", |simulator| {
        let stream = CudaContext::new(0).unwrap().default_stream();
        for (successes, failures, comes_back) in [(0, 1, true), (1, 1, true), (1, 2, false)] {
            let mut buffer = Buffer::try_from(stream.clone_htod(&[7_u8]).unwrap()).unwrap();
            simulator
                .ask(&format!("fail cuCtxSynchronize after {successes} with 999 {failures} times"));
            assert_mentions(&buffer.take_cuda_slice().unwrap_err(), &["cuCtxSynchronize"]);
            assert_eq!(buffer.to_vec().unwrap(), [7]);
            assert_eq!(buffer.take_cuda_slice().is_ok(), comes_back);
        }
    });
}

#[test]
fn a_context_that_is_not_the_primary_one_is_one_device_of_its_own() {
    Rig::Cuda.run("", |simulator| {
        let primary = CudaContext::new(0).unwrap();
        // SAFETY: the handles are live. The simulator has no other contexts, and this object is never dropped.
        let other =
            unsafe { CudaContext::from_raw_context(0, primary.cu_device(), primary.cu_ctx()) };
        let other = other.unwrap();
        let [first, second] = [(); 2].map(|()| Device::try_from(Arc::clone(&other)).unwrap());
        assert!(first == second && first != simulator.device());
        assert_eq!(Arc::strong_count(&other), 2, "the device keeps the context");
        assert_eq!(first.upload(&[3_u8]).unwrap().to_vec().unwrap(), [3]);
        drop((first, second));
        assert_eq!(Arc::strong_count(&other), 1);
        mem::forget(other);
    });
}
