//! Allocation traces in other tools' files.

use std::path::Path;

use super::fixture;
use crate::strategy::{FreeList, PytorchSnapshot, Trace};

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let table = "event,address,size,align,queue\nalloc,0x100,64,16,7\nfree,0x900,32,,a\nlaunch,,,,\nfree,256,,,\n";
    let snapshots = ["protocol-2.pickle", "protocol-5.pickle", "snapshot.json"];
    snapshots
        .map(|name| fixture(&format!("pytorch/{name}")))
        .into_iter()
        .chain([table.into()])
        .collect()
}

pub(super) fn run(input: &[u8], _: &Path) {
    if !PytorchSnapshot::could_start_with(input) {
        Trace::read_csv(input).iter().for_each(use_trace);
    } else if let Ok(snapshot) = PytorchSnapshot::read(input) {
        for device in snapshot.devices() {
            snapshot.trace(device).iter().for_each(use_trace);
        }
    }
}

fn use_trace(trace: &Trace) {
    if let Ok(Some(capacity)) = trace.safe_capacity(FreeList::new()) {
        assert!(trace.run(FreeList::new(), capacity).unwrap().peak_live() <= capacity);
    }
    let mut table = Vec::new();
    trace.write_csv(&mut table).unwrap();
    let again = Trace::read_csv(&table[..]).unwrap();
    assert_eq!((again.steps(), again.queue_count()), (trace.steps(), trace.queue_count()));
}
