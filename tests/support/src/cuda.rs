//! The programs of `tests/programs/cuda`, on the simulated driver.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

use crate::files::in_repository;
use crate::kernels::compile;
use crate::simulated::Rig;
use crate::skip;

/// Where `tests/run` puts CUDA 12.
pub(crate) fn toolkit() -> PathBuf {
    in_repository("target/cuda-12")
}

/// The directory with CUDA 13's headers. If `tests/run` has not put them there, the calling test is skipped.
pub fn header_13() -> Option<PathBuf> {
    let include = in_repository("target/cuda-13/include");
    if !include.exists() {
        skip("CUDA 13's headers are missing (tests/run installs them, with micromamba)");
        return None;
    }
    Some(include)
}

/// Compiles C++ that includes [those headers](header_13).
///
/// # Errors
/// The compiler's messages.
pub fn compile_with_header_13(source: &str) -> Result<(), String> {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("check.cpp"), source).unwrap();
    let mut compiler = Command::new("c++");
    compiler.args(["-std=c++17", "-O1", "-w", "-c", "check.cpp", "-I"]).arg(header_13().unwrap());
    let output = compiler.current_dir(&directory).output().unwrap();
    if output.status.success() {
        Ok(())
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into())
    }
}

/// The path of one of the programs.
pub fn source(name: &str) -> PathBuf {
    in_repository("tests/programs/cuda").join(name)
}

/// The image of `kernels.c`, built with these flags.
pub fn kernels(flags: &[&str]) -> Vec<u8> {
    let flags = [&["-Wl,-Bsymbolic", "-nostartfiles", "-w"], flags].concat();
    Rig::Cuda.relabel(&compile(include_str!("../../programs/cuda/kernels.c"), &flags))
}

/// One of the examples that Cargo builds with the tests.
pub fn example(name: &str) -> PathBuf {
    env::current_exe().unwrap().with_file_name("../examples").join(name)
}

/// A directory with the simulated driver and the image `kernels`, in which programs are built.
#[derive(Debug)]
pub struct Machine {
    directory: TempDir,
    settings: String,
}

impl Machine {
    /// `settings` are the simulator's. Without CUDA's headers and compilers, the calling test is skipped.
    pub fn new(settings: &str) -> Option<Self> {
        if !toolkit().join("bin/nvcc").exists() {
            skip("CUDA's toolkit is missing (tests/run installs it, with micromamba)");
            return None;
        }
        let machine =
            Self { directory: tempfile::tempdir().unwrap(), settings: settings.to_owned() };
        Rig::Cuda.link_driver(machine.directory.path());
        machine.write("kernels", kernels(&[]));
        Some(machine)
    }

    /// A file in the directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Creates one.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    /// Builds one of the C programs.
    pub fn build(&self, name: &str, flags: &[&str]) -> PathBuf {
        let (mut cc, program) =
            (Command::new("cc"), self.path(&format!("{name}{}", flags.concat())));
        cc.arg(source(name)).args(["-pthread", "-L.", "-I"]).arg(toolkit().join("include"));
        self.run_tool(cc.args(flags).arg("-ldl").arg("-o").arg(&program));
        program
    }

    /// Builds `output` with the real nvcc.
    pub fn nvcc(&self, sources: &[&Path], flags: &[&str], output: &str) -> PathBuf {
        self.run_tool(
            self.prepare(&mut Command::new(toolkit().join("bin/nvcc")))
                .args(sources)
                .args(flags)
                .args(["-o", output]),
        );
        self.path(output)
    }

    /// Lets a command find the driver, and lets that find `ptxas`.
    pub fn prepare<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        Rig::Cuda.set_environment(command, self.directory.path(), &self.settings);
        let tools = ["bin", "nvvm/bin"].map(|it| toolkit().join(it));
        command.env(
            "PATH",
            env::join_paths(
                tools.into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap())),
            )
            .unwrap(),
        )
    }

    fn run_tool(&self, command: &mut Command) {
        let output = command.current_dir(&self.directory).output().unwrap();
        assert!(
            output.status.success(),
            "{command:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
}
