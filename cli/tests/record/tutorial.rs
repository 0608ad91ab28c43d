//! The commands of `docs/tutorial.md` print what it shows, but for numbers and their units.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use offload_rr_test_support::files::in_repository;
use offload_rr_test_support::openmp::Clang;
use regex::Regex;

use crate::command::{Finished, OFFLOAD_RR};

/// A line of `...` stands for any lines.
fn pattern_of(shown: &str) -> Regex {
    let varying =
        Regex::new(r"0x[0-9a-f]+|[0-9]+\.[0-9]+(ns|µs|ms|s|%|x| KiB| MiB| times)| +").unwrap();
    let line = |line: &str| {
        if line == "..." {
            "(?s:.*?)".to_owned()
        } else {
            let (mut pattern, mut end) = (String::new(), 0);
            for found in varying.find_iter(line) {
                pattern += &regex::escape(&line[end..found.start()]);
                pattern += if found.as_str().starts_with(' ') {
                    " +"
                } else {
                    r"[0-9][0-9a-fx.]*(ns|µs|ms|s|%| KiB| MiB| times)?"
                };
                end = found.end();
            }
            format!("{pattern}{}\n", regex::escape(&line[end..]))
        }
    };
    Regex::new(&format!("^{}$", shown.lines().map(line).collect::<String>())).unwrap()
}

#[test]
fn the_tutorial_is_true() {
    if !Clang::V22.can_build() {
        return;
    }
    let (text, scratch) = (
        fs::read_to_string(in_repository("docs/tutorial.md")).unwrap(),
        tempfile::tempdir().unwrap(),
    );
    fs::copy(in_repository("examples/heat.c"), scratch.path().join("heat.c")).unwrap();
    let path = format!(
        "{}:{}",
        Path::new(OFFLOAD_RR).parent().unwrap().display(),
        env::var("PATH").unwrap()
    );
    let blocks = text.split("```console").skip(1).map(|it| it.split_once("\n```").unwrap().0);
    let steps: Vec<_> = blocks.flat_map(|block| block.split("\n$ ").skip(1)).collect();
    assert!(steps.len() > 10);
    let mut definitions = String::new();
    for step in steps {
        let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
        if command.contains("() {") {
            definitions = format!("{command}\n");
        }
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &format!("exec 2>&1\n{definitions}{command}")])
            .env("PATH", &path)
            .env("OMP_NUM_THREADS", "2");
        let printed = Finished::of(shell.current_dir(&scratch))
            .stdout
            .replace(&format!("{}/", scratch.path().display()), "");
        assert!(pattern_of(shown).is_match(&printed), "$ {command}\n{printed}");
    }
}
