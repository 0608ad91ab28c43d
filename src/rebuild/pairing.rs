//! Choosing how the arguments of a rebuilt OpenMP kernel are paired, by its language and by what was recorded.

use super::{ArgOrder, Build, arg_order, fortran};
use crate::error::{Error, Result};
use crate::image::Declarations;
use crate::model::Parameter;
use crate::openmp::{TargetRegion, fortran_parameters, is_fortran};
use crate::recording::{Argument, Declaration, Launch, Piece};

impl Launch {
    /// The answer if the rebuilt kernel crashes, or its result changes with the [stand-ins](Self::with_other_stand_ins).
    /// `None` if it has no unpaired parameter.
    pub(crate) fn unpaired_error(&self) -> Option<Error> {
        let mut reasons = Vec::new();
        for argument in self.arg_order()? {
            if let Argument::Unpaired { reason } = argument
                && !reasons.contains(&reason.as_str())
            {
                reasons.push(reason);
            }
        }
        (!reasons.is_empty()).then(|| {
            fortran::unconfirmed(&format!(
                "the kernel may depend on a value that the recording lacks: {}",
                reasons.join("; ")
            ))
        })
    }

    /// What each parameter of the build's `kernel` gets, or `None` if those are the recorded arguments in their order.
    pub(super) fn pair_arguments(
        &self,
        recorded_image: &[u8],
        build: &Build<'_>,
        kernel: &str,
        order: ArgOrder,
    ) -> Result<Option<Vec<Argument>>> {
        let declarations = &build.declarations;
        let args = self.current_parameters().values();
        let declaration = self.declaration()?;
        let recorded = declaration.parameters.as_deref();
        let parameters = arg_order::rebuilt_parameters(build.file, declarations, kernel);
        let rebuilt =
            parameters.as_deref().ok_or(declarations.why_undeclared(kernel).unwrap_or_default());
        let arguments = if !self.is_captured {
            self.pair_without_capture(recorded_image, rebuilt, order)?
        } else if is_fortran(kernel, build.image, declarations) {
            if let Some(cause) = declarations.why_undeclared(kernel) {
                return Err(fortran::unconfirmed(&format!(
                    "an edit may change the order of a Fortran kernel's parameters, and this file {cause}"
                )));
            }
            let procedure = TargetRegion::of_symbol(kernel).map_or("", TargetRegion::function);
            let rebuilt = fortran_parameters(kernel, declarations);
            Some(fortran::pair(recorded, rebuilt.as_deref(), |name| {
                declarations.is_input(procedure, name)
            })?)
        } else {
            arg_order::bind(recorded, rebuilt, args, order)?
        };
        for argument in arguments.iter().flatten() {
            if let Argument::Closure { index, pieces, .. } = argument {
                self.check_closure_can_be_copied(*index, pieces)?;
            }
        }
        let in_order = || (0..args.len()).map(Argument::Recorded);
        Ok(arguments.filter(|arguments| arguments.iter().cloned().ne(in_order())))
    }

    /// For LLVM's files, and for the SDK's recordings, which have no names but those in their images.
    fn pair_without_capture(
        &self,
        recorded_image: &[u8],
        rebuilt: Result<&[Parameter], &str>,
        order: ArgOrder,
    ) -> Result<Option<Vec<Argument>>> {
        if order == ArgOrder::ByName {
            return Err(arg_order::ask_for_order(
                "only a captured launch has the names of its parameters, and an edit may change their order; capture the program",
            ));
        }
        // The recorded image may still show that the caller is mistaken. It does not declare the hidden argument.
        let args = self.current_parameters().values();
        let declarations = Declarations::read(recorded_image, &|symbol| symbol == self.kernel);
        let Some(recorded) = Declaration::of(&self.kernel, &declarations).parameters else {
            return Ok(None);
        };
        let hidden @ (0 | 1) = args.len().wrapping_sub(recorded.len()) else { return Ok(None) };
        let Some(mut arguments) =
            arg_order::bind(Some(&recorded), rebuilt, &args[hidden..], order)?
        else {
            return Ok(None);
        };
        for argument in &mut arguments {
            if let Argument::Recorded(index) | Argument::Closure { index, .. } = argument {
                *index += hidden;
            }
        }
        Ok(Some((0..hidden).map(Argument::Recorded).chain(arguments).collect()))
    }

    /// The rebuilt kernel gets a copy of the closure that the argument at `index` leads to, and nothing compares that.
    fn check_closure_can_be_copied(&self, index: usize, pieces: &[Piece]) -> Result<()> {
        let refuse = |cause: &str| {
            Err(Error::bad_image(format!(
                "a lambda's captures are now first used in another order, and {cause}; list its captures in both builds, or record the rebuilt program"
            )))
        };
        let end = pieces.iter().map(|piece| piece.from + piece.len).max().unwrap_or(0);
        let holder = self.target_of_arg(index).filter(|(allocation, offset)| {
            u64::try_from(*offset).is_ok_and(|offset| offset + end <= allocation.len())
        });
        match holder.and_then(|(allocation, _)| self.region_at(allocation.addr())) {
            None => refuse("the recording does not have all of its closure"),
            Some(region) if region.snapshot().has_changed()? => {
                refuse("the recorded kernel writes to its closure")
            }
            Some(_) => Ok(()),
        }
    }
}
