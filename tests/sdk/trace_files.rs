//! Traces in CSV.

use offload_rr::strategy::{Step, Trace};
use offload_rr_test_support::assert_mentions;

const TABLE: &str =
    "event,address,size\nalloc,0x100,64\nfree,0x900,32\nlaunch,,\nfree,256,\nalloc,0x100,8\n";

fn allocate(size: u64, align: u64) -> Step {
    Step::Allocate { size, align }
}

fn read(table: &str) -> offload_rr::Result<Trace> {
    Trace::read_csv(table.as_bytes())
}

#[test]
fn a_block_from_before_the_first_row_is_live_from_the_start() {
    let steps = [
        allocate(32, 16),
        allocate(64, 16),
        Step::Free(0),
        Step::Launch,
        Step::Free(1),
        allocate(8, 16),
    ];
    assert_eq!(read(TABLE).unwrap().steps(), steps);
    let sizeless = read(&TABLE.replace(",32", ",")).unwrap();
    assert_eq!((sizeless.steps().len(), sizeless.unmatched_frees()), (4, 1));
}

#[test]
fn a_table_as_people_save_it_gives_the_same_trace() {
    let utf16 = format!("\u{feff}{TABLE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        format!("\u{feff}{}", TABLE.replace('\n', "\r\n")),
        format!("sep=;\n{}", TABLE.replace(',', ";")),
        format!("My trace\n\n{}\n,,\n", TABLE.to_uppercase().replace(',', " , ")),
        TABLE.replace(',', "\t"),
        TABLE.replace(",64", ",64.0"),
    ];
    for file in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(Trace::read_csv(&file[..]).unwrap(), read(TABLE).unwrap());
    }
}

#[test]
fn what_is_written_is_read_back() {
    let steps =
        [allocate(u64::MAX, 1), allocate(3, 1 << 63), Step::Launch, Step::Free(1), Step::Free(0)];
    let mut file = Vec::new();
    Trace::new(steps).unwrap().write_csv(&mut file).unwrap();
    assert_eq!(Trace::read_csv(&file[..]).unwrap().steps(), steps);
}

#[test]
fn queues_are_numbered_as_they_appear_and_are_read_back() {
    let table = "event,address,size,Stream
alloc,1,10,0x70
alloc,2,10,copies
launch,,,
alloc,3,10,112.0
alloc,4,10,
free,9,10,copies
alloc,5,10,0";
    let trace = read(table).unwrap();
    let queues = |trace: &Trace| [0, 1, 2, 3, 4, 5].map(|number| trace.queue_of(number));
    assert_eq!((queues(&trace), trace.queue_count()), ([0, 1, 0, 1, 2, 2], 3));
    let mut file = Vec::new();
    trace.write_csv(&mut file).unwrap();
    let again = Trace::read_csv(&file[..]).unwrap();
    assert_eq!((again.steps(), queues(&again)), (trace.steps(), queues(&trace)));
    let plain = read(TABLE).unwrap();
    assert_eq!((queues(&plain), plain.queue_count()), ([0; 6], 1));
}

#[test]
fn a_bad_row_is_refused_with_its_line() {
    for (row, cause) in [
        ("alloc,0x100,1", "while it is live"),
        ("free,0x900,32", "freed twice"),
        ("alloc,1.4E+14,1", "no whole number"),
        ("alloc,0x200,1,000", "without separators"),
        ("alloc,0x200,", "no size"),
        ("# a note,\"unclosed\nalloc,0x200,1", "close its quote"),
        ("realloc,0x200,1", "no event"),
    ] {
        assert_mentions(&read(&format!("{TABLE}{row}\n")).unwrap_err(), &["line 7", cause]);
    }
    assert_mentions(
        &read("event,address,size\r\n\r\n# note\r\nbad,2,3\r\n").unwrap_err(),
        &["line 4"],
    );
    assert_eq!(
        read("id,event,address,size\n#1,alloc,1,10\n# note\n").unwrap().steps(),
        [allocate(10, 16)]
    );
    assert_mentions(&read("alloc,1,2\n").unwrap_err(), &["names the columns"]);
}
