//! Traces in PyTorch's memory snapshots.

use std::fs;
use std::path::Path;

use offload_rr::strategy::{PytorchSnapshot, Step, Trace};
use offload_rr_test_support::assert_mentions;
use serde_json::{Value, json};

fn fixture(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/pytorch").join(name))
        .unwrap()
}

fn allocate(size: u64) -> Step {
    Step::Allocate { size, align: 512 }
}

fn event(action: &str, addr: u64, size: u64) -> Value {
    json!({"action": action, "addr": addr, "size": size, "stream": 0, "frames": []})
}

fn block(size: u64, requested: u64, state: &str) -> Value {
    json!({"size": size, "requested_size": requested, "state": state})
}

fn segment(device: usize, address: u64, blocks: &[Value]) -> Value {
    json!({"device": device, "address": address, "stream": 0, "blocks": blocks})
}

fn read(snapshot: &Value, device: usize) -> offload_rr::Result<Trace> {
    Trace::read_pytorch(snapshot.to_string().as_bytes(), device)
}

/// A pickle's instruction for this string.
fn text(text: &str) -> Vec<u8> {
    [&[0x8c, text.len().try_into().unwrap()], text.as_bytes()].concat()
}

#[test]
fn each_protocol_and_json_give_the_same_trace() {
    let steps = [
        allocate(1000),
        allocate(300),
        Step::Free(1),
        allocate(70000),
        allocate(200),
        Step::Free(2),
    ];
    let pickles = (2..=5).map(|protocol| format!("protocol-{protocol}.pickle"));
    for name in pickles.chain(["snapshot.json".to_owned()]) {
        let file = fixture(&name);
        assert!(PytorchSnapshot::could_start_with(&file));
        assert_eq!(PytorchSnapshot::read(&file[..]).unwrap().devices(), [1]);
        let trace = Trace::read_pytorch(&file[..], 1).unwrap();
        assert_eq!(trace.steps(), steps, "{name}");
        assert_eq!([0, 1, 2, 3].map(|number| trace.queue_of(number)), [0, 0, 0, 1]);
        assert_eq!((trace.earlier_blocks(), trace.unexplained_blocks()), (2, 0));
        assert_eq!(trace.skipped_actions().count(), 0);
        assert_mentions(&Trace::read_pytorch(&file[..], 0).unwrap_err(), &["device 0", "[1]"]);
    }
}

#[test]
fn a_tensor_is_in_the_trace_until_its_free_is_completed() {
    let events = [
        event("free_completed", 9000, 512),
        event("segment_map", 1024, 2 << 20),
        event("alloc", 1024, 400),
        event("free_requested", 1024, 400),
        event("alloc", 2048, 4),
        event("free_completed", 1024, 400),
        event("segment_unmap", 1 << 21, 1 << 20),
    ];
    let trace = read(&json!({"segments": [], "device_traces": [events]}), 0).unwrap();
    assert_eq!(
        trace.steps(),
        [allocate(512), Step::Free(0), allocate(400), allocate(4), Step::Free(1)]
    );
    assert_eq!(trace.skipped_actions().count(), 0);
}

#[test]
fn the_trace_holds_each_live_block_of_its_own_device_once() {
    let blocks = [
        block(512, 1, "active_allocated"),
        block(512, 2, "inactive"),
        block(512, 3, "active_pending_free"),
        block(512, 4, "active_awaiting_free"),
        block(1024, 5, "active_allocated"),
        json!({"size": 512, "state": "active_allocated", "history": [{"real_size": 6}]}),
        json!({"size": 512, "state": "active_allocated"}),
    ];
    let segments =
        [segment(0, 4096, &blocks), segment(2, 4096, &[block(512, 9, "active_allocated")])];
    // The blocks have no addresses, so only their sizes tell that this allocates the fifth.
    let events = [event("free_requested", 4096 + 1024, 3), event("alloc", 4096 + 2048, 5)];
    let snapshot = json!({"segments": segments, "device_traces": [events]});
    let trace = read(&snapshot, 0).unwrap();
    assert_eq!(trace.steps(), [1, 3, 4, 6, 512, 5].map(allocate));
    assert_eq!((trace.earlier_blocks(), trace.unexplained_blocks()), (5, 0));
    for without_history in [snapshot, json!({"segments": segments}), json!(segments)] {
        assert_eq!(read(&without_history, 2).unwrap().steps(), [allocate(9)]);
    }
}

#[test]
fn a_history_that_has_wrapped_gives_the_trace_of_its_last_events() {
    let events = [
        event("alloc", 512, 10),
        event("alloc", 1024, 20),
        event("alloc", 1536, 40),
        event("free_completed", 1024, 20),
        event("alloc", 1024, 80),
        event("free_completed", 1536, 40),
    ];
    let blocks = [
        block(512, 10, "active_allocated"),
        block(512, 80, "active_allocated"),
        block(512, 40, "inactive"),
    ];
    for (lost, peak) in [130, 130, 130, 130, 130, 130, 90].into_iter().enumerate() {
        let snapshot =
            json!({"segments": [segment(0, 512, &blocks)], "device_traces": [events[lost..]]});
        let trace = read(&snapshot, 0).unwrap();
        let usage = trace.run(offload_rr::strategy::Bump::new(), 1 << 20).unwrap();
        assert_eq!((usage.peak_live(), trace.unexplained_blocks()), (peak, 0), "{lost}");
    }
}

#[test]
fn a_block_in_memory_that_events_used_comes_at_the_end_of_the_trace() {
    let events =
        [event("alloc", 1024, 2000), event("free_completed", 1024, 2000), event("alloc", 4096, 7)];
    let blocks = [block(512, 0, "inactive"), block(512, 100, "active_allocated")];
    let trace =
        read(&json!({"segments": [segment(0, 1024, &blocks)], "device_traces": [events]}), 0)
            .unwrap();
    assert_eq!(
        trace.steps(),
        [allocate(2000), Step::Free(0), allocate(7), Step::Free(1), allocate(100)]
    );
    assert_eq!((trace.earlier_blocks(), trace.unexplained_blocks()), (0, 2));
}

#[test]
fn a_trace_counts_unknown_actions_and_takes_addresses_with_a_sign() {
    let events = [
        json!({"action": "alloc", "addr": -512, "size": 8, "stream": -1}),
        json!({"action": "resize"}),
        event("annotate", 1, 2),
        event("resize", 1, 2),
        event("free_completed", u64::MAX - 511, 8),
    ];
    let trace = read(&json!({"device_traces": [events]}), 0).unwrap();
    assert_eq!(trace.steps(), [allocate(8), Step::Free(0)]);
    assert_eq!(trace.skipped_actions().collect::<Vec<_>>(), [("annotate", 1), ("resize", 2)]);
}

#[test]
fn what_is_no_snapshot_gives_no_trace() {
    let live = [block(512, 1, "active_allocated")];
    for (snapshot, cause) in [
        (json!({"Name": "saxpy"}), "neither `segments` nor"),
        (json!({"segments": [], "device_traces": [[]]}), "_record_memory_history"),
        (
            json!({"device_traces": [[event("alloc", 1, 1), event("alloc", 1, 1)]]}),
            "event 1 of device 0",
        ),
        (json!([segment(0, 512, &[block(512, 1, "asleep")])]), "`asleep`"),
        (json!([segment(0, 512, &live), segment(0, 512, &live)]), "two live blocks"),
    ] {
        assert_mentions(&read(&snapshot, 0).unwrap_err(), &[cause]);
    }
    let whole = fixture("protocol-4.pickle");
    for len in 1..whole.len() {
        assert_mentions(&Trace::read_pytorch(&whole[..len], 1).unwrap_err(), &["cut short"]);
    }
    let with_class =
        [b"\x80\x04".as_slice(), &text("collections"), &text("OrderedDict"), b"\x93)R."].concat();
    assert_mentions(&Trace::read_pytorch(&with_class[..], 0).unwrap_err(), &["names a class"]);
}

#[test]
fn deep_cyclic_and_shared_parts_of_a_pickle_cost_a_trace_nothing() {
    let whole = fixture("protocol-2.pickle");
    let deep = [b"N".as_slice(), &vec![0x85; 1_000_000]].concat();
    let cyclic = b"]q\0h\0a".to_vec();
    let doubled_100_times = [b"N".as_slice(), &b"q\0h\0\x86".repeat(100)].concat();
    for extra in [deep, cyclic, doubled_100_times] {
        let file = [&whole[..whole.len() - 1], &text("extra"), &extra, b"s."].concat();
        assert_eq!(
            Trace::read_pytorch(&file[..], 1).unwrap(),
            Trace::read_pytorch(&whole[..], 1).unwrap()
        );
    }
}

#[test]
fn a_small_pickle_of_endless_traces_is_refused() {
    let event = [b"}\x94".as_slice(), &text("action"), &text("oom"), b"s"].concat();
    let events = [b"]\x94(".as_slice(), &event, &b"h\x01".repeat(100_000), b"e"].concat();
    let devices = [b"](".as_slice(), &events, &b"h\x00".repeat(100_000), b"e"].concat();
    let file = [b"\x80\x04}".as_slice(), &text("device_traces"), &devices, b"s."].concat();
    assert_mentions(&PytorchSnapshot::read(&file[..]).unwrap_err(), &["repeats its parts"]);
}
