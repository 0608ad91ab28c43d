//! The programs, and the commands that record and replay them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use offload_rr_test_support::files;
use offload_rr_test_support::openmp::{Clang, Processor, Program};

pub(crate) const OFFLOAD_RR: &str = env!("CARGO_BIN_EXE_offload-rr");

/// Where the simulated driver puts LLVM's arena.
const BASE: u64 = 0x2000_0000_0000;

/// `random_walk.c`, for the host and for the simulated GPU.
pub(crate) struct Walk {
    pub(crate) host: Program,
    pub(crate) gpu: Program,
}

impl Walk {
    pub(crate) fn build(bytes: usize) -> Self {
        let flags = ["-O2", &format!("-DLENGTH={}L", bytes / 8)];
        Self {
            host: Clang::V22.build("random_walk", &flags),
            gpu: Clang::V22.build_for(Processor::SimulatedGpu, "random_walk", &flags),
        }
    }

    /// The program under LLVM 22's recorder.
    pub(crate) fn llvm_record(&self, directory: &Path) -> Command {
        fs::create_dir(emptied(directory)).expect("the directory can be made");
        let mut command = plain(&self.gpu);
        command
            .env("LIBOMPTARGET_RECORD", "1")
            .env("LIBOMPTARGET_RR_SAVE_OUTPUT", "1")
            .current_dir(directory);
        command
    }

    /// The tool of LLVM 19 on the first kernel, with the arguments that the recorder should have written.
    pub(crate) fn llvm_replay(&self, directory: &Path) -> Command {
        let is_first = |path: &PathBuf| {
            path.to_string_lossy().contains("kernel_0")
                && path.extension().is_some_and(|it| it == "json")
        };
        let descriptor =
            files::walk(directory).into_iter().find(is_first).expect("LLVM has recorded");
        files::edit_json(&descriptor, |descriptor| {
            descriptor["ArgPtrs"] = serde_json::json!([-1, BASE]);
        });
        let mut tool = Command::new(Clang::V19.kernel_replay());
        let driver = self.gpu.path().parent().expect("it is in a directory").display();
        immediate(tool.arg(descriptor).arg("--verify").current_dir(directory))
            .env("LD_LIBRARY_PATH", format!("{driver}:/usr/lib/llvm-19/lib"));
        tool
    }
}

pub(crate) fn emptied(directory: &Path) -> &Path {
    fs::remove_dir_all(directory).ok();
    directory
}

fn immediate(command: &mut Command) -> &mut Command {
    command.env("OFFLOAD_RR_SIMULATOR", format!("immediate; any-context; allocate-at {BASE:#x}"))
}

pub(crate) fn plain(program: &Program) -> Command {
    let mut command = program.plain();
    immediate(&mut command);
    command
}

pub(crate) fn record(program: &Program, recording: &Path, flags: &[&str]) -> Command {
    let mut command = Command::new(OFFLOAD_RR);
    command
        .args(["record", "-o"])
        .arg(emptied(recording))
        .args(flags)
        .arg("--")
        .arg(program.path());
    immediate(program.set_environment(&mut command));
    command
}

/// Replays and verifies the first launch.
pub(crate) fn replay(program: &Program, recording: &Path) -> Command {
    let mut command = replay_all(program, recording);
    command.args(["--launch", "0"]);
    command
}

pub(crate) fn replay_all(program: &Program, recording: &Path) -> Command {
    let mut command = Command::new(OFFLOAD_RR);
    immediate(program.set_environment(command.args(["replay", "--verify"]).arg(recording)));
    command
}
