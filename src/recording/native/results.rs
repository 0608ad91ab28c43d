//! A run's results as they are stored.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::schema::StoredLayout;
use super::{PackReader, Tree};
use crate::error::{Error, Result};
use crate::model::{DataType, encoding};
use crate::recording::Content;
use crate::recording::results::{MAX_RESULTS, Results, Row, Variable};

/// The key `results` of a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StoredResults {
    /// Whether the program has another way to get data back, which these do not cover.
    pub(crate) is_partial: bool,
    /// Whether no budget has limited the content.
    pub(crate) has_all_content: bool,
    pub(super) types: Vec<Arc<DataType>>,
    pub(super) variables: Vec<StoredVariable>,
    pub(super) copies: Tree,
    pub(super) content: Tree,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct StoredVariable {
    #[serde(with = "encoding::nullable")]
    pub(super) name: Option<String>,
    pub(super) declaration: u32,
    #[serde(with = "encoding::nullable")]
    pub(super) layout: Option<StoredLayout>,
}

impl StoredResults {
    /// Checks all that the model promises, but for the pointers. `damaged` makes an error of a reason.
    pub(super) fn read(
        &self,
        packs: &Arc<PackReader>,
        damaged: impl Fn(&str) -> Error,
    ) -> Result<Results> {
        let len = self.copies.length;
        if !len.is_multiple_of(Row::LEN) || len / Row::LEN > MAX_RESULTS {
            return Err(damaged("its `copies` are too many, or end inside an entry"));
        }
        let variable = |StoredVariable { name, declaration, layout }: &StoredVariable| {
            let layout = match layout {
                Some(stored) => {
                    Some(stored.resolve(&self.types).filter(|it| it.element.is_valid())?)
                }
                None => None,
            };
            Some(Variable { name: name.clone(), declaration: *declaration, layout })
        };
        let variables = self.variables.iter().map(variable).collect::<Option<_>>();
        let words = Content::in_store(packs, self.copies).values()?;
        let results = Results {
            variables: variables.ok_or_else(|| damaged("one of its results has no valid type"))?,
            rows: words.into_iter().map(Row::from_words).collect(),
            content: Content::in_store(packs, self.content),
            is_partial: self.is_partial,
        };
        if !results.rows.iter().all(|row| results.is_valid(row)) {
            return Err(damaged("one of its `copies` has no variable, or lies outside its bounds"));
        }
        Ok(results)
    }
}
