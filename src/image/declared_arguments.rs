//! Checking a launch's arguments against the parameters that a GPU's image declares.

use std::ops::Range;

use super::GpuImage;

/// How many bytes of arguments a kernel takes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DeclaredLen(usize);

impl DeclaredLen {
    /// Runtimes pass arguments in slots of 8 bytes, so padding up to a whole slot does no harm. The error is the reason for a refusal.
    pub(crate) fn check(self, given: usize) -> Result<(), String> {
        let Self(declared) = self;
        if (declared..=declared.next_multiple_of(8)).contains(&given) {
            return Ok(());
        }
        Err(format!("it takes {declared} bytes of arguments, and {given} were given"))
    }
}

impl GpuImage<'_> {
    /// Where each of a kernel's parameters is, if the image tells.
    pub(crate) fn parameters_of(&self, kernel: &str) -> Option<Vec<Range<usize>>> {
        self.parameters_in_cubin(kernel).or_else(|| self.parameters_in_code_object(kernel))
    }

    pub(crate) fn declared_len(&self, kernel: &str) -> Option<DeclaredLen> {
        let parameters = self.parameters_of(kernel)?;
        Some(DeclaredLen(parameters.iter().map(|it| it.end).max().unwrap_or(0)))
    }
}

/// For a kernel of an AMD code object. NVIDIA's driver checks the size of the arguments itself. HIP reads past too few, and
/// LLVM's plugin puts the implicit ones right after those that it gets.
pub(crate) fn len_that_no_driver_checks(image: &[u8], kernel: &str) -> Option<DeclaredLen> {
    GpuImage::parse(image).ok().filter(GpuImage::is_code_object)?.declared_len(kernel)
}
