//! Storing a run's results as they come.

use super::results::{StoredResults, StoredVariable};
use super::schema::TypeTable;
use super::stream::Stream;
use super::{CHUNK_LEN, Writer};
use crate::error::Result;
use crate::recording::results::{Row, Variable};

/// The results so far of the run that a [`Writer`] stores.
#[derive(Default)]
pub(crate) struct ResultWriter {
    copies: Stream,
    content: Stream,
}

impl ResultWriter {
    pub(crate) fn count(&self) -> u64 {
        self.copies.len() / Row::LEN
    }

    pub(crate) fn add_row(&mut self, writer: &mut Writer, row: &Row) -> Result<()> {
        self.copies.append(&mut writer.packs, bytemuck::bytes_of(&row.to_words()))
    }

    /// Returns the offset at which the next `len` bytes of content will be.
    pub(crate) fn begin_content(&mut self, writer: &mut Writer, len: usize) -> Result<u64> {
        if len > CHUNK_LEN {
            self.content.align(&mut writer.packs)?;
        }
        Ok(self.content.len())
    }

    pub(crate) fn add_content(&mut self, writer: &mut Writer, bytes: &[u8]) -> Result<()> {
        self.content.append(&mut writer.packs, bytes)
    }

    /// The result is neither partial, nor has all content.
    pub(crate) fn finish(
        self,
        writer: &mut Writer,
        variables: Vec<Variable>,
    ) -> Result<StoredResults> {
        let mut types = TypeTable::default();
        let store = |Variable { name, declaration, layout }| StoredVariable {
            name,
            declaration,
            layout: layout.map(|it| types.store(it)),
        };
        Ok(StoredResults {
            is_partial: false,
            has_all_content: false,
            variables: variables.into_iter().map(store).collect(),
            types: types.0,
            copies: self.copies.finish(&mut writer.packs)?,
            content: self.content.finish(&mut writer.packs)?,
        })
    }
}
