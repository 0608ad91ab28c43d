//! Helpers that know neither devices nor recordings.

pub(crate) mod bisect;
pub(crate) mod bytes;
pub(crate) mod guard;
pub(crate) mod number;
pub(crate) mod parallel;
pub(crate) mod selection;
pub(crate) mod sync;
pub(crate) mod unreported;
