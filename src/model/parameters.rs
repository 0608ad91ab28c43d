//! A launch's arguments: their bytes, and where each lies among them.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::structure::lay_out;
use super::{Convention, Structure, Value, ValueType, encoding};

/// CUDA's largest parameter space, rounded up to a power of two.
const MAX_BYTES: usize = 32 << 10;

/// As many 8-byte slots as fit in that.
pub(crate) const MAX_ARGS: usize = MAX_BYTES / 8;

/// The arguments of one launch, laid out as the fields of a C structure without padding at its end.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(into = "Vec<StoredArgument>", try_from = "Vec<StoredArgument>")]
pub(crate) struct Parameters {
    bytes: Vec<u8>,
    layout: Vec<(Range<usize>, ParameterType)>,
    /// The public interface lends these out as a slice, so they are kept beside the bytes.
    values: Vec<Value>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ParameterType {
    Scalar(ValueType),
    /// It has no `fields` if they are not known.
    Structure {
        align: usize,
        fields: Vec<ValueType>,
    },
}

impl Parameters {
    pub(crate) fn push(&mut self, value: Value) {
        let size = value.value_type().size();
        self.append(
            &value.to_bits().to_le_bytes()[..size],
            size,
            ParameterType::Scalar(value.value_type()),
        );
    }

    pub(crate) fn push_structure(&mut self, Structure { bytes, align, fields }: &Structure) {
        self.append(
            bytes,
            *align,
            ParameterType::Structure { align: *align, fields: fields.clone() },
        );
    }

    fn append(&mut self, bytes: &[u8], align: usize, kind: ParameterType) {
        let offset = self.bytes.len().next_multiple_of(align);
        self.bytes.resize(offset, 0);
        self.bytes.extend_from_slice(bytes);
        self.values.push(kind.view(bytes));
        self.layout.push((offset..self.bytes.len(), kind));
    }

    /// Replaces an argument, given at least as many bytes as it has.
    pub(crate) fn overwrite(&mut self, index: usize, bytes: &[u8]) {
        let (range, kind) = &self.layout[index];
        let bytes = &bytes[..range.len()];
        self.bytes[range.clone()].copy_from_slice(bytes);
        self.values[index] = kind.view(bytes);
    }

    pub(crate) fn len(&self) -> usize {
        self.layout.len()
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// One value for each argument. A structure shows as its first eight bytes.
    pub(crate) fn values(&self) -> &[Value] {
        &self.values
    }

    /// The argument at `index`, if that is a structure.
    pub(crate) fn structure(&self, index: usize) -> Option<Structure> {
        let (range, ParameterType::Structure { align, fields }) = self.layout.get(index)? else {
            return None;
        };
        Some(Structure {
            bytes: self.bytes[range.clone()].to_vec(),
            align: *align,
            fields: fields.clone(),
        })
    }

    pub(crate) fn has_structures(&self) -> bool {
        self.layout.iter().any(|(_, kind)| matches!(kind, ParameterType::Structure { .. }))
    }

    /// The type and the bytes of each argument.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&ParameterType, &[u8])> {
        self.layout.iter().map(|(range, kind)| (kind, &self.bytes[range.clone()]))
    }

    /// Where each is among [the bytes](Self::as_bytes).
    pub(crate) fn ranges(&self) -> impl Iterator<Item = &Range<usize>> {
        self.layout.iter().map(|(range, _)| range)
    }

    /// Each argument in as many 8-byte words as it needs, filled up with zeros.
    pub(crate) fn words(&self) -> impl Iterator<Item = u64> {
        self.iter().flat_map(|(_, bytes)| bytes.chunks(8).map(word))
    }

    /// What a GPU's driver takes.
    pub(crate) fn packed(&self, convention: Convention) -> Vec<u8> {
        match convention {
            Convention::Grid => self.bytes.clone(),
            Convention::OpenMp => self.words().flat_map(u64::to_le_bytes).collect(),
        }
    }

    /// The words that may be pointers, each with its argument's index and its offset in that. An integer is
    /// none: unlike a buffer's element type, a parameter's type is the one that the kernel declares.
    pub(crate) fn possible_pointers(&self) -> impl Iterator<Item = (usize, usize, Value)> {
        self.iter().enumerate().flat_map(|(index, (kind, bytes))| {
            let words = match kind {
                ParameterType::Scalar(scalar) => vec![(0, *scalar)],
                ParameterType::Structure { fields, .. } if !fields.is_empty() => {
                    lay_out(fields).collect()
                }
                ParameterType::Structure { .. } => {
                    (0..bytes.len() / 8).map(|nth| (8 * nth, ValueType::Raw)).collect()
                }
            };
            words.into_iter().filter(|(_, it)| matches!(it, ValueType::Ptr | ValueType::Raw)).map(
                move |(offset, it)| (index, offset, Value::from_bits(it, word(&bytes[offset..]))),
            )
        })
    }

    /// The same arguments, with what `translate` makes of each [possible pointer](Self::possible_pointers).
    pub(crate) fn map_pointers<E>(
        &self,
        mut translate: impl FnMut(Value) -> Result<u64, E>,
    ) -> Result<Self, E> {
        let mut mapped = self.clone();
        for (index, offset, pointer) in self.possible_pointers() {
            let (range, kind) = &self.layout[index];
            let bytes = &mut mapped.bytes[range.clone()];
            bytes[offset..][..8].copy_from_slice(&translate(pointer)?.to_le_bytes());
            mapped.values[index] = kind.view(bytes);
        }
        Ok(mapped)
    }

    /// The error says why no kernel can take them.
    pub(crate) fn check(&self) -> Result<(), String> {
        check_count(self.len())?;
        for (index, (kind, bytes)) in self.iter().enumerate() {
            let ParameterType::Structure { align, fields } = kind else { continue };
            let size = bytes.len();
            if size == 0 || !size.is_multiple_of(*align) {
                return Err(format!(
                    "argument {index} is a structure of {size} bytes that is aligned to {align}, which C does not have"
                ));
            }
            let end = lay_out(fields).last().map_or(size, |(offset, last)| offset + last.size());
            if end.next_multiple_of(*align) != size {
                return Err(format!(
                    "the fields of argument {index} take {end} bytes, and the structure has {size}"
                ));
            }
        }
        match self.bytes.len() {
            0..=MAX_BYTES => Ok(()),
            size => Err(format!("the arguments take {size} bytes, and the limit is {MAX_BYTES}")),
        }
    }
}

fn check_count(count: usize) -> Result<(), String> {
    match count {
        0..=MAX_ARGS => Ok(()),
        _ => Err(format!("there are {count} arguments, and the limit is {MAX_ARGS}")),
    }
}

impl ParameterType {
    fn view(&self, bytes: &[u8]) -> Value {
        match self {
            Self::Scalar(scalar) => Value::from_bits(*scalar, word(bytes)),
            Self::Structure { .. } => Value::Raw(word(bytes)),
        }
    }
}

/// The first eight bytes as a little-endian number, filled up with zeros.
fn word(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0)))
}

impl FromIterator<Value> for Parameters {
    fn from_iter<I: IntoIterator<Item = Value>>(values: I) -> Self {
        let mut parameters = Self::default();
        for value in values {
            parameters.push(value);
        }
        parameters
    }
}

/// An entry of `args` in `docs/format.md`: a scalar's `type` and `bits`, or a `structure`.
#[derive(Default, Serialize, Deserialize)]
struct StoredArgument {
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    scalar: Option<ValueType>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bits: Option<Bits>,
    #[serde(skip_serializing_if = "Option::is_none")]
    structure: Option<Box<StoredStructure>>,
}

#[derive(Serialize, Deserialize)]
struct StoredStructure {
    size: usize,
    align: usize,
    fields: Vec<ValueType>,
    words: Vec<Bits>,
}

#[derive(Serialize, Deserialize)]
struct Bits(#[serde(with = "encoding::hex")] u64);

impl From<Parameters> for Vec<StoredArgument> {
    fn from(parameters: Parameters) -> Self {
        let stored = parameters.iter().map(|(kind, bytes)| match kind.clone() {
            ParameterType::Scalar(scalar) => StoredArgument {
                scalar: Some(scalar),
                bits: Some(Bits(word(bytes))),
                structure: None,
            },
            ParameterType::Structure { align, fields } => {
                let words = bytes.chunks(8).map(word).map(Bits).collect();
                let structure = StoredStructure { size: bytes.len(), align, fields, words };
                StoredArgument { structure: Some(structure.into()), ..StoredArgument::default() }
            }
        });
        stored.collect()
    }
}

impl TryFrom<Vec<StoredArgument>> for Parameters {
    type Error = String;

    fn try_from(stored: Vec<StoredArgument>) -> Result<Self, String> {
        check_count(stored.len())?;
        let mut parameters = Self::default();
        for (index, StoredArgument { scalar, bits, structure }) in stored.into_iter().enumerate() {
            match (scalar, bits, structure.map(|boxed| *boxed)) {
                (Some(scalar), Some(Bits(bits)), None) => {
                    parameters.push(Value::from_bits(scalar, bits));
                }
                // A structure is at least as large as its alignment, so the file's size bounds the padding.
                (None, None, Some(StoredStructure { size, align, fields, words }))
                    if align.is_power_of_two()
                        && align <= size
                        && words.len() == size.div_ceil(8) =>
                {
                    let bytes =
                        words.iter().flat_map(|word| word.0.to_le_bytes()).take(size).collect();
                    parameters.push_structure(&Structure { bytes, align, fields });
                }
                _ => {
                    return Err(format!(
                        "argument {index} has neither `type` and `bits`, nor a valid `structure`"
                    ));
                }
            }
        }
        parameters.check().map(|()| parameters)
    }
}
