//! The recordings in `tests/fixtures/llvm`, and what LLVM 18 would have made of them.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::{files, kernels, session, skip};

/// Where LLVM 23 put its arena.
pub const LLVM23_BASE: u64 = 0x1539_4000_0000;

/// The four programs that each release recorded.
pub const PROGRAMS: [&str; 4] = ["empty", "pointers", "reduction", "saxpy"];

/// Where LLVM 16's arena was, which its files do not say.
pub const LLVM16_BASE: u64 = 0x2aaa_b664_d010;

/// Where the arena of the other releases was.
pub const BASE: u64 = 0x2000_0000_0000;

/// Whether this machine can run the fixtures' images. If not, the calling test is skipped.
pub fn can_run_fixtures() -> bool {
    static HAS_LIBOMP: LazyLock<bool> = LazyLock::new(|| {
        let source = "void *dlopen(const char *, int); void probe(char *found) { *found = !!dlopen(\"libomp.so.5\", 1); }";
        let program = session::load(&kernels::compile(source, &[])).unwrap();
        let found = offload_rr::Device::host().alloc::<u8>(1).unwrap();
        session::launch(&program, "probe", offload_rr::Grid::new(1, 1), (&found,)).unwrap();
        found.to_vec().unwrap() == [1]
    });
    let obstacle = if cfg!(target_arch = "x86_64") {
        (!*HAS_LIBOMP).then_some("libomp.so.5 is not installed (Debian: libomp5-19)")
    } else {
        Some("the fixtures hold x86-64 code")
    };
    obstacle.map(skip).is_none()
}

/// One program as one release recorded it.
#[derive(Debug)]
pub struct Fixture {
    /// The directory of the recorder's files.
    pub directory: PathBuf,
    /// The kernel's name, which is also that of the files.
    pub kernel: String,
}

impl Fixture {
    /// `release` is 16, 19 or 22.
    pub fn new(release: u32, program: &str) -> Self {
        let directory = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join(format!("../fixtures/llvm/llvm{release}/{program}"));
        let memory = files::walk(&directory)
            .into_iter()
            .find(|path| path.extension().is_some_and(|extension| extension == "memory"));
        Self {
            kernel: memory.unwrap().file_stem().unwrap().to_str().unwrap().to_owned(),
            directory,
        }
    }

    /// One of the recorder's files.
    pub fn file(&self, extension: &str) -> PathBuf {
        self.directory.join(format!("{}.{extension}", self.kernel))
    }

    /// One of the files that supply what the recorder left out.
    pub fn supplement(&self, extension: &str) -> PathBuf {
        self.directory.join(format!("supplement/{}.{extension}", self.kernel))
    }

    /// The arguments that the kernel really received from LLVM 19 or 22, as `--args` takes them.
    pub fn real_args(&self) -> String {
        files::read_json(&self.supplement("json"))["ArgPtrs"]
            .to_string()
            .trim_matches(['[', ']'])
            .to_owned()
    }

    /// Copies the recorder's files.
    #[must_use]
    pub fn copy_to(&self, directory: &Path) -> Self {
        let copy = Self { directory: directory.to_owned(), kernel: self.kernel.clone() };
        for extension in ["json", "memory", "original.output", "image", "globals"] {
            if self.file(extension).exists() {
                fs::write(copy.file(extension), fs::read(self.file(extension)).unwrap()).unwrap();
            }
        }
        copy
    }

    /// Writes a recording of 19 or 22 as 18 would have, for the host: the layout is the same, and
    /// the arguments are real.
    #[must_use]
    pub fn as_llvm18(&self, directory: &Path) -> Self {
        let copy = self.copy_to(directory);
        for extension in ["json", "image"] {
            fs::write(copy.file(extension), fs::read(self.supplement(extension)).unwrap()).unwrap();
        }
        copy
    }
}

/// The directory of the files that LLVM 23 wrote for a program.
pub fn of_llvm23(program: &str) -> PathBuf {
    files::in_repository(&format!("tests/fixtures/llvm/llvm23/{program}"))
}

/// Copies those, with the image labelled as the host's again, and returns the descriptor.
pub fn llvm23_on_host(program: &str, directory: &Path) -> PathBuf {
    let mut descriptor = PathBuf::new();
    for file in files::walk(&of_llvm23(program)) {
        descriptor = directory.join(file.file_name().unwrap());
        fs::write(&descriptor, fs::read(file).unwrap()).unwrap();
    }
    files::edit(&descriptor.with_extension("image"), |image| {
        image[7..9].fill(0);
        image[18] = 62;
        image[48..52].fill(0);
    });
    descriptor.with_extension("json")
}
