//! Recording the launches of a liboffload user, on the real library.

use std::thread;

use offload_rr::ol::{self, Args, MemoryKind, Runtime};
use offload_rr::{Buffer, Device, DevicePtr, Error, Grid, Kernel, Program, Queue};
use offload_rr_test_support::kernels::{SUITE, compile};
use offload_rr_test_support::simulated::{Rig, on_host_plugin};
use offload_rr_test_support::{assert_mentions, gpu_images};

use crate::command::replay;
use crate::{first_launch, isolated, launch, load, record, recorder};

const RIGS: [Rig; 3] = [Rig::Offload, Rig::Patched, Rig::Offload23];

fn ol_device() -> ol::Device {
    Runtime::load().unwrap().devices().remove(0)
}

fn ol_load(device: &ol::Device, image: &[u8]) -> ol::Program {
    // SAFETY: the image is one of the tests' own.
    unsafe { device.load(image) }.unwrap()
}

fn read<T: bytemuck::Pod>(queue: &ol::Queue, buffer: &ol::Buffer<T>) -> T {
    let mut first = [T::zeroed()];
    queue.read(buffer, 0, &mut first).unwrap();
    first[0]
}

/// Records `sum_list` on a list in `ol`'s memory, after `ol` has changed the global that it adds.
fn record_and_replay(image: &[u8]) {
    let device = ol_device();
    let queue = device.queue().unwrap();
    let program = ol_load(&device, image);
    let node = device.alloc::<i64>(MemoryKind::Device, 2).unwrap();
    let sum = device.alloc::<i64>(MemoryKind::Device, 1).unwrap();
    queue.write(&node, 1, &[30]).unwrap();
    queue.write(&program.global("counter").unwrap(), 0, &[12_i32]).unwrap();

    let directory = tempfile::tempdir().unwrap();
    let recorder = recorder(&Device::try_from(&device).unwrap(), &directory).unwrap();
    let kernel = Kernel::try_from(&program.kernel("sum_list").unwrap()).unwrap();
    let [list, total] = [&node, &sum].map(|it| Buffer::try_from(it).unwrap());
    recorder.include(&list, "list").and(recorder.include(&total, "sum")).unwrap();
    let converted_queue = Queue::try_from(&queue).unwrap();
    let args = (list.addr(), &total);
    // SAFETY: these are the arguments that the kernel declares.
    unsafe { recorder.launch_on(&converted_queue, &kernel, Grid::new(1, 1), args) }.unwrap();
    recorder.finish().unwrap();

    assert_eq!(read(&queue, &sum), 42);
    let finished = replay(&directory, &["--verify", "--json"]).exits(0);
    assert_eq!(finished.each("verdict"), ["match"]);
    assert_eq!(finished.each("bytes_changed"), [1]);
}

#[test]
fn a_launch_on_ol_s_objects_is_recorded_without_loading_again() {
    for rig in RIGS {
        rig.run("", |simulator| {
            record_and_replay(&simulator.suite());
            let calls = simulator.ask("calls");
            assert_eq!(calls.iter().filter(|it| it.starts_with("cuModuleLoad")).count(), 1);
        });
    }
    on_host_plugin(|| record_and_replay(&SUITE));
}

#[test]
fn converted_objects_keep_theirs_alive_and_share_one_order() {
    for rig in RIGS {
        rig.run("", |simulator| {
            let device = ol_device();
            let queue = device.queue().unwrap();
            let cell = device.alloc::<i32>(MemoryKind::Device, 1).unwrap();
            let kernel = ol_load(&device, &simulator.suite()).kernel("increment").unwrap();
            let converted_queue = Queue::try_from(&queue).unwrap();
            let converted_cell = Buffer::try_from(&cell).unwrap();
            let converted_kernel = Kernel::try_from(&kernel).unwrap();

            converted_queue.fill(&converted_cell, 40).unwrap();
            // SAFETY: these are the arguments that the kernel declares.
            unsafe { queue.launch(&kernel, Grid::new(1, 1), &Args::new().with(cell.ptr())) }
                .unwrap();
            drop((device, queue, cell, kernel));
            // SAFETY: these are the arguments that the kernel declares.
            unsafe {
                converted_queue.launch(&converted_kernel, Grid::new(1, 1), (&converted_cell,))
            }
            .unwrap();
            assert_eq!(converted_cell.to_vec().unwrap(), [42]);

            let view = converted_cell.slice(..).unwrap();
            drop(converted_cell);
            assert!(matches!(view.to_vec(), Err(Error::Released { .. })));
            let on_host = Device::host().queue().unwrap();
            let theirs = ol_device().alloc::<i32>(MemoryKind::Device, 1).unwrap();
            let refusal = on_host.fill(&Buffer::try_from(&theirs).unwrap(), 1).unwrap_err();
            assert_mentions(&refusal, &["of offload:0 cannot be used on host"]);
        });
    }
}

#[test]
fn on_the_host_plugin_ol_copies_nothing_while_a_converted_kernel_runs() {
    const SOURCE: &str = "
        #include <unistd.h>
        void odd_for_a_while(volatile int *cell) { ++*cell; usleep(2000); ++*cell; }";
    on_host_plugin(|| {
        let device = ol_device();
        let cell = device.alloc::<i32>(MemoryKind::Device, 1).unwrap();
        let program = Program::try_from(&ol_load(&device, &compile(SOURCE, &[]))).unwrap();
        let converted = Buffer::try_from(&cell).unwrap();
        let queue = device.queue().unwrap();
        let kernels = Device::try_from(&device).unwrap().queue().unwrap();
        thread::scope(|scope| {
            let launches = scope.spawn(|| {
                for _ in 0..20 {
                    launch(&kernels, &program, "odd_for_a_while", Grid::new(1, 1), (&converted,))
                        .unwrap();
                }
            });
            while !launches.is_finished() {
                assert_eq!(read(&queue, &cell) % 2, 0);
            }
        });
        assert_eq!(read(&queue, &cell), 40);
    });
}

/// The loader's pointers have to be told from those that the program has stored before the conversion.
#[test]
fn on_the_host_plugin_a_changed_pointer_is_not_taken_for_the_loaders() {
    const SOURCE: &str = "
        #include <ctype.h>
        int (*convert)(int) = toupper;
        int *cell;
        void apply(void) { *cell = convert(*cell); }";
    on_host_plugin(|| {
        let device = ol_device();
        let queue = device.queue().unwrap();
        let program = ol_load(&device, &compile(SOURCE, &[]));
        let cell = device.alloc::<i32>(MemoryKind::Device, 1).unwrap();
        queue.write(&cell, 0, &[b'a'.into()]).unwrap();
        queue.write(&program.global::<DevicePtr<i32>>("cell").unwrap(), 0, &[cell.ptr()]).unwrap();

        let directory = tempfile::tempdir().unwrap();
        let recorder = recorder(&Device::try_from(&device).unwrap(), &directory).unwrap();
        let converted = Buffer::try_from(&cell).unwrap();
        recorder.include(&converted, "letter").unwrap();
        record(&recorder, &Program::try_from(&program).unwrap(), "apply", ()).unwrap();
        recorder.finish().unwrap();
        assert_eq!(read(&queue, &cell), i32::from(b'A'));

        let mut replay = isolated("host", &first_launch(&directory)).unwrap();
        replay.repeat(1).unwrap();
        assert!(replay.verify().unwrap().is_match());
    });
}

#[test]
fn a_real_cubin_is_recorded_alike_whichever_layer_has_loaded_it() {
    Rig::Offload.run("compute-capability 90", |simulator| {
        let image = gpu_images::read("nvcc13-sm_90.cubin");
        let converted = Program::try_from(&ol_load(&ol_device(), &image)).unwrap();
        let loaded = load(&simulator.device(), &image).unwrap();
        let [from_converted, from_loaded] = [converted, loaded].map(|program| {
            let directory = tempfile::tempdir().unwrap();
            let recorder = recorder(&simulator.device(), &directory).unwrap();
            let args = (recorder.alloc::<i64>(1).unwrap(), recorder.alloc::<u64>(1).unwrap());
            record(&recorder, &program, "uses_variables", args).unwrap();
            recorder.finish().unwrap();
            replay(&directory, &["--verify"]).exits(0);
            let launch = first_launch(&directory);
            launch.globals().iter().map(|it| it.name().to_owned()).collect::<Vec<_>>()
        });
        assert!(!from_loaded.is_empty());
        assert_eq!(from_converted, from_loaded);
    });
}
