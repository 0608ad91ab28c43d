//! Putting a signature, and what is wrong with an argument, into words.

use std::fmt;
use std::ops::Range;

use super::arguments::Argument;
use super::{Abi, DeclaredParameter, DeclaredType, ElementType, Signature};
use crate::model::{DataType, Member, ValueType};

impl Signature {
    pub(super) fn wrong_count(&self, given: usize) -> String {
        let required = self.required();
        let plural = if required == 1 { "" } else { "s" };
        let verb = if given == 1 { "was" } else { "were" };
        let counts = format!("it takes {required} argument{plural}, and {given} {verb} given");
        if given < required {
            let missing = self.parameters[given].label(given);
            let aside = if self.may_end_in_thread_at(given) {
                ". If that parameter is the pointer to the thread, declare it as `const orr_thread *`, or as `&Thread` in Rust"
            } else {
                ""
            };
            return format!(
                "{counts}, which leaves {missing} without one; pass one for each of {self}{aside}"
            );
        }
        if required == 0 {
            return format!("{counts}; pass none");
        }
        format!("{counts}; pass one for each of {self}, and no more")
    }

    /// For arguments that include the fields of a structure, and end before the parameter at `index`.
    pub(super) fn missing_after_fields(&self, index: usize) -> String {
        let missing = self.parameters[index].label(index);
        format!(
            "the arguments end before {missing}; pass one for each of {self}, or for each of its fields"
        )
    }

    /// Whether the parameter at `index` is where a kernel on the host has the pointer to its thread.
    fn may_end_in_thread_at(&self, index: usize) -> bool {
        self.abi == Abi::HostCall
            && index + 1 == self.parameters.len()
            && matches!(self.parameters[index].declared_type, DeclaredType::Pointer(_))
    }

    /// For an integer at the index `number` and a buffer at `pointer`, whose parameters are the other way round.
    pub(super) fn wrong_order(&self, number: usize, pointer: usize) -> String {
        format!(
            "{} is a pointer and was given an integer, and {} is an integer and was given a pointer; pass the arguments in the order {self}",
            self.parameters[number].label(number),
            self.parameters[pointer].label(pointer)
        )
    }
}

/// As in `(a: float, x: const float *)`, or `(4 bytes, 8 bytes)` where no more is known. An optional parameter is in square brackets.
impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |parameter: &DeclaredParameter| {
            let type_name = parameter.spelling.clone().unwrap_or_else(|| parameter.unnamed_type());
            match &parameter.name {
                Some(name) => format!("{name}: {type_name}"),
                None => type_name,
            }
        };
        let (required, optional) = self.parameters.split_at(self.required());
        let optional = optional.iter().map(|it| format!("[{}]", describe(it)));
        let all: Vec<_> = required.iter().map(describe).chain(optional).collect();
        write!(f, "({})", all.join(", "))
    }
}

impl DeclaredParameter {
    pub(super) fn wrong_type(&self, argument: &Argument<'_>) -> String {
        let declared = match (&self.spelling, &self.declared_type) {
            (Some(spelling), DeclaredType::Value(it)) if matches!(**it, DataType::Number(_)) => {
                format!("has type `{spelling}`")
            }
            (Some(spelling), DeclaredType::Pointer(_)) => format!("has type `{spelling}`"),
            (Some(spelling), _) => format!("has type `{spelling}`, of {}", self.unnamed_type()),
            (None, DeclaredType::Pointer(_)) => "is a pointer".to_owned(),
            (None, _) => format!("has {}", self.unnamed_type()),
        };
        let index = argument.index;
        let remedy = self.remedy(argument);
        format!("{} {declared}, and argument {index} is {argument}; {remedy}", self.label(index))
    }

    /// For the arguments from `first` on. `None` unless this parameter is a structure whose fields are known.
    pub(super) fn wrong_fields(&self, first: &Argument<'_>) -> Option<String> {
        Some(format!(
            "{} has type `{}`, and the arguments from {} on do not fit its fields {}, or would not be passed like them; \
             check their types and their order, or pass one `Structure`",
            self.label(first.index),
            self.spelling.as_deref()?,
            first.index,
            self.fields()?
        ))
    }

    /// As in `(data: f32*, len: u64)`. `None` unless it is a structure with named fields.
    fn fields(&self) -> Option<String> {
        let DeclaredType::Value(declared) = &self.declared_type else { return None };
        let DataType::Structure { members, .. } = &**declared else { return None };
        let describe = |member: &Member| format!("{}: {}", member.name, member.data_type.name());
        let fields: Vec<_> = members.iter().map(describe).collect();
        let has_names = members.iter().any(|member| !member.name.is_empty());
        has_names.then(|| format!("({})", fields.join(", ")))
    }

    pub(super) fn wrong_place(
        &self,
        argument: &Argument<'_>,
        place: &Range<usize>,
        abi: Abi,
    ) -> String {
        let remedy = match abi {
            Abi::Words => "pass each argument of an OpenMP kernel as 8 bytes",
            _ => {
                "give each argument the size and the alignment of its parameter, as with `#[repr(C, align(16))]`"
            }
        };
        format!(
            "{} lies at bytes {place:?} of the arguments, and argument {} at {:?}; {remedy}",
            self.label(argument.index),
            argument.index,
            argument.place
        )
    }

    fn label(&self, index: usize) -> String {
        match &self.name {
            Some(name) => format!("parameter `{name}`"),
            None => format!("parameter {index}"),
        }
    }

    /// What can be said of the type without its spelling.
    fn unnamed_type(&self) -> String {
        match (&self.declared_type, self.size()) {
            (DeclaredType::Pointer(_), _) => "pointer".to_owned(),
            (_, Some(size)) => count_bytes(size),
            (_, None) => "unknown size".to_owned(),
        }
    }

    fn remedy(&self, argument: &Argument<'_>) -> String {
        match (&self.declared_type, argument.element_type) {
            (DeclaredType::Pointer(Some(pointee)), Some(_)) => {
                let elements = match pointee.value_type() {
                    Some(number) => format!("`{}`", rust_name(number)),
                    None => format!(
                        "a type that is laid out like `{}`, of {} bytes",
                        pointee.name(),
                        pointee.size()
                    ),
                };
                format!(
                    "pass a buffer of {elements}, or `cast` this one to `u8` if its bytes are meant"
                )
            }
            (DeclaredType::Pointer(_), _) => {
                "pass a buffer, a `DevicePtr` or an address of 8 bytes".to_owned()
            }
            _ if matches!(self.spelling.as_deref(), Some("bool" | "_Bool")) => {
                "pass a `bool`".to_owned()
            }
            _ if self.is_long_vector() => {
                "pass a `Structure` of that size on a GPU, and on the host let the kernel take a pointer to it".to_owned()
            }
            (DeclaredType::Value(declared), _) => match **declared {
                DataType::Number(number) if argument.element_type.is_some() => {
                    format!("pass {}", with_article(number))
                }
                DataType::Number(number) => pass_number(number),
                _ => match self.fields() {
                    Some(fields) => format!("pass a `Structure` of that size, with the fields {fields} and no others"),
                    None => "pass a `Structure` of that size".to_owned(),
                },
            },
            (DeclaredType::Unknown, _) => {
                let of_that_size = |given| resized(given, self.size()?);
                match argument.value_type().and_then(of_that_size) {
                    Some(number) => format!(
                        "pass the type that the kernel declares, such as `{}`",
                        rust_name(number)
                    ),
                    None => "pass the type that the kernel declares".to_owned(),
                }
            }
        }
    }
}

impl fmt::Display for Argument<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.element_type, self.value_type()) {
            (Some(element), _) => write!(f, "a pointer to {element}"),
            (_, None) => write!(f, "a structure of {}", count_bytes(self.bytes.len())),
            (_, Some(ValueType::Ptr)) => f.write_str("an address"),
            (_, Some(ValueType::Raw)) => f.write_str("a raw word, which is passed as a `u64`"),
            (_, Some(ValueType::U8)) => f.write_str("a `u8` or a `bool`"),
            (_, Some(number)) => f.write_str(&with_article(number)),
        }
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.value_type(), self.size) {
            (Some(number), _) if !self.is_array() => write!(f, "`{}`", rust_name(number)),
            (None, Some(size)) => write!(f, "`{}`, of {size} bytes", self.name),
            _ => write!(f, "`{}`", self.name),
        }
    }
}

fn pass_number(number: ValueType) -> String {
    let wanted = with_article(number);
    if number.is_half() {
        return format!("pass {wanted}");
    }
    format!(
        "pass {wanted}: end a literal with `_{number}`, or convert a variable with `as {number}`"
    )
}

/// The number of the same kind as `given` that has `size` bytes.
fn resized(given: ValueType, size: usize) -> Option<ValueType> {
    use ValueType::{F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
    let kinds: [&[ValueType]; 3] = [&[F16, F32, F64], &[I8, I16, I32, I64], &[U8, U16, U32, U64]];
    let kind = kinds.into_iter().find(|kind| kind.contains(&given))?;
    kind.iter().copied().find(|number| number.size() == size)
}

fn rust_name(value_type: ValueType) -> String {
    match value_type {
        ValueType::F16 => "F16".to_owned(),
        ValueType::Bf16 => "Bf16".to_owned(),
        ValueType::Ptr => "DevicePtr".to_owned(),
        number => number.to_string(),
    }
}

fn with_article(number: ValueType) -> String {
    let name = rust_name(number);
    let article = if name.starts_with(['f', 'F', 'i']) { "an" } else { "a" };
    format!("{article} `{name}`")
}

fn count_bytes(count: usize) -> String {
    if count == 1 { "1 byte".to_owned() } else { format!("{count} bytes") }
}
