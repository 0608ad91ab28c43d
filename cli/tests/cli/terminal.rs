//! What only a terminal gets, and shell completions.

use std::fs;
use std::process::Command;

use offload_rr_test_support::kernels::compile;
use offload_rr_test_support::session::{Recorded, record};
use offload_rr_test_support::{assert_mentions, skip};

use crate::command::{Finished, OFFLOAD_RR, command};

/// Its two launches each take longer than a bar waits, if `SLOW` is set.
fn slow_to_replay() -> Recorded {
    let source = r#"#include <stdlib.h>
        #include <unistd.h>
        void nap(void) { if (getenv("SLOW")) sleep(1); }"#;
    record(&compile(source, &[]), |session| {
        for _ in 0..2 {
            session.launch("nap", ());
        }
    })
}

#[test]
fn long_work_shows_a_bar_on_a_terminal_and_clears_it() {
    if Command::new("script").arg("--version").output().is_err() {
        return skip("script is not installed (Debian: bsdutils)");
    }
    let recorded = slow_to_replay();
    let screen = Finished::of(
        Command::new("script")
            .args(["--quiet", "--return", "--command", r#""$PROGRAM" replay run.rr"#, "typescript"])
            .envs([("PROGRAM", OFFLOAD_RR), ("SLOW", "1"), ("TERM", "xterm"), ("SHELL", "/bin/sh")])
            .env_remove("NO_COLOR")
            .current_dir(&recorded.scratch),
    )
    .exits(0)
    .stdout;
    assert_mentions(&screen, &["replaying [", "] 1/2"]);
    let (_, after_the_last_bar) = screen.rsplit_once("replaying [").unwrap();
    assert_mentions(&after_the_last_bar, &["\x1b[2K"]);
}

#[test]
fn long_work_shows_no_bar_on_a_pipe() {
    let recorded = slow_to_replay();
    let mut replay = command("replay", &recorded.path, &[]);
    let finished = Finished::of(replay.envs([("SLOW", "1"), ("TERM", "xterm")])).exits(0);
    assert_eq!(finished.stderr, "");
    assert!(!finished.stdout.contains(['\x1b', '\r']) && !finished.stdout.contains("replaying ["));
}

fn completions(shell: &str) -> Finished {
    Finished::of(Command::new(OFFLOAD_RR).args(["completions", shell]))
}

#[test]
fn bash_completes_subcommands_and_their_flags() {
    let scratch = tempfile::tempdir().unwrap();
    fs::write(scratch.path().join("script"), completions("bash").exits(0).stdout).unwrap();
    // Calls the function that the script registers, as bash does for the last of the words.
    let driver = r#"set -e; source ./script
        [[ $(complete -p offload-rr) =~ -F\ ([^ ]+) ]]
        COMP_WORDS=(offload-rr "$@") COMP_CWORD=$#
        "${BASH_REMATCH[1]}" offload-rr "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo " ${COMPREPLY[*]} ""#;
    let complete = |words: &[&str]| {
        let mut bash = Command::new("bash");
        Finished::of(bash.args(["-c", driver, "bash"]).args(words).current_dir(&scratch))
            .exits(0)
            .stdout
    };
    let offered = complete(&[""]);
    for name in
        ["devices", "record", "inspect", "check", "replay", "tune", "report", "convert", "trace"]
    {
        assert_mentions(&offered, &[&format!(" {name} ")]);
    }
    assert_eq!(complete(&["report", "--tu"]).trim(), "--tuning");
}

#[test]
fn other_shells_get_a_script_and_an_unknown_one_the_list() {
    for shell in ["zsh", "fish"] {
        assert_mentions(&completions(shell).exits(0).stdout, &["offload-rr", "report", "tuning"]);
    }
    completions("csh").fails(2, &["csh", "bash"]);
}
