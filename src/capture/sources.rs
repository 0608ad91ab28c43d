//! Looking kernels up in the program's debug information, whether they are recorded or not.

use std::collections::HashMap;
use std::fs::File;

use object::ReadCache;

use crate::image::{self, Declarations};
use crate::names::KernelInfo;
use crate::openmp::TargetRegion;
use crate::recording::KernelTotal;
use crate::shared::protocol::Origin;

/// The files that have more to say about their kernels than a launch does, by the `program` of those kernels' totals.
#[derive(Default)]
pub(super) struct Sources(HashMap<String, HostFile>);

/// A large program's takes long to read, which is therefore put off, at best until it has ended.
enum HostFile {
    Opened(File),
    Read(Box<Declarations>),
}

impl Sources {
    /// Takes note of a kernel's first launch. Its file is opened now, while it is sure to be there.
    pub(super) fn add(&mut self, total: &mut KernelTotal, origin: Origin) {
        total.source_file = origin.source_file;
        // flang's launches do not name their file.
        let lacks_line = total.source_file.is_none() || KernelInfo::from(&*total).takes_lambda();
        if lacks_line
            && !self.0.contains_key(&total.program)
            && let Some(file) = origin.host_file.and_then(|path| File::open(path).ok())
        {
            self.0.insert(total.program.clone(), HostFile::Opened(file));
        }
    }

    /// Fills in the kernel's source file and its lambda, as far as there is debug information.
    pub(super) fn complete(&mut self, total: &mut KernelTotal) {
        let Some(host_file) = self.0.get_mut(&total.program) else { return };
        if let HostFile::Opened(file) = host_file {
            *host_file = HostFile::Read(read(file).into());
        }
        if let HostFile::Read(declarations) = host_file {
            let declared = || declarations.file_of(&total.kernel).map(str::to_owned);
            total.source_file = total.source_file.take().or_else(declared);
            total.lambda = declarations.lambda_of(&total.kernel).cloned();
        }
    }
}

/// The optimiser may leave out the host's copy of a kernel, so the images in the file are read too.
fn read(file: &File) -> Declarations {
    let (file, is_kernel) =
        (ReadCache::new(file), |it: &str| TargetRegion::of_symbol(it).is_some());
    let of_images = image::embedded_images_of(&file).into_iter();
    of_images
        .map(|image| Declarations::read(image, &is_kernel))
        .fold(Declarations::read(&file, &is_kernel), Declarations::or)
}
