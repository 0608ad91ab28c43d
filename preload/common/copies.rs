//! Finding the counters for a variable's copies, in a profile.

use crate::common::link::Link;
use crate::lock::lock;
use crate::shared::board::CopyCounters;
use crate::shared::protocol::{Copied, Message, Variable};

/// Each costs a conversation, and a CUDA program may allocate anew for every copy.
const MAX_VARIABLES: usize = 1024;

impl Link {
    /// Returns `None` if the recorder is gone.
    pub(crate) fn counters_for(&self, mut copied: Copied) -> Option<&'static CopyCounters> {
        let rows = self.copy_rows.get();
        let known = {
            let rows = lock(rows);
            if rows.len() >= MAX_VARIABLES && !rows.contains_key(&copied) {
                copied.variable = Variable::Unnamed;
            }
            rows.get(&copied).copied()
        };
        let row = known.or_else(|| {
            let row = self.recorder.ask(&Message::Copying { copied: copied.clone() })?;
            lock(rows).insert(copied, row);
            Some(row)
        })?;
        self.recorder.board().copies.get(row)
    }
}
