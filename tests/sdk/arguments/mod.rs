//! Checking a launch's arguments against what real compilers have put in the image.
#![expect(unsafe_code, reason = "the tests' kernels run in the tests' process")]

#[cfg(all(feature = "cuda", feature = "hip"))]
mod gpu;
mod host;
mod languages;
mod typed;

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use offload_rr::{Device, Error, Grid, Kernel, KernelArgs, Program, Result};
use offload_rr_test_support::files::in_repository;
use offload_rr_test_support::kernels::compile;
use offload_rr_test_support::{assert_mentions, skip};

const SOURCE: &str = include_str!("../../kernels/parameters.c");

/// The image of `parameters.c`, with debug information.
static IMAGE: LazyLock<Vec<u8>> = LazyLock::new(|| compile(SOURCE, &["-g"]));

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Particle(f64, i32, i32);

/// Builds a file of `tests/kernels` with a command line. Without that compiler, the calling test is skipped.
fn build(command_line: &str, source: &str) -> Option<Vec<u8>> {
    let directory = tempfile::tempdir().unwrap();
    let mut words = command_line.split(' ');
    let compiler = words.next().unwrap();
    let mut command = Command::new(compiler);
    command.args(words).arg(in_repository("tests/kernels").join(source)).args(["-o", "image"]);
    command.env("CPATH", in_repository("include")).current_dir(&directory);
    let Ok(output) = command.output() else {
        skip(&format!("{compiler} is not installed"));
        return None;
    };
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Some(fs::read(directory.path().join("image")).unwrap())
}

/// The kernels of a program, by their names in the source, and a way to launch them.
struct Kernels {
    device: Device,
    program: Program,
}

impl Kernels {
    fn on(device: &Device, image: &[u8]) -> Self {
        // SAFETY: the image is one of the tests' own.
        Self { device: device.clone(), program: unsafe { device.load(image) }.unwrap() }
    }

    fn on_host(image: &[u8]) -> Self {
        Self::on(&Device::host(), image)
    }

    fn get(&self, name: &str) -> Kernel {
        match self.program.kernel(name) {
            Err(Error::NoSuchSymbol { available, .. }) => {
                let mangled = format!("{}{name}", name.len());
                let symbol = available.iter().find(|it| it.contains(&mangled)).unwrap();
                self.program.kernel(symbol).unwrap()
            }
            found => found.unwrap(),
        }
    }

    fn launch(&self, name: &str, args: impl KernelArgs) -> Result<()> {
        // SAFETY: each test passes what its kernel can take, or what is refused.
        unsafe { self.device.queue()?.launch(&self.get(name), Grid::new(1, 1), args) }
    }

    #[track_caller]
    fn accepts(&self, name: &str, args: impl KernelArgs) {
        self.launch(name, args).unwrap();
    }

    #[track_caller]
    fn refuses(&self, name: &str, args: impl KernelArgs, parts: &[&str]) {
        assert_mentions(&self.launch(name, args).unwrap_err(), parts);
    }
}
