//! The OpenMP offload programs in `tests/programs`, built with Debian's clang.
//!
//! Those in `features` print the same on every run and every device, and each of their kernels
//! changes device memory. Those in `traps` are what a recorder can get wrong, or has to refuse. Those in
//! `verdicts` are edited through their macros, rightly and wrongly.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;
use std::{env, fs};

use tempfile::TempDir;

use crate::cuda::toolkit as cuda_toolkit;
use crate::files::in_repository;
use crate::simulated::Rig;
use crate::{disguise, files, kernels, llvm_23, skip};

/// What a program for the simulated GPU needs in `OFFLOAD_RR_SIMULATOR`.
pub const SIMULATOR_SETTINGS: &str = "devices 2; any-context";

/// The host plugin writes each image to a file in `/tmp`, whatever `TMPDIR` says, and leaves it
/// there. With this library preloaded, the file is in memory.
static FILES_IN_MEMORY: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let source = r#"
        #define _GNU_SOURCE
        #include <stdio.h>
        #include <string.h>
        #include <sys/mman.h>
        #include <unistd.h>

        int mkstemp(char *path) {
            int file = memfd_create("image", MFD_CLOEXEC);
            snprintf(path, strlen(path) + 1, "/proc/self/fd/%d", file);
            return dup(file); /* The caller closes this one before it opens the path. */
        }"#;
    kernels::compile(source, &[])
});

/// The names of the programs in `tests/programs/features`.
pub fn features() -> Vec<String> {
    let sources = files::walk(&in_repository("tests/programs/features"));
    sources.iter().map(|source| source.file_stem().unwrap().to_str().unwrap().to_owned()).collect()
}

/// Those of them that link for a real GPU.
pub fn features_for_gpu() -> Vec<String> {
    let mut features = features();
    features.retain(|name| !["critical", "function_pointer_libm"].contains(&name.as_str()));
    features
}

/// What `replay --verify` says of each launch of a feature on a GPU. No driver tells where a function
/// is, so a pointer that a kernel has stored to one can neither be compared nor be used again.
pub fn verdict_on_gpu(feature: &str) -> &'static str {
    if feature.starts_with("function_pointer") { "not_verified" } else { "match" }
}

/// Whether clang 19 can build programs for a real GPU here. If not, the calling test is skipped.
pub fn can_build_for_gpu() -> bool {
    let has_toolkit = cuda_toolkit().join("bin/nvlink").exists();
    if !has_toolkit {
        skip("CUDA's assembler and linker are missing (tests/run installs them, with micromamba)");
    }
    has_toolkit && Clang::V19.can_build()
}

/// A release of clang, with its libomptarget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clang {
    /// LLVM 19.
    V19 = 19,
    /// LLVM 22.
    V22 = 22,
    /// LLVM 23.
    V23 = 23,
}

impl Clang {
    /// All three.
    pub const ALL: [Self; 3] = [Self::V19, Self::V22, Self::V23];

    /// Those that are installed. For each of the others, the calling test is reported as skipped.
    pub fn installed() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|clang| clang.can_build())
    }

    /// Whether this release can build programs here. If not, the calling test is skipped.
    pub fn can_build(self) -> bool {
        let root = self.root();
        let packager = match self {
            Self::V19 => "bin/clang-offload-packager",
            Self::V22 => "bin/llvm-offload-binary",
            Self::V23 => return llvm_23::is_there(),
        };
        let needed = [
            root.join("bin/clang-linker-wrapper"),
            root.join(packager),
            self.libomptarget(),
            self.headers().join("omp.h"),
        ];
        let obstacle = if cfg!(target_arch = "x86_64") {
            let missing = needed.iter().find(|path| !path.exists());
            missing.map(|path| format!("{} is missing (tests/run installs it)", path.display()))
        } else {
            Some("the OpenMP programs are built for x86-64".to_owned())
        };
        obstacle.as_deref().map(skip).is_none()
    }

    /// The name of each AMD GPU that this release knows, with an empty object file for it.
    pub fn objects_for_each_amd_gpu(self) -> Vec<(String, Vec<u8>)> {
        let run = |flags: &[&str]| {
            let mut clang = Command::new(self.root().join("bin/clang"));
            clang.args(["--target=amdgcn-amd-amdhsa", "-nogpulib"]).args(flags).output().unwrap()
        };
        let listing = String::from_utf8(run(&["--print-supported-cpus"]).stderr).unwrap();
        let models = listing.split_whitespace().filter(|word| word.starts_with("gfx"));
        let compile =
            |model| run(&[&format!("-mcpu={model}"), "-c", "-xc", "/dev/null", "-o", "-"]).stdout;
        models.map(|model| (model.to_owned(), compile(model))).collect()
    }

    /// One of this release's programs, such as `clang` or `opt`.
    pub fn tool(self, name: &str) -> PathBuf {
        self.root().join("bin").join(name)
    }

    /// The bitcode of a C `source`.
    pub fn bitcode(self, source: &str, flags: &[&str]) -> Vec<u8> {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("source.c"), source).unwrap();
        let mut clang = Command::new(self.tool("clang"));
        clang.args(["-O1", "-nogpulib", "-emit-llvm", "-c", "source.c", "-o", "-"]).args(flags);
        // Without a toolkit, clang would choose a version of PTX that knows no recent GPU.
        clang.arg("--cuda-feature=+ptx80");
        let output = clang.current_dir(&directory).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }

    /// This release's offload runtime.
    pub fn libomptarget(self) -> PathBuf {
        self.development_root().join("lib/libomptarget.so")
    }

    /// This release's `llvm-omp-kernel-replay`.
    pub fn kernel_replay(self) -> PathBuf {
        self.development_root().join("bin/llvm-omp-kernel-replay")
    }

    /// Builds a program for the host device. `name` is the stem of its source file.
    pub fn build(self, name: &str, flags: &[&str]) -> Program {
        self.build_in(&env::temp_dir(), name, flags)
    }

    /// Like [`build`](Self::build), below `parent`: for a program in a `static`, which is never removed.
    pub fn build_in(self, parent: &Path, name: &str, flags: &[&str]) -> Program {
        Program::build(self, Processor::Host, parent, &source_of(name), flags)
    }

    /// Like [`build`](Self::build), from an edited copy of the source in another directory.
    pub fn build_edited(
        self,
        name: &str,
        edit: impl FnOnce(String) -> String,
        flags: &[&str],
    ) -> Program {
        self.build_edited_for(Processor::Host, name, edit, flags)
    }

    /// The same, for any device.
    pub fn build_edited_for(
        self,
        device: Processor,
        name: &str,
        edit: impl FnOnce(String) -> String,
        flags: &[&str],
    ) -> Program {
        let (original, directory) = (source_of(name), tempfile::tempdir().unwrap());
        let copy = directory.path().join(original.file_name().unwrap());
        fs::write(&copy, edit(fs::read_to_string(original).unwrap())).unwrap();
        Program::build(self, device, &env::temp_dir(), &copy, flags)
    }

    /// Like [`build`](Self::build), for any device.
    pub fn build_for(self, device: Processor, name: &str, flags: &[&str]) -> Program {
        Program::build(self, device, &env::temp_dir(), &source_of(name), flags)
    }

    /// Builds a program for the host from several `copies` of one source, each with its file name and one flag.
    pub fn build_from_copies(self, name: &str, copies: &[(&str, &str)]) -> Program {
        let (program, source) =
            (Program::empty(self, Processor::Host, &env::temp_dir(), name), source_of(name));
        let mut link = self.driver(Processor::Host, &source);
        for (copy, flag) in copies {
            fs::copy(&source, program.directory.path().join(copy)).unwrap();
            program.run_tool(self.driver(Processor::Host, &source).args(["-g", "-c", copy, flag]));
            link.arg(Path::new(copy).with_extension("o"));
        }
        program.run_tool(self.add_libraries(link.args(["-o", name])));
        program
    }

    /// A program for the host that has no files yet. [`Program::build_part`] makes them.
    pub fn unbuilt(self, name: &str) -> Program {
        Program::empty(self, Processor::Host, &env::temp_dir(), name)
    }

    /// Builds a Fortran program for the host with this release's flang. Without that, the calling test is skipped.
    pub fn build_fortran(self, name: &str) -> Option<Program> {
        self.build_fortran_with(name, &[])
    }

    /// The same, with `flags` that come after `-O1 -g`.
    pub fn build_fortran_with(self, name: &str, flags: &[&str]) -> Option<Program> {
        /// flang calls the runtime of a GPU even for the host. With these, a region runs on one thread.
        const STUBS: &str = "
            int __kmpc_target_init(void) { return -1; }
            void __kmpc_target_deinit(void) {}
            void __kmpc_parallel_60(void *location, int thread, int condition, int threads, int binding,
                                    void (*body)(int *, int *, void *), void *wrapper, void **args, long count) {
                int id = 0;
                body(&id, &id, count ? args[0] : 0);
            }
            void __kmpc_distribute_for_static_loop_4u(void *location, void (*body)(unsigned, void *), void *arg, unsigned count) {
                for (unsigned i = 0; i < count; i++)
                    body(i, arg);
            }";
        let flang = self.root().join("bin/flang");
        if !flang.exists() {
            skip("flang is missing (tests/run installs it)");
        }
        let program = (flang.exists() && self.can_build())
            .then(|| Program::empty(self, Processor::Host, &env::temp_dir(), name))?;
        fs::write(program.directory.path().join("stubs.c"), STUBS).unwrap();
        program.run_tool(Command::new("cc").args(["-c", "-fPIC", "stubs.c"]));
        let mut compile = Command::new(flang);
        compile.args([
            "-O1",
            "-g",
            "-fopenmp",
            "-fopenmp-targets=x86_64-pc-linux-gnu",
            "-Xoffload-linker",
            "stubs.o",
            "-o",
            name,
        ]);
        program.run_tool(self.add_libraries(compile.args(flags).arg(source_of(name))));
        Some(program)
    }

    /// What any compiler needs to link a program that can load this release's libraries.
    pub fn c_library_flags(self) -> Option<String> {
        (self == Self::V23).then(|| {
            let (loader, root) = (llvm_23::loader(), self.root());
            format!(
                "-Wl,--allow-shlib-undefined,--disable-new-dtags,--dynamic-linker={},-rpath,{}/lib",
                loader.display(),
                root.display()
            )
        })
    }

    fn add_libraries(self, link: &mut Command) -> &mut Command {
        link.args(self.c_library_flags())
            .arg("-L")
            .arg(self.development_root().join("lib"))
            .arg("-rpath")
            .arg(self.root().join("lib"))
    }

    fn root(self) -> PathBuf {
        if self == Self::V23 {
            llvm_23::root()
        } else {
            format!("/usr/lib/llvm-{}", self as u32).into()
        }
    }

    /// Debian can install only one release's `libomp-dev`, so `tests/run` unpacks the other.
    fn development_root(self) -> PathBuf {
        match self {
            Self::V19 => in_repository("target/libomp-19-dev/usr/lib/llvm-19"),
            Self::V22 | Self::V23 => self.root(),
        }
    }

    fn headers(self) -> PathBuf {
        self.development_root().join(format!("lib/clang/{}/include", self as u32))
    }

    /// The command that compiles or links `source`, without its input and output.
    fn driver(self, device: Processor, source: &Path) -> Command {
        let is_cpp = source.extension().is_some_and(|extension| extension == "cpp");
        let mut command =
            Command::new(self.root().join(if is_cpp { "bin/clang++" } else { "bin/clang" }));
        command.args(["-O1", "-fopenmp"]);
        let Processor::Gpu(capability) = device else {
            command.args(["-fopenmp-targets=x86_64-pc-linux-gnu", "-nogpulib"]);
            return command;
        };
        let runtime = if self == Self::V23 {
            // Debian has none for this release.
            let directory =
                env::var("OFFLOAD_RR_DEVICE_RUNTIME_23").expect("see tests/gpu/README.md");
            command.args([
                "-Wno-unused-command-line-argument",
                "-Xoffload-linker",
                &format!("-L{directory}"),
            ]);
            Path::new(&directory).join("libomptarget-nvptx.bc")
        } else {
            self.development_root().join(format!("lib/libomptarget-nvptx-sm_{capability}.bc"))
        };
        command.arg(format!("--offload-arch=sm_{capability}"));
        command.arg(format!("--cuda-path={}", cuda_toolkit().display()));
        command.arg(format!("--libomptarget-nvptx-bc-path={}", runtime.display()));
        command
    }
}

/// What a program is built for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Processor {
    /// The host plugin.
    Host,
    /// The simulated CUDA driver, on which its kernels run.
    SimulatedGpu,
    /// NVIDIA's GPUs of this compute capability, as in `sm_90`. On the simulated driver, its kernels do nothing.
    Gpu(u32),
}

/// An executable in a temporary directory. It finds its libraries by its run path.
#[derive(Debug)]
pub struct Program {
    clang: Clang,
    device: Processor,
    directory: TempDir,
    path: PathBuf,
}

impl Program {
    /// The executable.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Builds the executable or a library in the program's directory, perhaps again. `name` is the stem of its source file.
    pub fn build_part(&self, name: &str, output: &str, flags: &[&str]) {
        self.build_file(&source_of(name), output, flags);
    }

    /// Gives a command what it needs to find this program's device, and not to fall back to the
    /// host's code. The simulated driver gets two devices, whose work runs when it is waited for.
    pub fn set_environment<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        self.set_environment_with(command, "")
    }

    /// The same, with more `settings` for the simulated driver.
    pub fn set_environment_with<'a>(
        &self,
        command: &'a mut Command,
        settings: &str,
    ) -> &'a mut Command {
        let settings = match self.device {
            Processor::Host => None,
            Processor::SimulatedGpu => Some(format!("{SIMULATOR_SETTINGS}; {settings}")),
            Processor::Gpu(capability) => {
                Some(format!("{SIMULATOR_SETTINGS}; compute-capability {capability}; {settings}"))
            }
        };
        if let Some(settings) = settings {
            Rig::Cuda.set_environment(command, self.directory.path(), &settings);
        }
        command.env("OMP_TARGET_OFFLOAD", "mandatory")
    }

    /// Runs the program by itself, leaving no file behind.
    pub fn run_plain(&self, args: &[&str]) -> Output {
        self.plain().args(args).output().unwrap()
    }

    /// The command for that.
    pub fn plain(&self) -> Command {
        let preloaded = self.directory.path().join("files_in_memory.so");
        fs::write(&preloaded, &*FILES_IN_MEMORY).unwrap();
        let mut command = Command::new(&self.path);
        self.set_environment(&mut command).env("LD_PRELOAD", preloaded);
        // LLVM 23 leaves its files there.
        command.env("TMPDIR", self.directory.path());
        command
    }

    fn build(
        clang: Clang,
        device: Processor,
        parent: &Path,
        source: &Path,
        flags: &[&str],
    ) -> Self {
        let name = source.file_stem().unwrap().to_str().unwrap();
        let program = Self::empty(clang, device, parent, name);
        if device != Processor::Host {
            Rig::Cuda.link_driver(program.directory.path());
        }

        let mut flags = flags.to_vec();
        if name.ends_with("_library") {
            let flags = [&flags[..], &["-fPIC", "-shared", "-Wl,-soname,libkernels.so"]].concat();
            program.build_file(&source_of("library"), "libkernels.so", &flags);
        }
        if ["linked_library", "namesakes_library"].contains(&name) {
            // The device image is linked with the same files, as one for a GPU never is.
            let directory = program.directory.path();
            let script = format!("INPUT(AS_NEEDED(\"{}/libkernels.so\"))", directory.display());
            fs::write(directory.join("kernels.ld"), script).unwrap();
            flags.push(if device == Processor::SimulatedGpu {
                "-Wl,kernels.ld"
            } else {
                "-lkernels"
            });
        }
        program.build_file(source, name, &flags);
        program
    }

    fn empty(clang: Clang, device: Processor, parent: &Path, name: &str) -> Self {
        let directory = tempfile::tempdir_in(parent).unwrap();
        Self { clang, device, path: directory.path().join(name), directory }
    }

    /// Builds the executable or its library.
    fn build_file(&self, source: &Path, output: &str, flags: &[&str]) {
        let (clang, directory) = (self.clang, self.directory.path());
        let mut compile = clang.driver(self.device, source);
        compile.arg("-idirafter").arg(clang.headers()).args(["-c", "-o", "main.o"]).arg(source);
        self.run_tool(compile.args(flags));

        let mut link = clang.driver(self.device, source);
        link.args(["main.o", "-o", output, "-lm", "-L."]).args(flags);
        clang.add_libraries(&mut link).arg("-rpath").arg(directory);
        if clang == Clang::V23
            && !matches!(self.device, Processor::Gpu(_))
            && source.extension().is_some_and(|it| it == "cpp")
        {
            // Virtual calls go through this function of a GPU's runtime, even on the host.
            let stub = "void *__llvm_omp_indirect_call_lookup(void *function) { return function; }";
            fs::write(directory.join("lookup.c"), stub).unwrap();
            self.run_tool(Command::new("cc").args([
                "-c",
                "-fPIC",
                "-fvisibility=hidden",
                "lookup.c",
            ]));
            link.args(["-Xoffload-linker", "lookup.o"]);
        }
        match self.device {
            Processor::Host | Processor::Gpu(_) => self.run_tool(&mut link),
            Processor::SimulatedGpu => {
                let metadata =
                    disguise::metadata(clang, &fs::read(directory.join("main.o")).unwrap());
                fs::write(directory.join("metadata.c"), metadata).unwrap();
                self.run_tool(Command::new("cc").args(["-c", "metadata.c"]));
                self.run_tool(link.args(["-Xoffload-linker", "metadata.o"]));
                files::edit(&directory.join(output), |file| disguise::apply(file));
            }
        }
    }

    fn run_tool(&self, command: &mut Command) {
        let output = command.current_dir(&self.directory).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{command:?}\n{stderr}");
    }
}

fn source_of(name: &str) -> PathBuf {
    let mut sources = files::walk(&in_repository("tests/programs")).into_iter();
    sources
        .find(|path| path.file_stem().is_some_and(|stem| stem == name))
        .unwrap_or_else(|| panic!("tests/programs has no program `{name}`"))
}
