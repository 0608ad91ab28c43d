//! Finding the code that ran, in what a program has given to the driver.

use crate::capture::conversation::Conversation;
use crate::error::{Error, Result};
use crate::image::{Architecture, FatBinary, ImageKind, ptx};

/// `capability` is the GPU's, as in `sm_90`. A library's code for other GPUs is left out, and PTX is compiled once more by
/// the program's driver, so that a replay runs the same instructions on any other.
pub(in crate::capture) fn cubin_of(
    mut file: Vec<u8>,
    capability: u32,
    allows_cubins: bool,
    conversation: &mut Conversation<'_>,
) -> Result<Vec<u8>> {
    if FatBinary::is_one(&file) {
        let gpu = Architecture::of_nvidia_gpu(capability / 10, capability % 10);
        let fat_binary = FatBinary::parse(&file)?;
        let linked = match fat_binary.entry_for(gpu, allows_cubins) {
            Some(_) => None,
            // Code from `nvcc -rdc=true` keeps its PTX apart.
            None => conversation.link_parts()?,
        };
        file = linked.map_or_else(|| fat_binary.unpack_for(gpu, allows_cubins), Ok)?;
    }
    let cubin = if ImageKind::of(&file) == ImageKind::Ptx {
        conversation.compile(ptx::as_c_string(&file))?
    } else {
        Some(file)
    };
    cubin.filter(|it| ImageKind::of(it) == ImageKind::Cuda).ok_or_else(|| {
        Error::not_captured("a kernel's image is no cubin, and the driver's linker makes none of it; build the program with a cubin for this GPU")
    })
}
