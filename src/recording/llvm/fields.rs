//! A JSON object as LLVM writes it and as people edit it.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::Value;

use crate::support::number::{bits_of, parse_integer};

/// The keys of a descriptor. Errors are sentences that name the key.
pub(super) struct Fields(BTreeMap<String, Value>);

impl Fields {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        serde_json::from_str(text)
            .map_err(|error| format!("it is not a kernel descriptor: {error}"))
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub(super) fn text(&self, key: &str) -> Result<&str, String> {
        let value = self.get(key)?;
        value
            .as_str()
            .map(str::trim)
            .filter(|text| !text.is_empty())
            .ok_or_else(|| unexpected(key, value, "a name"))
    }

    /// A size or a count.
    pub(super) fn count<T: TryFrom<i128>>(&self, key: &str) -> Result<T, String> {
        count(key, self.get(key)?)
    }

    /// A 64-bit word, signed or unsigned.
    pub(super) fn word(&self, key: &str) -> Result<u64, String> {
        word(key, self.get(key)?)
    }

    pub(super) fn counts<T: TryFrom<i128>>(&self, key: &str) -> Result<Vec<T>, String> {
        self.array(key)?.iter().map(|value| count(key, value)).collect()
    }

    pub(super) fn words(&self, key: &str) -> Result<Vec<u64>, String> {
        self.array(key)?.iter().map(|value| word(key, value)).collect()
    }

    fn array(&self, key: &str) -> Result<&Vec<Value>, String> {
        let value = self.get(key)?;
        value.as_array().ok_or_else(|| unexpected(key, value, "an array"))
    }

    fn get(&self, key: &str) -> Result<&Value, String> {
        self.0.get(key).ok_or_else(|| format!("the key `{key}` is missing"))
    }
}

fn count<T: TryFrom<i128>>(key: &str, value: &Value) -> Result<T, String> {
    let expected = || format!("an unsigned {}-bit integer", 8 * size_of::<T>());
    integer(value)
        .and_then(|integer| T::try_from(integer).ok())
        .ok_or_else(|| unexpected(key, value, &expected()))
}

fn word(key: &str, value: &Value) -> Result<u64, String> {
    integer(value)
        .and_then(|integer| bits_of(integer, 8))
        .ok_or_else(|| unexpected(key, value, "a 64-bit integer"))
}

/// An integer, or one in a string as decimal or hex. A float is refused: it may have been rounded.
fn integer(value: &Value) -> Option<i128> {
    match value {
        Value::Number(number) => number.as_i128(),
        Value::String(text) => parse_integer(text),
        _ => None,
    }
}

fn unexpected(key: &str, value: &Value, expected: &str) -> String {
    format!("`{key}` holds {:.40}, where {expected} belongs", value.to_string())
}

/// `serde_json` would let the last of two equal keys win, and nobody knows which one was meant.
impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self(BTreeMap::new()))
    }
}

impl<'de> Visitor<'de> for Fields {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some((key, value)) = map.next_entry::<String, Value>()? {
            if self.has(&key) {
                return Err(de::Error::custom(format_args!("the key `{key}` appears twice")));
            }
            self.0.insert(key, value);
        }
        Ok(self)
    }
}
