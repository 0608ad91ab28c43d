//! What the source says about a launch's kernel.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::Launch;
use crate::error::Result;
use crate::image::{Declarations, SourceLine};
use crate::model::Parameter;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Declaration {
    /// The source file, as the compiler was given it.
    pub(crate) file: Option<String>,
    /// Where the outermost lambda among the parameters is written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) lambda: Option<SourceLine>,
    /// As in the kernel's total.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) program: Option<String>,
    /// One for each argument.
    pub(crate) parameters: Option<Vec<Parameter>>,
}

impl Declaration {
    /// How the note starts that a launch has if its program has no debug information that can be read.
    pub(crate) const NOTE_ON_TYPES: &str = "Variables have no types, as the program";

    /// Its parameters are without the hidden one.
    pub(crate) fn of(kernel: &str, declarations: &Declarations) -> Self {
        Self {
            file: declarations.file_of(kernel).map(str::to_owned),
            lambda: declarations.lambda_of(kernel).cloned(),
            program: None,
            parameters: declarations
                .parameters_of(kernel)
                .map(|all| all.iter().map(|(it, _)| it.clone()).collect()),
        }
    }
}

impl Launch {
    /// The name and the type of each argument, if the launch was captured from a program with debug information.
    /// Those of a CUDA kernel have no names, and the types that its C++ symbol gives.
    ///
    /// # Errors
    /// If they have to be taken from the recorded image, as in recordings of release 0.1, and that is damaged.
    pub fn parameters(&self) -> Result<Option<Vec<Parameter>>> {
        Ok(self.declaration()?.parameters.clone())
    }

    /// The path of the kernel's source file, on the same condition. [`TargetRegion`](crate::TargetRegion) has the line.
    ///
    /// # Errors
    /// As for [`parameters`](Self::parameters).
    pub fn source_file(&self) -> Result<Option<String>> {
        Ok(self.declaration()?.file.clone())
    }

    pub(crate) fn declaration(&self) -> Result<Cow<'_, Declaration>> {
        if let Some(stored) = &self.declaration {
            return Ok(Cow::Borrowed(stored));
        }
        let image = if self.call.request().is_some() { self.recorded_image()? } else { None };
        let declarations = Declarations::read(image.as_deref().unwrap_or_default(), &|symbol| {
            symbol == self.kernel
        });
        let mut declaration = Declaration::of(&self.kernel, &declarations);
        declaration
            .parameters
            .take_if(|parameters| parameters.len() != self.current_parameters().len());
        Ok(Cow::Owned(declaration))
    }
}
