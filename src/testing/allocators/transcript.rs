//! What has been done in a sequence, in words, with the mock's log between the lines.

use std::fmt::Write;
use std::ops::Range;

use crate::testing::{Counterexample, LogEntry, MockDevice};

/// Of a call's entries in the log, this many are shown at each end, and any that the fault names.
const ENTRIES_AT_EACH_END: usize = 3;

pub(super) struct Transcript {
    mock: MockDevice,
    lines: Vec<Line>,
}

struct Line {
    text: String,
    /// The index in the log of the first entry that is its own. The rest follow up to the next line's.
    first_entry: usize,
    detail: Detail,
}

/// What a line shows of its entries.
#[derive(Clone, Copy)]
pub(super) enum Detail {
    /// A line for each, for a call of the allocator.
    Entries,
    /// Their numbers, for work of the check's own.
    Numbers,
    /// Only those that the fault names.
    Named,
}

impl Transcript {
    pub(super) fn new(mock: &MockDevice) -> Self {
        Self { mock: mock.clone(), lines: Vec::new() }
    }

    /// For what is about to be done.
    pub(super) fn begin(&mut self, text: String, detail: Detail) {
        self.lines.push(Line { text, first_entry: self.mock.log_len(), detail });
    }

    /// Adds to the last line.
    pub(super) fn append(&mut self, text: &str) {
        if let Some(line) = self.lines.last_mut() {
            line.text.push_str(text);
        }
    }

    pub(super) fn len(&self) -> usize {
        self.lines.len()
    }

    /// Puts one line in place of all from the index `from` on.
    pub(super) fn sum_up(&mut self, from: usize, text: String) {
        self.lines.truncate(from + 1);
        if let Some(line) = self.lines.get_mut(from) {
            (line.text, line.detail) = (text, Detail::Named);
        }
    }

    pub(super) fn counterexample(&self, fault: &str) -> Counterexample {
        let log = self.mock.log_entries();
        let ends = self.lines.iter().skip(1).map(|it| it.first_entry).chain([log.len()]);
        let mut text = format!("{fault}:");
        for (line, end) in self.lines.iter().zip(ends) {
            text += &line.show(&log, line.first_entry..end, fault);
        }
        Counterexample::in_words(text)
    }
}

impl Line {
    fn show(&self, log: &[LogEntry], entries: Range<usize>, fault: &str) -> String {
        let mut text = format!("\n    {}", self.text);
        let at_each_end = match self.detail {
            Detail::Entries => ENTRIES_AT_EACH_END,
            Detail::Named => 0,
            Detail::Numbers => return text + &numbers(entries),
        };
        let mut is_in_gap = at_each_end == 0;
        for index in entries.clone() {
            let is_near_an_end = (index - entries.start).min(entries.end - 1 - index) < at_each_end;
            let is_shown = is_near_an_end || fault.contains(&format!("#{index} "));
            if is_shown {
                _ = write!(text, "\n        #{index} {}", log[index]);
            } else if !is_in_gap {
                text += "\n        ...";
            }
            is_in_gap = !is_shown;
        }
        text
    }
}

fn numbers(entries: Range<usize>) -> String {
    let numbers: Vec<_> = entries.map(|index| format!("#{index}")).collect();
    if numbers.is_empty() { String::new() } else { format!(" ({})", numbers.join(", ")) }
}
