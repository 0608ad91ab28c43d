//! Compiling LLVM bitcode to an image, by running the user's clang.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::{env, fs};

use memchr::memmem;
use twox_hash::XxHash3_128;

use super::ArgOrder;
use crate::error::{Error, Result};
use crate::image::{Bitcode, ImageKind};
use crate::os::child;
use crate::os::private_directory::PrivateDirectory;
use crate::recording::Launch;
use crate::support::sync;

const CLANG_VARIABLE: &str = "OFFLOAD_RR_CLANG";

/// Each launch of a recording needs the same few images again.
const MAX_REMEMBERED: usize = 4;

/// The images that were compiled last, by the hash of their bitcode.
type Remembered = VecDeque<((u128, Passes), Arc<[u8]>)>;

static REMEMBERED: Mutex<Remembered> = Mutex::new(VecDeque::new());

/// What is done to bitcode before code is generated from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Passes {
    /// Nothing, so that the user's own pipeline is what gets measured.
    None,
    /// The optimiser runs, as it does when LLVM's runtime loads bitcode.
    O3,
}

impl Launch {
    /// The LLVM bitcode of the recorded image, if there is any: the image itself, the `.bc` file that LLVM 23's recorder has put
    /// beside it, or its section `.llvmbc`.
    ///
    /// # Errors
    /// If the image or that file cannot be read.
    pub fn bitcode(&self) -> Result<Option<Vec<u8>>> {
        let launch = self.as_recorded();
        let Some(image) = launch.images().first() else { return Ok(None) };
        let content = image.bitcode.as_ref().unwrap_or(image.content());
        let bytes = content.to_vec()?;
        if ImageKind::of(&bytes) == ImageKind::Bitcode {
            return Ok(Some(bytes));
        }
        match content.file().map(|file| file.with_extension("bc")).filter(|it| it.is_file()) {
            Some(path) => fs::read(&path).map(Some).map_err(Error::io("read", &path)),
            None => Ok(Bitcode::embedded_in(&bytes).map(<[u8]>::to_vec)),
        }
    }

    /// Replaces the kernel's image with one that clang optimises and compiles from its [bitcode](Self::bitcode).
    ///
    /// # Errors
    /// If there is no bitcode, and as for [`set_image`](Self::set_image).
    pub fn set_image_from_bitcode(&mut self) -> Result<()> {
        let image = compile_once(&self.require_bitcode()?, Passes::O3)?;
        self.set_image_with(&image, ArgOrder::Same)
    }

    pub(crate) fn require_bitcode(&self) -> Result<Vec<u8>> {
        self.bitcode()?.ok_or_else(|| {
            Error::invalid(
                "the recorded image has no bitcode; record a program that is built with `-foffload-lto -Xoffload-linker \
                 --plugin-opt=-lto-embed-bitcode=post-merge-pre-opt`. A cubin has no room for it, so for that, use the file that `--save-temps` leaves",
            )
        })
    }

    /// This launch with an image that a device can load.
    pub(crate) fn compiled(&self) -> Result<Self> {
        let mut launch = self.clone();
        if launch.changes.image.is_none() {
            launch.compile_recorded_image()?;
        }
        Ok(launch)
    }

    /// Lets the compiled form of a recorded image that is bitcode count as the recorded one.
    pub(super) fn compile_recorded_image(&mut self) -> Result<()> {
        let Some(image) = self.recorded_images.first_mut() else { return Ok(()) };
        // One that cannot be read is reported when it is loaded, with the cause that the worker finds.
        if image.kind().is_ok_and(|kind| kind == ImageKind::Bitcode) {
            let compiled = compile_once(&image.content.to_vec()?, Passes::O3)?;
            image.set_compiled(&compiled);
        }
        Ok(())
    }
}

pub(super) fn compile_once(bitcode: &[u8], passes: Passes) -> Result<Arc<[u8]>> {
    let key = (XxHash3_128::oneshot(bitcode), passes);
    let mut remembered = sync::lock(&REMEMBERED);
    if let Some((_, image)) = remembered.iter().find(|(known, _)| *known == key) {
        return Ok(Arc::clone(image));
    }
    let image: Arc<[u8]> = compile(bitcode, passes)?.into();
    remembered.push_front((key, Arc::clone(&image)));
    remembered.truncate(MAX_REMEMBERED);
    Ok(image)
}

pub(crate) fn compile(file: &[u8], passes: Passes) -> Result<Vec<u8>> {
    let bitcode = Bitcode::parse(file).ok_or_else(|| {
        Error::bad_image("it is LLVM bitcode that is damaged or names no target; build it again")
    })?;
    let mut flags = target_flags(&bitcode)?;
    if bitcode.target() == ImageKind::NATIVE && memmem::find(file, b"__omp_offloading_").is_some() {
        flags.extend(["-fopenmp", "-frtlib-add-rpath"].map(str::to_owned));
    }
    if passes == Passes::None {
        flags.extend(["-Xclang", "-disable-llvm-passes"].map(str::to_owned));
    }
    let directory = PrivateDirectory::new()?;
    let source = directory.path().join("image.bc");
    let image = directory.path().join("image");
    fs::write(&source, file).map_err(Error::io("write", &source))?;

    child::keep_statuses();
    let compilers = compilers_for(&bitcode);
    for compiler in &compilers {
        let mut command = Command::new(compiler);
        command.args(&flags).arg(&source).arg("-o").arg(&image).stdin(Stdio::null());
        let output = match command.output() {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            output => output.map_err(Error::io("run", compiler.as_ref()))?,
        };
        if output.status.success() {
            return fs::read(&image).map_err(Error::io("read", &image));
        }
        let messages = String::from_utf8_lossy(&output.stderr);
        return Err(Error::bad_image(format!(
            "it is LLVM bitcode, and {} cannot compile it: {}; name another clang in {CLANG_VARIABLE}, or supply a compiled image",
            compiler.display(),
            child::gist_of(&messages)
        )));
    }
    let names: Vec<_> = compilers.iter().map(|name| name.to_string_lossy()).collect();
    Err(Error::bad_image(format!(
        "it is LLVM bitcode, and there is no {} to compile it; install clang, or give its path in {CLANG_VARIABLE}",
        names.join(" or ")
    )))
}

/// In the order in which they are looked for.
fn compilers_for(bitcode: &Bitcode) -> Vec<OsString> {
    if let Some(named) = env::var_os(CLANG_VARIABLE).filter(|name| !name.is_empty()) {
        return vec![named];
    }
    let of_its_release = bitcode.release.map(|release| format!("clang-{release}").into());
    of_its_release.into_iter().chain(["clang".into()]).collect()
}

fn target_flags(bitcode: &Bitcode) -> Result<Vec<String>> {
    let triple = &bitcode.triple;
    let mut flags = vec![format!("--target={triple}"), "-O3".to_owned()];
    match (bitcode.target(), &bitcode.processor) {
        (ImageKind::X86_64 | ImageKind::Aarch64, _) => {
            flags.extend(["-shared", "-fPIC", "-Wl,-Bsymbolic", "-lm"].map(str::to_owned));
        }
        (ImageKind::Cuda, Some(processor)) => flags.push(format!("-march={processor}")),
        (ImageKind::AmdGpu, Some(processor)) => {
            flags.extend([format!("-mcpu={processor}"), "-nogpulib".to_owned()]);
        }
        (ImageKind::Cuda | ImageKind::AmdGpu, None) => {
            return Err(Error::bad_image(
                "it is LLVM bitcode that does not say which GPU it is for; build it for one, as with --offload-arch=sm_90",
            ));
        }
        _ => {
            return Err(Error::bad_image(format!(
                "it is LLVM bitcode for `{triple}`, which no device here runs; build it for the launch's device"
            )));
        }
    }
    Ok(flags)
}
