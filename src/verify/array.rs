//! A launch's buffers as arrays for numpy.

use std::collections::HashSet;
use std::io::{Cursor, Read};

use super::anchor::Pointers;
use super::widening::Widening;
use super::{Part, Place, Target};
use crate::error::{Error, Result};
use crate::model::{Layout, numpy};
use crate::recording::{Content, Launch};

/// One of the two times at which a launch's memory was recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// As the kernel found it.
    Before,
    /// As it left it.
    After,
}

/// A buffer or a global with its name and its type.
#[derive(Clone, Debug)]
pub struct Array {
    name: String,
    layout: Option<Layout>,
    content: Content,
}

impl Array {
    /// The program's name for it, or else the argument that points to it, as `arg2`, or its address. No other of the
    /// same call has it, and it has no slash.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name of the elements' type, if it is known.
    pub fn type_name(&self) -> Option<String> {
        self.layout.as_ref().map(|it| it.element.name())
    }

    /// Its bytes.
    pub fn content(&self) -> &Content {
        &self.content
    }

    /// The bytes of a `.npy` file, which are read as they are needed. A structure becomes a structured type, a pointer a
    /// `uint64`, and what has no known type an array of `uint8`. A `bf16`, which numpy lacks, becomes the `float32` of the same value.
    pub fn npy(&self) -> impl Read + use<> {
        let whole = numpy::type_of(self.layout.as_ref(), self.content.len());
        Cursor::new(numpy::header(&whole)).chain(Widening::new(self.content.reader(), whole))
    }
}

impl Launch {
    /// What `targets` stand for, or with none, all allocations and globals.
    ///
    /// ```no_run
    /// use offload_rr::{Moment, Recording};
    ///
    /// let arrays = Recording::open("run.rr")?.launch(0)?.arrays(&["y".into()], Moment::After)?;
    /// std::io::copy(&mut arrays[0].npy(), &mut std::fs::File::create("y.npy")?)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::NoSuchName`] if a target stands for nothing, and [`Error::NoOutput`]. A target has to be one range of bytes.
    pub fn arrays(&self, targets: &[Target], moment: Moment) -> Result<Vec<Array>> {
        let (mut parts, args) = (Part::of_program(self)?, Pointers::of(self));
        let mut chosen = Vec::new();
        for target in targets {
            let count = chosen.len();
            for part in &parts {
                let Some(located) = target.locate(part, &args)? else { continue };
                if located.selection.is_strided() {
                    return Err(Error::invalid(format!(
                        "`{target}` is a part of many elements; take the whole array, and pick the member from its structured type"
                    )));
                }
                chosen.push((part.clone(), located.selection.extent()));
            }
            if chosen.len() == count {
                let available =
                    parts.iter().filter_map(|it| it.place.name()).map(str::to_owned).collect();
                return Err(Error::NoSuchName { name: target.anchor_text(), available });
            }
        }
        if targets.is_empty() {
            parts.retain(|it| moment == Moment::Before || it.snapshot.after().is_some());
            chosen.extend(
                parts
                    .into_iter()
                    .map(|part| (0..part.len(), part))
                    .map(|(bytes, part)| (part, bytes)),
            );
        }
        (moment == Moment::After).then(|| self.check_has_output()).transpose()?;

        let mut names = HashSet::new();
        let array = |(part, bytes): (Part, std::ops::Range<u64>)| {
            let content = if moment == Moment::Before {
                Some(part.snapshot.before())
            } else {
                part.snapshot.after()
            };
            let content = content.ok_or_else(|| Error::NoOutput {
                index: self.index(),
                reason: format!("its recorder did not save what it left in the {}", part.place),
            })?;
            let base = self.name_of(&part.place);
            let name = (1..=names.len() + 1)
                .map(|nth| if nth == 1 { base.clone() } else { format!("{base}#{nth}") })
                .find(|it| names.insert(it.clone()));
            Ok(Array {
                name: name.unwrap_or(base),
                layout: part
                    .layout
                    .as_ref()
                    .map(|it| Layout { start: it.start + bytes.start, ..it.clone() }),
                content: content.slice(bytes.start, bytes.end - bytes.start)?,
            })
        };
        chosen.into_iter().map(array).collect()
    }

    fn name_of(&self, place: &Place) -> String {
        const MAX_CHARS: usize = 200;
        let argument = || {
            (0..self.current_parameters().len()).find(|&index| {
                self.target_of_arg(index).is_some_and(|(it, _)| Some(it.addr()) == place.addr())
            })
        };
        match place.name().filter(|it| !it.is_empty()) {
            Some(name) => name
                .chars()
                .take(MAX_CHARS)
                .map(|it| if it.is_control() || "/\\".contains(it) { '_' } else { it })
                .collect(),
            None => argument().map_or_else(
                || place.addr().unwrap_or_default().to_string(),
                |index| format!("arg{index}"),
            ),
        }
    }
}
