//! Plain data in Python's pickles, of protocols 2 to 5. Nothing is imported or called.
//!
//! A snapshot refers to the same stack frames again and again. `serde-pickle` copies what is shared, and takes a shared
//! list of dictionaries for a cycle. Here each object is kept once in a flat table, and what nobody asks for is not visited.

mod machine;
mod visit;

use serde::de::DeserializeOwned;

/// The instruction that names the protocol, with which such a pickle starts. No text in UTF-8 does.
const PROTOCOL: u8 = 0x80;

/// The index of an object in the table.
#[derive(Clone, Copy)]
struct Id(u32);

enum Object<'a> {
    None,
    Bool(bool),
    Signed(i64),
    Unsigned(u64),
    Float(f64),
    Text(&'a [u8]),
    /// Or a tuple, or a set.
    List(Vec<Id>),
    /// Keys and values take turns.
    Dictionary(Vec<Id>),
    /// Something that a snapshot may carry and we never need, in words.
    Other(&'static str),
}

pub(super) fn is_pickle(start: &[u8]) -> bool {
    start.first() == Some(&PROTOCOL)
}

/// An error is a clause on what is wrong.
pub(super) fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let (objects, root) = machine::run(bytes)?;
    visit::deserialize(&objects, root, bytes.len()).map_err(|error| error.to_string())
}
