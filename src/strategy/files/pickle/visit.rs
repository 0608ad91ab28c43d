//! Showing a pickle's objects to serde.

use std::cell::Cell;

use serde::de::value::{Error, MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Error as _, IntoDeserializer, Unexpected, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};

use super::{Id, Object};

/// Lists that are shared within shared lists let a small file stand for more than any memory holds. So each byte of
/// the file pays for this much work, where a byte of text or a key or value of a dictionary costs 1.
const BUDGET_PER_BYTE: usize = 64;

/// An item of a list becomes a structure that is kept. In a snapshot, each takes far more than the 4 bytes that pay for it.
const COST_OF_ITEM: usize = 256;

pub(super) fn deserialize<T: DeserializeOwned>(
    objects: &[Object<'_>],
    root: Id,
    file_len: usize,
) -> Result<T, Error> {
    let budget = Cell::new(file_len.saturating_mul(BUDGET_PER_BYTE));
    T::deserialize(Node { objects, budget: &budget, id: root })
}

#[derive(Clone, Copy)]
struct Node<'a> {
    objects: &'a [Object<'a>],
    budget: &'a Cell<usize>,
    id: Id,
}

impl<'a> Node<'a> {
    fn object(self) -> &'a Object<'a> {
        &self.objects[self.id.0 as usize]
    }

    fn spend(self, cost: usize) -> Result<(), Error> {
        let left = self.budget.get().checked_sub(cost);
        self.budget.set(left.ok_or_else(|| {
            Error::custom("it repeats its parts far more often than any snapshot")
        })?);
        Ok(())
    }
}

impl<'de> Deserializer<'de> for Node<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let node = |id| Self { id, ..self };
        match *self.object() {
            Object::None => visitor.visit_unit(),
            Object::Bool(value) => visitor.visit_bool(value),
            Object::Signed(value) => visitor.visit_i64(value),
            Object::Unsigned(value) => visitor.visit_u64(value),
            Object::Float(value) => visitor.visit_f64(value),
            Object::Text(text) => {
                self.spend(text.len())?;
                visitor.visit_str(&String::from_utf8_lossy(text))
            }
            Object::List(ref items) => {
                self.spend(items.len() * COST_OF_ITEM)?;
                SeqDeserializer::new(items.iter().copied().map(node)).deserialize_any(visitor)
            }
            Object::Dictionary(ref items) => {
                self.spend(items.len())?;
                let pairs = items.chunks_exact(2).map(|pair| (node(pair[0]), node(pair[1])));
                MapDeserializer::new(pairs).deserialize_any(visitor)
            }
            Object::Other(what) => Err(Error::invalid_type(Unexpected::Other(what), &visitor)),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.object() {
            Object::None => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    /// It does not look inside, so the depth is that of the type that is read, even in a cycle.
    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier
    }
}

impl IntoDeserializer<'_, Error> for Node<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
