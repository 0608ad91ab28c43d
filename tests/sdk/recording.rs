//! What a recorder saves, and which launches it chooses.

use std::{fs, thread};

use offload_rr::{
    Convention, Device, Error, Format, Geometry, Grid, Launch, Recording, Value, ValueType,
};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::kernels::{BASIC, compile};
use offload_rr_test_support::session::{Session, builder, load, record, record_with, verify};

fn buffer_names(launch: &Launch) -> Vec<&str> {
    launch
        .regions()
        .iter()
        .flat_map(offload_rr::Region::allocations)
        .filter_map(|buffer| buffer.name())
        .collect()
}

#[test]
fn a_launch_is_described_in_full() {
    let grid = Grid::new(2, (1, 3)).with_shared_memory(8);
    let mut addrs = Vec::new();
    let recorded = record(&BASIC, |session| {
        let x = session.recorder.upload(&[1.0_f32, 2.0]).unwrap().named("x");
        let y = session.recorder.upload(&[10.0_f32, 20.0]).unwrap();
        addrs = vec![x.addr(), y.addr(), session.program.global::<i32>("g").unwrap().addr()];
        session.try_launch(&session.program, "saxpy", grid, (0.5_f32, &x, &y, 2_u64)).unwrap();
    });

    let launch = recorded.launch(0);
    assert_eq!(
        (launch.kernel_name(), launch.convention(), launch.format()),
        ("saxpy", Convention::Grid, Format::Native)
    );
    assert_eq!(launch.geometry(), Geometry::Grid(grid));
    assert_eq!(
        launch.args().unwrap(),
        [Value::F32(0.5), Value::Ptr(addrs[0]), Value::Ptr(addrs[1]), Value::U64(2)]
    );
    assert!(launch.has_output() && launch.time().is_some() && launch.missing().is_empty());
    assert_eq!(launch.images()[0].content().to_vec().unwrap(), *BASIC);
    assert_eq!(launch.replay_device_name(None).unwrap(), "host");

    let [global] = launch.globals() else {
        panic!("constants and the C runtime's variables are not state")
    };
    assert_eq!((global.name(), global.addr()), ("g", Some(addrs[2])));
    let [x, y] = launch.regions() else { panic!("each buffer is a region") };
    let allocation = &x.allocations()[0];
    assert_eq!(
        (allocation.name(), allocation.len(), allocation.element_type()),
        (Some("x"), 8, ValueType::F32)
    );
    assert_eq!(
        y.snapshot().before().to_vec().unwrap(),
        bytemuck::cast_slice::<f32, u8>(&[10.0, 20.0])
    );
    assert_eq!(
        y.snapshot().after().unwrap().to_vec().unwrap(),
        bytemuck::cast_slice::<f32, u8>(&[11.5, 23.0])
    );
}

#[test]
fn a_kernel_without_arguments_or_memory_verifies() {
    let recorded = record(&BASIC, |session| assert_eq!(session.launch("nothing", ()), Some(0)));
    assert!(recorded.launch(0).regions().is_empty());
    recorded.assert_verifies(1);
}

#[test]
fn seventeen_kernels_give_seventeen_launches() {
    let names: Vec<String> = (0..17).map(|number| format!("numbered_{number}")).collect();
    let recorded = record(&BASIC, |session| {
        let x = session.recorder.alloc::<i32>(17).unwrap();
        for name in &names {
            session.launch(name, (&x,));
        }
    });
    assert_eq!(
        recorded
            .open()
            .launches()
            .map(|launch| launch.unwrap().kernel_name().to_owned())
            .collect::<Vec<_>>(),
        names
    );
    recorded.assert_verifies(17);
}

#[test]
fn each_launch_has_the_buffers_that_were_live_then() {
    let recorded = record(&BASIC, |session| {
        let alloc = |name| session.recorder.upload(&[1_i32]).unwrap().named(name);
        let first = alloc("first");
        session.launch("increment", (&first,));
        let between = alloc("between");
        session.launch("increment", (&between,));
        drop(first);
        session.launch("increment", (alloc("just before"),));
    });
    assert_eq!(buffer_names(&recorded.launch(0)), ["first"]);
    assert_eq!(buffer_names(&recorded.launch(1)), ["first", "between"]);
    assert_eq!(buffer_names(&recorded.launch(2)), ["just before", "between"]);
    recorded.assert_verifies(3);
}

#[test]
fn launches_are_chosen_by_name_and_counted_for_each_kernel() {
    let chosen = builder()
        .kernel("increment")
        .kernel_matching(|name| name.ends_with("_global"))
        .skip(1)
        .limit(2);
    let recorded = record_with(chosen, &BASIC, |session| {
        let x = session.recorder.alloc::<i32>(1).unwrap();
        let round = || {
            [
                session.launch("nothing", ()),
                session.launch("increment", (&x,)),
                session.launch("increment_global", ()),
            ]
        };
        let expected = [[None; 3], [None, Some(0), Some(1)], [None, Some(2), Some(3)], [None; 3]];
        assert_eq!([round(), round(), round(), round()], expected);
        assert_eq!(x.to_vec().unwrap(), [4], "launches that are not recorded still run");
    });
    assert_eq!(
        recorded.launch(0).regions()[0].snapshot().before().to_vec().unwrap(),
        1_i32.to_le_bytes()
    );
    recorded.assert_verifies(4);
}

#[test]
fn a_refused_launch_neither_runs_nor_counts() {
    let recorded = record_with(builder().limit(1), &BASIC, |session| {
        let outside = Device::host().alloc::<i32>(1).unwrap();
        let inside = session.recorder.alloc::<i32>(1).unwrap();
        for (grid, buffer) in [(Grid::new(1, 1), &outside), (Grid::new(0, 1), &inside)] {
            assert!(matches!(
                session.try_launch(&session.program, "increment", grid, (buffer,)),
                Err(Error::Invalid { .. } | Error::BadGeometry { .. })
            ));
            assert_eq!(buffer.to_vec().unwrap(), [0]);
        }
        assert_eq!(session.launch("increment", (&inside,)), Some(0));
    });
    recorded.assert_verifies(1);
}

#[test]
fn a_recording_never_overwrites_anything() {
    let recorded = record(&BASIC, |session| assert!(session.launch("nothing", ()).is_some()));
    let file = recorded.scratch.path().join("notes.txt");
    fs::write(&file, "mine").unwrap();
    for path in [&recorded.path, &file, &recorded.scratch.path().to_owned()] {
        assert!(
            matches!(builder().record(path), Err(Error::AlreadyExists { .. })),
            "{}",
            path.display()
        );
    }
    assert_eq!(fs::read(file).unwrap(), b"mine");
    recorded.assert_verifies(1);
}

#[test]
fn a_recording_can_be_read_while_it_is_written() {
    let directory = tempfile::tempdir().unwrap();
    let session =
        Session::start(builder().durable(true), &BASIC, &directory.path().join("new/run.rr"));
    let open = || Recording::open(directory.path().join("new/run.rr")).unwrap();
    assert!(open().is_empty());
    session.launch("increment_global", ());
    assert!(open().is_unfinished() && open().launch(0).unwrap().has_output());
    assert_mentions(&open().launch(1).unwrap_err(), &["no launch 1", "has 1"]);
    drop(session);
    assert!(!open().is_unfinished());
}

#[test]
fn threads_that_share_a_recorder_do_not_spoil_each_others_launches() {
    let recorded = record(&BASIC, |session| {
        thread::scope(|scope| {
            for thread in 0..8 {
                scope.spawn(move || {
                    for round in 0..10 {
                        let buffer = session.recorder.upload(&vec![thread; 1000]).unwrap();
                        buffer.write(999, &[round]).unwrap();
                        session.launch("increment", (&buffer,));
                        assert_eq!(buffer.to_vec().unwrap()[0], thread + 1);
                    }
                });
            }
        });
    });
    recorded.assert_verifies(80);
}

#[test]
fn a_failed_write_loses_only_its_own_step() {
    let directory = tempfile::tempdir().unwrap();
    let session = Session::start(builder(), &BASIC, directory.path());
    let x = session.recorder.alloc::<i32>(1).unwrap();
    for (draft, runs) in [("000000.input.tmp", 0), ("000000.output.tmp", 1)] {
        let obstacle = directory.path().join("launches").join(draft);
        fs::create_dir(&obstacle).unwrap();
        let error =
            session.try_launch(&session.program, "increment", Grid::new(1, 1), (&x,)).unwrap_err();
        assert_mentions(&error, &["cannot write", &draft.replace("tmp", "json")]);
        assert_eq!(
            x.to_vec().unwrap(),
            [runs],
            "the kernel runs if and only if its input was saved"
        );
        fs::remove_dir(obstacle).unwrap();
    }
    assert_eq!(session.launch("increment", (&x,)), Some(1));
    session.recorder.finish().unwrap();

    let recording = Recording::open(&directory).unwrap();
    assert!(!recording.launch(0).unwrap().has_output());
    assert!(verify(&recording.launch(1).unwrap()).unwrap().is_match());
}

#[test]
fn kernels_of_one_name_in_two_images_are_counted_apart() {
    let images = [1, 2]
        .map(|step| compile(&format!("int total; void add(void) {{ total += {step}; }}"), &[]));
    record_with(builder().limit(1), &BASIC, |session| {
        let launch = |image: usize| {
            session.try_launch(&load(&images[image]).unwrap(), "add", Grid::new(1, 1), ()).unwrap()
        };
        assert_eq!([0, 1, 0].map(launch), [Some(0), Some(1), None]);
    });
}

#[test]
fn an_extract_keeps_a_neighbour_only_for_a_pointer_that_is_no_start_and_notes_a_doubt() {
    let image = offload_rr_test_support::kernels::compile(
        "void store(int *x) { x[0] += 1; }
         void copy(int *from, int *to) { to[0] += from[0]; }
         void range(int *begin, int *end) { begin[0] += end[-1]; }
         void backwards(int *end, int *to) { to[0] += end[-1]; }
         void from_one(int *x, int *to) { to[0] += x[1]; }",
        &[],
    );
    let recorded = record(&image, |session| {
        let buffers = ["a", "b", "c", "d"]
            .map(|name| session.recorder.upload(&[7_i32; 64]).unwrap().named(name));
        let [a, b, c, d] = buffers.each_ref().map(|it| it.addr().get());
        assert_eq!([b, c, d], [a + 256, a + 512, a + 768]);
        session.launch("store", (&buffers[1],));
        session.launch("store", (b,));
        session.launch("copy", (b, d));
        session.launch("range", (b, c));
        session.launch("backwards", (c, c));
        session.launch("from_one", (b - 4, d));
    });
    let expected =
        [("b", false), ("b", false), ("bd", true), ("bc", false), ("c", true), ("abd", false)];
    for (index, (kept, has_doubt)) in expected.into_iter().enumerate() {
        let mut launch = recorded.launch(index);
        launch.drop_unreachable_memory().unwrap();
        let names: String = launch.allocations().filter_map(|it| it.name()).collect();
        let is_noted = launch.notes().iter().any(|it| it.contains("reads backwards"));
        assert_eq!((names.as_str(), is_noted), (kept, has_doubt), "launch {index}");
    }
}
