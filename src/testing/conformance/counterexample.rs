//! The calls that show a strategy's fault.

use std::{fmt, mem};

/// Of more like calls in a row than this, only the first and the last are shown.
const MAX_REPEATS: usize = 4;

/// A sequence of calls that makes a strategy or an allocator break its contract. It prints as those calls.
#[derive(Clone, PartialEq, Eq)]
pub struct Counterexample {
    pub(super) calls: Vec<Call>,
    pub(super) fault: String,
}

impl Counterexample {
    /// One whose calls are in `text` already.
    pub(in crate::testing) fn in_words(text: String) -> Self {
        Self { calls: Vec::new(), fault: text }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Call {
    Reset { capacity: u64 },
    Allocate { size: u64, align: u64, answer: Answer },
    Free { offset: u64, size: u64 },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Answer {
    Offset(u64),
    Refusal,
    Panic,
}

impl Call {
    /// Whether they differ by their offsets alone.
    fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (
                Self::Allocate { size, align, answer },
                Self::Allocate { size: its_size, align: its_align, answer: its_answer },
            ) => {
                (size, align, mem::discriminant(answer))
                    == (its_size, its_align, mem::discriminant(its_answer))
            }
            (Self::Free { size, .. }, Self::Free { size: its_size, .. }) => size == its_size,
            _ => false,
        }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Reset { capacity } => write!(f, "reset({capacity})"),
            Self::Free { offset, size } => write!(f, "free({offset}, {size})"),
            Self::Allocate { size, align, answer } => {
                write!(f, "allocate({size}, {align})")?;
                match answer {
                    Answer::Offset(offset) => write!(f, " -> Some({offset})"),
                    Answer::Refusal => f.write_str(" -> None"),
                    Answer::Panic => Ok(()),
                }
            }
        }
    }
}

impl fmt::Display for Counterexample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.fault, if self.calls.is_empty() { "" } else { ":" })?;
        self.calls.chunk_by(Call::is_like).try_for_each(|calls| match calls {
            [first, between @ .., last] if calls.len() > MAX_REPEATS => {
                write!(f, "\n    {first}\n    ... {} more like it\n    {last}", between.len())
            }
            _ => calls.iter().try_for_each(|call| write!(f, "\n    {call}")),
        })
    }
}

/// `unwrap` shows this form.
impl fmt::Debug for Counterexample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Counterexample {}
