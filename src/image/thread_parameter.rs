//! Telling whether a host kernel's last parameter is the pointer to its thread, which the device passes.

use crate::model::{DataType, DeclaredParameter, DeclaredType};

/// The size of `orr_thread`, and that of its four triples of indices. A pointer follows those.
const THREAD_SIZE: u64 = 56;
const INDICES_SIZE: u64 = 48;

/// The size of the first triple. A kernel's own copy of the structure may end after any.
const TRIPLE_SIZE: u64 = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ThreadParameter {
    Yes,
    /// A launch is right both with an argument for it and without.
    Maybe,
    No,
}

impl ThreadParameter {
    pub(super) fn of(last: &DeclaredParameter) -> Self {
        let spelling = last.spelling.as_deref().unwrap_or_default();
        let has_word = |word| {
            spelling.split(|it: char| !it.is_alphanumeric() && it != '_').any(|it| it == word)
        };
        let mentions_thread = [spelling, last.name.as_deref().unwrap_or_default()]
            .iter()
            .any(|text| text.to_lowercase().contains("thread"));
        match &last.declared_type {
            DeclaredType::Pointer(Some(pointee)) if is_laid_out_like_thread(pointee) => {
                let has_our_name = matches!(pointee.name().as_str(), "orr_thread" | "Thread");
                if has_our_name && pointee.size() == THREAD_SIZE { Self::Yes } else { Self::Maybe }
            }
            DeclaredType::Pointer(None) if has_word("orr_thread") => Self::Yes,
            DeclaredType::Pointer(None) if has_word("const") || mentions_thread => Self::Maybe,
            // Rust's `*const c_void`
            DeclaredType::Pointer(_) if has_word("const") && has_word("c_void") => Self::Maybe,
            // Rust's `Option<&Thread>` and `NonNull<Thread>`
            DeclaredType::Value(wrapper) if wrapper.size() == 8 && has_word("Thread") => {
                Self::Maybe
            }
            _ => Self::No,
        }
    }
}

fn is_laid_out_like_thread(pointee: &DataType) -> bool {
    let is_index = |offset| {
        let number = pointee.part_at(offset).and_then(DataType::value_type);
        number.is_some_and(|it| it.size() == size_of::<u32>() && !it.is_float())
    };
    (TRIPLE_SIZE..=THREAD_SIZE).contains(&pointee.size())
        && (0..pointee.size().min(INDICES_SIZE)).step_by(size_of::<u32>()).all(is_index)
}
