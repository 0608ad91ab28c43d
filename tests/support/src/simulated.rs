//! Running a test on a simulated driver.
//!
//! The loader reads its search path when a process starts, so each such test runs in a child.
#![expect(unsafe_code, reason = "the simulators are controlled through a C function")]

use std::ffi::{CStr, CString, c_char};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{LazyLock, mpsc};
use std::time::Duration;
use std::{env, fs, thread};

use offload_rr::{BackendKind, Device};

use crate::kernels::SUITE;
use crate::{llvm_23, skip, this_test_again};

const CHILD_VARIABLE: &str = "OFFLOAD_RR_TEST_RIG";
const REAL_LIBOFFLOAD: &str = "libLLVMOffload.so.22.1";

/// Settings for drivers that grant any free addresses; only whole units of 32 MiB; none next to what
/// is in use; and only whole units that are apart.
pub const CHOOSY_DRIVERS: [&str; 4] = [
    "",
    "hint-unit 0x2000000",
    "hint-margin 0x200000",
    "hint-unit 0x2000000; hint-margin 0x2000000",
];

/// What stands between a test and the simulated GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rig {
    /// The simulated CUDA driver.
    Cuda,
    /// The simulated HIP runtime.
    Hip,
    /// The real liboffload 22, on the simulated CUDA driver.
    Offload,
    /// The same, behind the ABI of the VA patch.
    Patched,
    /// The real liboffload 23, on the simulated CUDA driver.
    Offload23,
}

impl Rig {
    /// All five.
    pub const ALL: [Self; 5] =
        [Self::Cuda, Self::Hip, Self::Offload, Self::Patched, Self::Offload23];

    /// The name of one of its devices.
    pub fn device_name(self, index: u32) -> String {
        format!("{}:{index}", self.backend())
    }

    /// Labels a host image as one for this rig's GPU.
    pub fn relabel(self, image: &[u8]) -> Vec<u8> {
        let mut image = image.to_vec();
        if self == Self::Hip {
            image[18] = 224;
        } else {
            image[7..9].copy_from_slice(&[0x33, 7]);
            image[18] = 190;
            image[48..52].copy_from_slice(&0x0050_0550_u32.to_le_bytes());
        }
        image
    }

    /// Runs `body` in a child process that has this rig, with the simulator's `settings`. The test
    /// fails if the child breaks a driver's contract, leaks, or hangs.
    #[track_caller]
    pub fn run(self, settings: &str, body: impl FnOnce(&Simulator)) {
        self.run_with(settings, &[], body);
    }

    /// Like [`run`](Self::run), with more variables. Returns the child's standard error to the parent.
    #[track_caller]
    pub fn run_with(
        self,
        settings: &str,
        variables: &[(&str, &str)],
        body: impl FnOnce(&Simulator),
    ) -> Option<String> {
        let key = format!("{self:?} {settings} {variables:?}");
        if let Ok(wanted) = env::var(CHILD_VARIABLE) {
            if wanted == key {
                let simulator = Simulator::connect(self);
                body(&simulator);
                assert_eq!(simulator.ask("leaks"), [""; 0]);
                eprintln!("rig finished");
            }
            return None;
        }
        if let Some(obstacle) = self.obstacle() {
            skip(obstacle);
            return None;
        }
        let libraries = tempfile::tempdir().unwrap();
        let mut child =
            if self == Self::Offload23 { llvm_23::this_test_again() } else { this_test_again() };
        self.link_driver(libraries.path());
        self.set_environment(&mut child, libraries.path(), settings);
        let stderr = run_to_end(child.env(CHILD_VARIABLE, &key).envs(variables.iter().copied()));
        assert!(
            stderr.contains("rig finished") && !stderr.contains("SIMULATOR VIOLATION"),
            "on {key}:\n{stderr}"
        );
        Some(stderr)
    }

    /// Links this rig's driver into `directory`, under the name of the real one.
    pub fn link_driver(self, directory: &Path) {
        let (driver, names) = match self {
            Self::Hip => ("hip", ["libamdhip64.so.7", "libhsa-runtime64.so.1"]),
            _ => ("cuda", ["libcuda.so", "libcuda.so.1"]),
        };
        for name in names {
            symlink(built(driver), directory.join(name)).unwrap();
        }
    }

    /// Makes a command find this rig's libraries, given the `directory` that has its driver.
    pub fn set_environment(self, command: &mut Command, directory: &Path, settings: &str) {
        command.env("LD_LIBRARY_PATH", directory).env("OFFLOAD_RR_SIMULATOR", settings);
        // Real AMD GPUs would come first among liboffload's devices.
        command
            .env("ROCR_VISIBLE_DEVICES", "")
            .env_remove("OFFLOAD_RR_LIBOFFLOAD")
            .env_remove("OFFLOAD_RR_LIBOFFLOAD_ABI");
        if self == Self::Offload23 {
            command.env("OFFLOAD_RR_LIBOFFLOAD", llvm_23::liboffload());
        } else if self == Self::Patched {
            command
                .env("OFFLOAD_RR_LIBOFFLOAD", built("patch"))
                .env("OFFLOAD_RR_LIBOFFLOAD_ABI", "22+va");
        }
    }

    fn backend(self) -> BackendKind {
        match self {
            Self::Cuda => BackendKind::Cuda,
            Self::Hip => BackendKind::Hip,
            Self::Offload | Self::Patched | Self::Offload23 => BackendKind::Offload,
        }
    }

    fn driver_name(self) -> &'static str {
        if self == Self::Hip { "libamdhip64.so.7" } else { "libcuda.so" }
    }

    fn obstacle(self) -> Option<&'static str> {
        match self {
            Self::Cuda | Self::Hip => None,
            Self::Offload | Self::Patched => (!has_liboffload()).then_some(NO_LIBOFFLOAD),
            Self::Offload23 => llvm_23::obstacle(),
        }
    }
}

/// Runs `body` in a child process that has the real liboffload 23 and no simulator, so that its devices are the host
/// plugin's. The test fails if that leaves a file behind.
#[track_caller]
pub fn on_host_plugin(body: impl FnOnce()) {
    const KEY: &str = "host plugin";
    if let Ok(wanted) = env::var(CHILD_VARIABLE) {
        if wanted == KEY {
            body();
            eprintln!("rig finished");
        }
    } else if llvm_23::is_there() {
        let (mut child, temporary) = (llvm_23::this_test_again(), tempfile::tempdir().unwrap());
        child.env(CHILD_VARIABLE, KEY).env("OFFLOAD_RR_LIBOFFLOAD", llvm_23::liboffload());
        child
            .env("TMPDIR", temporary.path())
            .envs([("CUDA_VISIBLE_DEVICES", ""), ("ROCR_VISIBLE_DEVICES", "")]);
        crate::assert_mentions(&run_to_end(&mut child), &["rig finished"]);
        assert_eq!(fs::read_dir(&temporary).unwrap().count(), 0);
    }
}

/// The reason to give if [`has_liboffload`] is false.
pub const NO_LIBOFFLOAD: &str = "liboffload 22 is not installed (Debian: liboffload-22)";

/// Whether the real liboffload 22 is installed.
pub fn has_liboffload() -> bool {
    // SAFETY: the library is the system's.
    static LIBRARY: LazyLock<Option<libloading::Library>> =
        LazyLock::new(|| unsafe { libloading::Library::new(REAL_LIBOFFLOAD) }.ok());
    LIBRARY.is_some()
}

/// One of the simulators' shared libraries, which Cargo has put among the tests.
pub fn built(name: &str) -> PathBuf {
    let path = format!("../deps/liboffload_rr_simulated_{name}.so");
    fs::canonicalize(env::current_exe().unwrap().with_file_name(path)).unwrap()
}

/// Returns standard error. A deadlock becomes a failure.
fn run_to_end(command: &mut Command) -> String {
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let (stderr, (ended, has_ended)) = (child.stderr.take().unwrap(), mpsc::channel());
    thread::spawn(move || ended.send(std::io::read_to_string(stderr).unwrap()));
    let stderr = has_ended.recv_timeout(Duration::from_secs(200)).unwrap_or_else(|_| {
        child.kill().unwrap();
        format!("the test hung:\n{}", has_ended.recv().unwrap())
    });
    let status = child.wait().unwrap();
    assert!(status.success(), "{status}\n{stderr}");
    stderr
}

/// The simulator of the process that a test runs in.
#[derive(Debug)]
pub struct Simulator {
    /// The rig that it is part of.
    pub rig: Rig,
    library: &'static libloading::Library,
}

impl Simulator {
    fn connect(rig: Rig) -> Self {
        // SAFETY: the search path leads to the simulator. It is leaked, as its threads outlive the test.
        let library = unsafe { libloading::Library::new(rig.driver_name()) };
        Self { rig, library: Box::leak(Box::new(library.unwrap())) }
    }

    /// Gives the commands of `tests/simulator/README.md`, and returns the lines of the answer.
    pub fn ask(&self, commands: &str) -> Vec<String> {
        // SAFETY: this is the function's type, and its answer lasts until this thread's next call.
        let answer = unsafe {
            let control = self
                .library
                .get::<unsafe extern "C" fn(*const c_char) -> *const c_char>("simulator_control")
                .unwrap();
            CStr::from_ptr(control(CString::new(commands).unwrap().as_ptr()))
        };
        answer.to_str().unwrap().lines().map(str::to_owned).collect()
    }

    /// Opens the rig's first device.
    pub fn device(&self) -> Device {
        Device::open(&self.rig.device_name(0)).unwrap()
    }

    /// The image of `tests/kernels/suite.c` for the rig's GPU.
    pub fn suite(&self) -> Vec<u8> {
        self.rig.relabel(&SUITE)
    }

    /// Asserts that `action` waits while the gate is closed, and ends once it opens.
    #[track_caller]
    pub fn assert_waits_for_the_gate(&self, action: impl FnOnce() + Send) {
        assert_ne!(self.ask("pending"), ["0"], "there is nothing to wait for");
        let pending_afterwards = thread::scope(|scope| {
            let acting = scope.spawn(|| {
                action();
                self.ask("pending")
            });
            // An action that does not wait gets this long to show it. One that waits cannot fail.
            thread::sleep(Duration::from_millis(30));
            self.ask("gate lazy");
            acting.join().unwrap()
        });
        assert_eq!(pending_afterwards, ["0"]);
    }
}
