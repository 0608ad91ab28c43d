//! The one spelling of a JSON document that its checksum covers.
//!
//! It is written while the text is parsed. A tree of values would take ten times the text's memory.

use std::fmt;
use std::ops::Range;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};

use crate::model::encoding;

/// An object's keys are held in memory to be sorted.
const MAX_KEYS: usize = 65_536;

/// The keys of the outermost object that say how to trust the rest.
#[derive(Debug, Default)]
pub(super) struct Seal {
    pub(super) format: Option<u64>,
    pub(super) checksum: Option<Checksum>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub(super) struct Checksum(#[serde(with = "encoding::hex")] pub(super) u128);

/// Appends `text` with sorted keys, without white space, and without its checksum. That is never
/// longer than `text`.
pub(super) fn write(text: &str, to: &mut Vec<u8>) -> serde_json::Result<Seal> {
    let (mut from, mut seal) = (serde_json::Deserializer::from_str(text), Seal::default());
    Speller { to, seal: Some(&mut seal) }.deserialize(&mut from)?;
    from.end().map(|()| seal)
}

struct Speller<'a> {
    to: &'a mut Vec<u8>,
    /// Only the outermost object has one.
    seal: Option<&'a mut Seal>,
}

impl Speller<'_> {
    fn nested(&mut self) -> Speller<'_> {
        Speller { to: self.to, seal: None }
    }

    fn scalar<E: Error>(self, value: impl Serialize) -> Result<(), E> {
        serde_json::to_writer(self.to, &value).map_err(E::custom)
    }

    /// Each entry is written with a comma after it, and the last one's makes way.
    fn close(self, bracket: u8) {
        self.to.pop_if(|last| *last == b',');
        self.to.push(bracket);
    }

    /// Reorders the members that were written last, each of which is a key and its place.
    fn sort<E: Error>(&mut self, mut members: Vec<(String, Range<usize>)>) -> Result<(), E> {
        let start = members.first().map_or(self.to.len(), |(_, place)| place.start);
        members.sort_unstable_by(|(first, _), (second, _)| first.cmp(second));
        if let Some(pair) = members.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err(E::custom(format_args!("the key `{:.40}` appears twice", pair[0].0)));
        }
        let unsorted = self.to.split_off(start);
        for (_, place) in members {
            self.to.extend_from_slice(&unsorted[place.start - start..place.end - start]);
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Speller<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Speller<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an integer")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.scalar(())
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_seq<S: SeqAccess<'de>>(mut self, mut list: S) -> Result<(), S::Error> {
        self.to.push(b'[');
        while list.next_element_seed(self.nested())?.is_some() {
            self.to.push(b',');
        }
        self.close(b']');
        Ok(())
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut object: M) -> Result<(), M::Error> {
        self.to.push(b'{');
        let mut members = Vec::new();
        while let Some(key) = object.next_key::<String>()? {
            if members.len() == MAX_KEYS {
                return Err(Error::custom(format_args!(
                    "an object has more than the limit of {MAX_KEYS} keys"
                )));
            } else if let (Some(seal), "checksum") = (&mut self.seal, key.as_str()) {
                if seal.checksum.replace(object.next_value()?).is_some() {
                    return Err(Error::duplicate_field("checksum"));
                }
                continue;
            }
            let start = self.to.len();
            self.nested().scalar(&key)?;
            self.to.push(b':');
            if let (Some(seal), "format") = (&mut self.seal, key.as_str()) {
                let format = *seal.format.insert(object.next_value()?);
                self.nested().scalar(format)?;
            } else {
                object.next_value_seed(self.nested())?;
            }
            self.to.push(b',');
            members.push((key, start..self.to.len()));
        }
        if !members.is_sorted_by(|(first, _), (second, _)| first < second) {
            self.sort(members)?;
        }
        self.close(b'}');
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    fn spell(text: &str) -> Result<String, String> {
        let mut spelling = Vec::new();
        super::write(text, &mut spelling).map_err(|error| error.to_string())?;
        Ok(String::from_utf8(spelling).unwrap())
    }

    #[test]
    fn layout_order_and_escapes_make_no_difference() {
        let text = r#"{ "z": [{"checksum": -1, "a": {}}, [], null], "checksum": "0x1", "\u0062": "\u00e9\/,\u000a\u0001" }"#;
        assert_eq!(
            spell(text).unwrap(),
            r#"{"b":"é/,\n\u0001","z":[{"a":{},"checksum":-1},[],null]}"#
        );
    }

    #[test]
    fn what_has_no_one_meaning_is_refused() {
        for (text, reason) in [
            (r#"{"a":1,"b":1,"a":2}"#, "`a` appears twice"),
            (r#"{"a":1,"a":1}"#, "`a` appears twice"),
            (r#"{"a":1e3}"#, "expected an integer"),
            ("{} {}", "trailing characters"),
        ] {
            assert!(spell(text).unwrap_err().contains(reason), "{text}");
        }
    }
}
