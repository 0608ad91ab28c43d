//! The parts of a memory snapshot that we read, by PyTorch's names.

use std::fmt;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// A whole file: what `_snapshot` returns, or the list of segments that `memory_snapshot` does.
pub(super) struct File(pub(super) Contents);

#[derive(Deserialize)]
pub(super) struct Contents {
    pub(super) segments: Option<Vec<Segment>>,
    /// The latest events of each device, the oldest first.
    pub(super) device_traces: Option<Vec<Vec<Entry>>>,
}

#[derive(Clone, Deserialize)]
#[serde(expecting = "an event")]
pub(super) struct Entry {
    pub(super) action: Action,
    pub(super) addr: Option<Word>,
    /// As it was requested.
    pub(super) size: Option<u64>,
    pub(super) stream: Option<Word>,
}

#[derive(Clone, Deserialize)]
#[serde(field_identifier, rename_all = "snake_case")]
pub(super) enum Action {
    Alloc,
    #[serde(alias = "free")]
    FreeCompleted,
    /// These leave the tensors' memory as it is. Segments are what PyTorch's own allocator made of the requests.
    #[serde(
        rename = "free_requested",
        alias = "segment_alloc",
        alias = "segment_free",
        alias = "segment_map",
        alias = "segment_unmap",
        alias = "oom",
        alias = "snapshot"
    )]
    Neutral,
    Unknown(String),
}

/// Memory that PyTorch has from the driver. Of an expandable segment, each mapped stretch is listed as one.
#[derive(Clone, Deserialize)]
#[serde(expecting = "a segment")]
pub(super) struct Segment {
    pub(super) device: usize,
    pub(super) address: Word,
    pub(super) stream: Option<Word>,
    /// They fill it without gaps, in order.
    pub(super) blocks: Vec<Block>,
}

#[derive(Clone, Deserialize)]
#[serde(expecting = "a block")]
pub(super) struct Block {
    /// Old snapshots have none.
    pub(super) address: Option<Word>,
    /// As it was rounded.
    pub(super) size: u64,
    requested_size: Option<u64>,
    /// Where old snapshots have the requested size.
    #[serde(default)]
    history: Vec<Use>,
    state: State,
}

#[derive(Clone, Deserialize)]
struct Use {
    real_size: u64,
}

#[derive(Clone, Deserialize)]
#[serde(variant_identifier, rename_all = "snake_case")]
enum State {
    ActiveAllocated,
    /// Its tensor is gone, and another stream still uses it. PyTorch writes one name, and documents the other.
    #[serde(alias = "active_awaiting_free")]
    ActivePendingFree,
    Inactive,
}

impl Block {
    pub(super) fn is_live(&self) -> bool {
        !matches!(self.state, State::Inactive)
    }

    /// The size that events give for it, or the rounded one if the snapshot has no other.
    pub(super) fn requested(&self) -> u64 {
        let requested = self.requested_size.or(self.history.first().map(|it| it.real_size));
        requested.filter(|&size| size > 0).unwrap_or(self.size)
    }
}

/// A pointer, which PyTorch writes with a sign in some places and without in others.
#[derive(Clone, Copy)]
pub(super) struct Word(pub(super) u64);

impl<'de> Deserialize<'de> for Word {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(WordVisitor)
    }
}

struct WordVisitor;

impl Visitor<'_> for WordVisitor {
    type Value = Word;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an address or a stream, as an integer")
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Word, E> {
        Ok(Word(value))
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Word, E> {
        Ok(Word(value.cast_unsigned()))
    }
}

impl<'de> Deserialize<'de> for File {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(FileVisitor).map(Self)
    }
}

struct FileVisitor;

impl<'de> Visitor<'de> for FileVisitor {
    type Value = Contents;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a dictionary with `segments` and `device_traces`")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Contents, A::Error> {
        let contents = Contents::deserialize(MapAccessDeserializer::new(map))?;
        if contents.segments.is_none() && contents.device_traces.is_none() {
            return Err(Error::custom("it has neither `segments` nor `device_traces`"));
        }
        Ok(contents)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Contents, A::Error> {
        let segments = Vec::deserialize(SeqAccessDeserializer::new(list))?;
        Ok(Contents { segments: Some(segments), device_traces: None })
    }
}
