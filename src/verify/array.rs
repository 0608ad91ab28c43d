//! A launch's buffers as arrays for numpy.

use std::collections::{HashMap, HashSet};
use std::io::{Cursor, Read};
use std::ops::Range;

use super::anchor::Pointers;
use super::arguments::{Scalar, scalars, variable_length_arrays};
use super::numpy::{Conversion, Form};
use super::{Part, Place, Target};
use crate::error::{Error, Result};
use crate::model::{DataType, DeviceAddr, Layout, Parameter};
use crate::recording::{Content, Launch};

/// One of the two times at which a launch's memory was recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// As the kernel found it.
    Before,
    /// As it left it.
    After,
}

/// A buffer, a global or a scalar argument, with its name and its type.
#[derive(Clone, Debug)]
pub struct Array {
    name: String,
    layout: Option<Layout>,
    content: Content,
    is_argument: bool,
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

    /// Whether it is an argument that the kernel gets by value.
    pub fn is_argument(&self) -> bool {
        self.is_argument
    }

    /// Its bytes.
    pub fn content(&self) -> &Content {
        &self.content
    }

    /// The bytes of a `.npy` file, which are read as they are needed. A structure becomes a structured type, a pointer a
    /// `uint64`, and what has no known type an array of `uint8`. A `bf16`, which numpy lacks, becomes the `float32` of the same value, and a
    /// bit-field the smallest integer that holds it. An array has the program's shape and order of subscripts, if those are known.
    pub fn npy(&self) -> impl Read + use<> {
        let whole = Form::of(self.layout.as_ref(), self.content.len());
        Cursor::new(whole.header()).chain(Conversion::new(self.content.reader(), &whole))
    }

    /// Without a type, it does not get its parameter's name, under which its bytes would pass for its value.
    fn of_scalar(Scalar { index, name, layout, bytes }: &Scalar) -> Self {
        let name = name.clone().filter(|_| layout.is_some());
        Self {
            name: name.unwrap_or_else(|| format!("arg{index}")),
            layout: layout.clone(),
            content: Content::in_memory(bytes.clone()),
            is_argument: true,
        }
    }
}

impl Launch {
    /// What `targets` stand for, or with none, all allocations and globals, and then the scalar arguments.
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
        let declared = self.parameters()?.unwrap_or_default();
        let (parts, scalars) = (self.declared_parts(&declared)?, scalars(self, &declared));
        let args = Pointers::of(self);
        (moment == Moment::After).then(|| self.check_has_output()).transpose()?;
        let mut arrays = Vec::new();
        for target in targets {
            let count = arrays.len();
            for part in &parts {
                if let Some(bytes) = bytes_of(target, part, &args)? {
                    arrays.push(self.array(part, bytes, moment)?);
                }
            }
            if arrays.len() == count {
                let text = target.to_string();
                let is_meant = |it: &&Scalar| {
                    it.name.as_ref() == Some(&text) || text == format!("arg:{}", it.index)
                };
                arrays.extend(scalars.iter().filter(is_meant).map(Array::of_scalar));
            }
            if arrays.len() == count {
                let of_parts = parts.iter().filter_map(|it| it.place.name()).map(str::to_owned);
                let of_scalars = scalars.iter().filter_map(|it| it.name.clone());
                let available = of_parts.chain(of_scalars).collect();
                return Err(Error::NoSuchName { name: target.anchor_text(), available });
            }
        }
        if targets.is_empty() {
            let is_known = |it: &&Part| moment == Moment::Before || it.snapshot.after().is_some();
            for part in parts.iter().filter(is_known) {
                arrays.push(self.array(part, 0..part.len(), moment)?);
            }
            arrays.extend(scalars.iter().map(Array::of_scalar));
        }
        make_names_unique(&mut arrays);
        Ok(arrays)
    }

    /// The program's allocations and globals, with the types and shapes that the source gives them.
    fn declared_parts(&self, declared: &[Parameter]) -> Result<Vec<Part>> {
        let plain = self.allocations().filter_map(|it| Some((it, it.declared_layout()?.clone())));
        let layouts = plain.chain(variable_length_arrays(self, declared));
        let mut layouts: HashMap<DeviceAddr, Layout> =
            layouts.map(|(allocation, layout)| (allocation.addr(), layout)).collect();
        let mut parts = Part::of_program(self)?;
        for part in &mut parts {
            if let Place::Allocation { addr, .. } = part.place {
                part.layout = layouts.remove(&addr);
            }
        }
        Ok(parts)
    }

    fn array(&self, part: &Part, bytes: Range<u64>, moment: Moment) -> Result<Array> {
        let content = match moment {
            Moment::Before => part.snapshot.before(),
            Moment::After => part.snapshot.after().ok_or_else(|| Error::NoOutput {
                index: self.index(),
                reason: format!("its recorder did not save what it left in the {}", part.place),
            })?,
        };
        let layout = part.layout.clone();
        Ok(Array {
            name: self.name_of(&part.place),
            layout: layout.map(|it| Layout { start: it.start + bytes.start, ..it }),
            content: content.slice(bytes.start, bytes.end - bytes.start)?,
            is_argument: false,
        })
    }

    fn name_of(&self, place: &Place) -> String {
        let argument = || {
            (0..self.current_parameters().len()).find(|&index| {
                self.target_of_arg(index).is_some_and(|(it, _)| Some(it.addr()) == place.addr())
            })
        };
        match place.name().filter(|it| !it.is_empty()) {
            Some(name) => name.to_owned(),
            None => argument().map_or_else(
                || place.addr().unwrap_or_default().to_string(),
                |index| format!("arg{index}"),
            ),
        }
    }
}

/// The bytes of `part` that `target` stands for, if any.
fn bytes_of(target: &Target, part: &Part, args: &Pointers) -> Result<Option<Range<u64>>> {
    let Some(located) = target.locate(part, args)? else { return Ok(None) };
    let fault = if located.selection.is_strided() {
        "a part of many elements"
    } else if matches!(located.element, Some(DataType::Bits(_))) {
        "a bit-field"
    } else {
        return Ok(Some(located.selection.extent()));
    };
    Err(Error::invalid(format!(
        "`{target}` is {fault}; take the whole array, and pick the member from its structured type"
    )))
}

/// Also makes each name fit for a file in an archive.
fn make_names_unique(arrays: &mut [Array]) {
    const MAX_CHARS: usize = 200;
    let mut names = HashSet::new();
    for array in arrays {
        let fit = |it: char| if it.is_control() || "/\\".contains(it) { '_' } else { it };
        let base: String = array.name.chars().take(MAX_CHARS).map(fit).collect();
        let name = (1..=names.len() + 1)
            .map(|nth| if nth == 1 { base.clone() } else { format!("{base}#{nth}") })
            .find(|it| names.insert(it.clone()));
        array.name = name.unwrap_or(base);
    }
}
