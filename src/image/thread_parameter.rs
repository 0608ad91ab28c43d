//! Telling whether a host kernel's last parameter is the pointer to its thread, which the device passes.
//!
//! A launch that lacks its last argument gives the kernel that pointer in its place. So a type that data could have too is not enough,
//! and a name has to say so.

use crate::model::{DataType, DeclaredParameter, DeclaredType};

/// The size of `orr_thread`, and that of its four triples of indices. A pointer follows those.
const THREAD_SIZE: u64 = 56;
const INDICES_SIZE: u64 = 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ThreadParameter {
    Yes,
    /// A launch is right both with an argument for it and without.
    Maybe,
    No,
}

impl ThreadParameter {
    pub(super) fn of(last: &DeclaredParameter) -> Self {
        let DeclaredType::Pointer(pointee) = &last.declared_type else { return Self::No };
        let spelling = last.spelling.as_deref().unwrap_or_default();
        let words = || spelling.split(|it: char| !it.is_alphanumeric() && it != '_');
        let has_word = |word| words().any(|it| it == word);
        let is_shared_reference =
            spelling.trim_start_matches("Option<").starts_with('&') && !has_word("mut");
        let is_constant = has_word("const") || is_shared_reference;
        let pointee = pointee.as_ref().filter(|_| !has_word("c_void"));
        let is_named_like_thread = match last.name.as_deref().map(|it| it.trim_start_matches('_')) {
            Some("thread") => true,
            // The header's own example calls it that.
            Some("t") => is_constant || has_word("void") || has_word("c_void"),
            _ => is_constant && words().any(|it| it.to_lowercase().ends_with("thread")),
        };
        let may_be = match pointee {
            None if has_word("orr_thread") => return Self::Yes,
            // A mangled name tells neither what a class has in it nor what a parameter is called.
            None => is_named_like_thread || (is_constant && last.name.is_none()),
            Some(pointee) if pointee.size() == 1 => is_named_like_thread,
            Some(pointee) if !is_start_of_thread(pointee) => false,
            Some(pointee) if pointee.size() < THREAD_SIZE => is_named_like_thread,
            Some(pointee) if matches!(pointee.name().as_str(), "orr_thread" | "Thread") => {
                return Self::Yes;
            }
            Some(_) => is_named_like_thread || is_constant,
        };
        if may_be { Self::Maybe } else { Self::No }
    }
}

/// A kernel's own copy of the structure may end after any index.
fn is_start_of_thread(pointee: &DataType) -> bool {
    let is_index = |offset| {
        let number = pointee.part_at(offset).and_then(DataType::value_type);
        number.is_some_and(|it| it.size() == size_of::<u32>() && !it.is_float())
    };
    let has_shared_pointer = pointee.part_at(INDICES_SIZE).is_some_and(|it| it.size() == 8);
    (pointee.size() <= INDICES_SIZE || (pointee.size() == THREAD_SIZE && has_shared_pointer))
        && (0..pointee.size().min(INDICES_SIZE)).step_by(size_of::<u32>()).all(is_index)
}
