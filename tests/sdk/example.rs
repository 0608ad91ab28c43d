//! The programs in `examples/`.

use std::process::Command;

use offload_rr::Recording;
use offload_rr_test_support::assert_mentions;

#[test]
fn record_replay_verifies_and_keeps_its_recording() {
    let directory = tempfile::tempdir().unwrap();
    let output = Command::new(env!("CARGO"))
        .args(["run", "--quiet", "--example", "record_replay", "--"])
        .arg(directory.path())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_mentions(
        &String::from_utf8(output.stdout).unwrap(),
        &["bytes match", "allocation `nodes`", "global `scale`"],
    );
    assert_eq!(Recording::open(&directory).unwrap().launch(0).unwrap().kernel(), "prefix_sums");
}
