//! Sharing a sweep out among processes.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, Setting};
use crate::recording::JobVariables;

/// One of several shares of the candidates. As text it is `I/N`, with I from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Shard {
    index: u32,
    count: u32,
}

#[derive(Deserialize)]
struct Unchecked {
    index: u32,
    count: u32,
}

impl TryFrom<Unchecked> for Shard {
    type Error = Error;

    fn try_from(Unchecked { index, count }: Unchecked) -> Result<Self> {
        Self::new(index, count)
    }
}

impl Shard {
    /// All candidates.
    pub const WHOLE: Self = Self { index: 0, count: 1 };

    /// The share with this index, from 0.
    ///
    /// # Errors
    /// Unless `index` is below `count`.
    pub fn new(index: u32, count: u32) -> Result<Self> {
        if index >= count {
            return Err(Error::invalid(format!(
                "there is no shard {index} of {count}; they count from 0, as in 0/2 and 1/2"
            )));
        }
        Ok(Self { index, count })
    }

    /// This process's share by its task in a Slurm job array and its [`Rank`](crate::Rank), or else the whole.
    ///
    /// # Errors
    /// If their variables make no sense, or the array's indices are not evenly spaced.
    pub fn from_env() -> Result<Self> {
        Self::from_variables(&JobVariables::of_this_process())
    }

    fn from_variables(variables: &JobVariables) -> Result<Self> {
        let ranks = match variables.rank()? {
            Some(rank) => Self::new(rank.index(), rank.count().ok_or_else(|| {
                Error::invalid_for(Setting::Shard, "the launcher tells this process's rank, but not how many there are; name its shard")
            })?)?,
            None => Self::WHOLE,
        };
        let array = |name| variables.number(&format!("SLURM_ARRAY_TASK_{name}"));
        let Some(id) = array("ID")? else { return Ok(ranks) };
        let tasks = Self::in_array(
            id,
            array("MIN")?.unwrap_or(0),
            array("MAX")?,
            array("STEP")?.unwrap_or(1),
            array("COUNT")?,
        );
        let whole = tasks.and_then(|tasks| {
            Some(Self {
                count: tasks.count.checked_mul(ranks.count)?,
                index: tasks.index * ranks.count + ranks.index,
            })
        });
        whole.ok_or_else(|| Error::invalid_for(Setting::Shard, "the indices of this Slurm job array are not known to be evenly spaced; name the shard"))
    }

    /// Its index, from 0.
    pub fn index(self) -> u32 {
        self.index
    }

    /// How many shards there are.
    pub fn count(self) -> u32 {
        self.count
    }

    fn in_array(
        id: u32,
        min: u32,
        max: Option<u32>,
        step: u32,
        count: Option<u32>,
    ) -> Option<Self> {
        let steps = |id: u32| {
            id.checked_sub(min)
                .filter(|distance| distance.checked_rem(step) == Some(0))
                .map(|distance| distance / step)
        };
        let spanned = match max {
            Some(max) => steps(max)?.checked_add(1)?,
            None => count?,
        };
        Self::new(steps(id)?, spanned).ok().filter(|_| count.is_none_or(|count| count == spanned))
    }
}

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers = text
            .split_once('/')
            .and_then(|(index, count)| index.trim().parse().ok().zip(count.trim().parse().ok()));
        let (index, count) = numbers
            .ok_or_else(|| Error::invalid(format!("`{text}` is no shard; write it like 0/4")))?;
        Self::new(index, count)
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use offload_rr_test_support::files;

    use super::*;

    /// Each paragraph of the file is a line with a situation, a rank and a shard, and then what its launcher set.
    #[test]
    fn real_launchers_give_their_ranks_and_shards() {
        let text =
            fs::read_to_string(files::in_repository("tests/fixtures/launchers.txt")).unwrap();
        let paragraphs: Vec<_> = text.split("\n\n").filter(|it| !it.starts_with('#')).collect();
        assert!(paragraphs.len() > 40);
        for paragraph in paragraphs {
            let (heading, variables) = paragraph.split_once('\n').unwrap();
            let pairs = variables.split_whitespace().map(|it| it.split_once('=').unwrap());
            let variables: JobVariables =
                pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
            let rank = variables
                .rank()
                .unwrap()
                .map_or_else(|| "none".to_owned(), |it| it.index().to_string());
            let shard = Shard::from_variables(&variables)
                .map_or_else(|_| "refused".to_owned(), |it| it.to_string());
            assert!(
                heading.ends_with(&format!(": rank {rank}, shard {shard}")),
                "{heading}, not rank {rank}, shard {shard}"
            );
        }
    }

    #[test]
    fn an_array_may_start_anywhere_but_has_to_be_even() {
        assert_eq!(Shard::in_array(7, 1, Some(10), 3, Some(4)), Shard::new(2, 4).ok());
        assert_eq!(Shard::in_array(1, 0, None, 1, Some(2)), Shard::new(1, 2).ok());
        assert_eq!(Shard::in_array(2, 1, Some(9), 1, Some(3)), None);
        assert_eq!(Shard::in_array(2, 1, Some(9), 0, None), None);
    }
}
