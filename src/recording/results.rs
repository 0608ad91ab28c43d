//! A run's results: what each copy from a device has brought back to the program.

use std::ops::Range;
use std::sync::Arc;

use super::{Content, Recording};
use crate::error::Result;
use crate::model::Layout;

/// A run with more copies from its devices has no results. Reading this many takes 1.5 GB.
pub(crate) const MAX_RESULTS: u64 = 16_000_000;

/// The name of all copies by `omp_target_memcpy` and its variants.
pub(crate) const EXPLICIT: &str = "omp_target_memcpy";

/// What all variables without a name are called.
pub(crate) const UNNAMED: &str = "unnamed";

/// No section is longer, or starts further from its variable's start.
const MAX_OFFSET: u64 = 1 << 56;

/// Those of one store.
#[derive(Debug)]
pub(crate) struct Results {
    pub(crate) variables: Vec<Variable>,
    /// Each is [valid](Self::is_valid). Those of one thread are in their order.
    pub(crate) rows: Vec<Row>,
    pub(crate) content: Content,
    /// Whether the program has another way to get data back, which these do not cover.
    pub(crate) is_partial: bool,
}

/// A name with a type. One name may have several.
#[derive(Clone, Debug)]
pub(crate) struct Variable {
    pub(crate) name: Option<String>,
    /// Variables with the same number are one variable of the program, with several types.
    pub(crate) declaration: u32,
    /// That of the memory from the variable's start on.
    pub(crate) layout: Option<Layout>,
}

/// One copy, as `docs/format.md` specifies it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    /// See [`Digest`](crate::shared::digest::Digest).
    pub(crate) whole: [u64; 2],
    pub(crate) written: u64,
    pub(crate) launches_before: u64,
    /// Its address on the device.
    pub(crate) from: u64,
    /// The host's address of the variable's start, which tells apart the arrays that one name stands for.
    pub(crate) base: u64,
    /// The distance of the first byte from that.
    pub(crate) start: i64,
    pub(crate) len: u64,
    /// Where its bytes are in the content, or [`Row::NOT_KEPT`].
    pub(crate) bytes_at: u64,
    /// The same for its mask, which its pointers follow.
    pub(crate) mask_at: u64,
    pub(crate) pointers: u64,
    pub(crate) variable: u32,
    /// The threads of all processes are numbered from 0, by their first results.
    pub(crate) thread: u32,
}

/// A word that the device has written, and that is the address of a place in one of its allocations.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StoredPointer {
    /// Where the word is in the copy.
    pub(crate) offset: u64,
    pub(crate) target_offset: u64,
    /// The variable that has the allocation's name.
    pub(crate) variable: u32,
    /// Counts the live allocations with that name by their age from 1, or is 0 if there is only one.
    pub(crate) ordinal: u32,
}

impl StoredPointer {
    const LEN: u64 = size_of::<[u64; 3]>() as u64;

    #[cfg(feature = "capture")]
    pub(crate) fn to_words(self) -> [u64; 3] {
        [self.offset, self.target_offset, bytemuck::cast([self.variable, self.ordinal])]
    }

    pub(crate) fn from_words([offset, target_offset, halves]: [u64; 3]) -> Self {
        let [variable, ordinal] = bytemuck::cast(halves);
        Self { offset, target_offset, variable, ordinal }
    }
}

impl Row {
    pub(crate) const NOT_KEPT: u64 = u64::MAX;
    pub(super) const LEN: u64 = size_of::<[u64; 12]>() as u64;

    #[cfg(feature = "capture")]
    pub(super) fn to_words(self) -> [u64; 12] {
        let Self {
            whole: [low, high],
            written,
            launches_before,
            from,
            base,
            len,
            bytes_at,
            mask_at,
            pointers,
            ..
        } = self;
        let (start, halves) =
            (self.start.cast_unsigned(), bytemuck::cast([self.variable, self.thread]));
        [
            low,
            high,
            written,
            launches_before,
            from,
            base,
            start,
            len,
            bytes_at,
            mask_at,
            pointers,
            halves,
        ]
    }

    pub(super) fn from_words(words: [u64; 12]) -> Self {
        let [
            low,
            high,
            written,
            launches_before,
            from,
            base,
            start,
            len,
            bytes_at,
            mask_at,
            pointers,
            halves,
        ] = words;
        let (whole, start, [variable, thread]) =
            ([low, high], start.cast_signed(), bytemuck::cast(halves));
        Self {
            whole,
            written,
            launches_before,
            from,
            base,
            start,
            len,
            bytes_at,
            mask_at,
            pointers,
            variable,
            thread,
        }
    }

    /// Whether it has changed anything in the host's memory.
    pub(crate) fn is_new(&self) -> bool {
        self.written != 0
    }

    pub(crate) fn section(&self) -> Range<i64> {
        self.start..self.start + self.len.cast_signed()
    }

    pub(crate) fn mask_len(&self) -> u64 {
        self.len.div_ceil(8)
    }

    pub(crate) fn pointers_len(&self) -> u64 {
        self.pointers * StoredPointer::LEN
    }

    pub(crate) fn has_valid_section(&self) -> bool {
        (1..MAX_OFFSET).contains(&self.len) && self.start.unsigned_abs() < MAX_OFFSET
    }
}

impl Results {
    pub(crate) fn is_valid(&self, row: &Row) -> bool {
        let fits = |at: u64, len| {
            at == Row::NOT_KEPT || at.checked_add(len).is_some_and(|end| end <= self.content.len())
        };
        (row.variable as usize) < self.variables.len()
            && row.has_valid_section()
            && row.pointers <= row.len.min(self.content.len())
            && fits(row.bytes_at, row.len)
            && fits(row.mask_at, row.mask_len() + row.pointers_len())
    }

    pub(crate) fn variable_of(&self, row: &Row) -> &Variable {
        &self.variables[row.variable as usize]
    }
}

/// A result: one copy from a device that has changed the host's memory. See [`Recording::results`].
#[derive(Clone, Debug)]
pub struct CopyBack {
    results: Arc<Results>,
    index: usize,
    rank: Option<u32>,
}

impl CopyBack {
    /// The variable of its `map` or `from` clause, or `omp_target_memcpy` for any copy by that family of functions. A program
    /// that was built without `-g` has no names.
    pub fn variable(&self) -> Option<&str> {
        self.results.variable_of(self.row()).name.as_deref()
    }

    /// The bytes of the variable that it covers, counted from the variable's start.
    pub fn section(&self) -> Range<i64> {
        self.row().section()
    }

    /// The type of the variable's elements, if it is known, with numbers by their Rust names.
    pub fn type_name(&self) -> Option<String> {
        Some(self.results.variable_of(self.row()).layout.as_ref()?.element.name())
    }

    /// How many launches of any kernel its run had made.
    pub fn launches_before(&self) -> u64 {
        self.row().launches_before
    }

    /// Its rank, in the recording of a job.
    pub fn rank(&self) -> Option<u32> {
        self.rank
    }

    /// All that it has brought, unless only its hashes were kept.
    pub fn content(&self) -> Option<Content> {
        let row = self.row();
        self.results.content.slice(row.bytes_at, row.len).ok()
    }

    fn row(&self) -> &Row {
        &self.results.rows[self.index]
    }
}

impl Recording {
    /// What a captured OpenMP program got back from its devices over its whole run, rank by rank and in order. This is what
    /// [`Diff`](crate::Diff) decides by. Other recordings have none, and neither has one that is unfinished, converted, or from an
    /// earlier release.
    ///
    /// ```no_run
    /// let results = offload_rr::Recording::open("app.rr")?.results()?;
    /// let last = results.iter().rfind(|it| it.variable() == Some("energy"));
    /// if let Some(content) = last.and_then(|it| it.content()) {
    ///     println!("{:?}", content.values::<f64>()?);
    /// }
    /// # Ok::<(), offload_rr::Error>(())
    /// ```
    ///
    /// # Errors
    /// If their list is damaged.
    pub fn results(&self) -> Result<Vec<CopyBack>> {
        let mut all = Vec::new();
        for (rank, store) in self.stores() {
            let Some(results) = store.results()?.map(Arc::new) else { continue };
            let new = (0..results.rows.len()).filter(|&index| results.rows[index].is_new());
            all.extend(new.map(|index| CopyBack { results: Arc::clone(&results), index, rank }));
        }
        Ok(all)
    }
}
