//! What does not turn a program into a worker before its `main`. This program can be one, as its tests use `Isolation`.

use std::env;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use offload_rr::worker::Isolation;
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::kernels::compile;
use offload_rr_test_support::session::record;

const FLAG: &str = "--offload-rr-worker-before-main";

/// What the test harness says about the flag, once `main` has been reached.
const REFUSAL: &str = "Unrecognized option";

#[test]
fn the_argument_reaches_main_even_with_a_socket_on_standard_input() {
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    ours.write_all(b"offload-rr-worker-").unwrap();
    drop(ours);
    for input in [Stdio::null(), Stdio::piped(), OwnedFd::from(theirs).into()] {
        let output = Command::new(env::current_exe().unwrap()).arg(FLAG).stdin(input).output();
        assert_mentions(&String::from_utf8_lossy(&output.unwrap().stderr), &[REFUSAL]);
    }
}

#[test]
fn a_kernels_child_is_no_worker_even_with_the_argument() {
    let program = env::current_exe().unwrap();
    let source = format!(
        r#"#include <stdlib.h>
        void start(int *status, int is_asked) {{
            if (is_asked) *status = system("'{}' {FLAG} 2>&1 | grep -q '{REFUSAL}'");
        }}"#,
        program.display()
    );
    let recorded = record(&compile(&source, &[]), |session| {
        let status = session.recorder.upload(&[-1_i32]).unwrap().named("status");
        session.launch("start", (&status, 0_i32));
    });
    let mut replay = Isolation::new().replay(&recorded.launch(0)).unwrap();
    replay.set_arg(1, 1_i32).unwrap();
    replay.repeat(1).unwrap();
    assert_eq!(replay.read::<i32>("status", 1).unwrap(), [0]);
}
