//! A trace as a table with a row for each event.

use std::collections::HashMap;
use std::io::{self, BufWriter, Read, Write};

use csv::{ReaderBuilder, StringRecord, Trim};

use super::importer::{Importer, Request};
use super::{read_all, text_of};
use crate::error::{Error, Result};
use crate::strategy::{Step, Trace};
use crate::support::bytes::to_usize;

/// For a file that gives none. It is what LLVM's recorder aligns to.
const DEFAULT_ALIGN: u64 = 16;

impl Trace {
    /// Reads a table with the columns `event` (`alloc`, `free` or `launch`), `address`, `size` and perhaps `align` and `queue`, in any
    /// order and among others. Numbers are decimal or start with `0x`, and a comment starts with `#`. The column `queue`, or `stream`, holds
    /// numbers or names, and an empty cell there is the same as 0.
    ///
    /// It may start in mid-run. A block that is freed and was never allocated counts as live from the start
    /// if its row has the size, and else among the [unmatched frees](Self::unmatched_frees).
    ///
    /// ```
    /// use offload_rr::strategy::{FreeList, Trace};
    ///
    /// let table = "event,address,size\nalloc,0x7f00,100\nfree,0x1000,500\nfree,0x7f00,\n";
    /// assert_eq!(Trace::read_csv(table.as_bytes())?.run(FreeList::new(), 4096)?.peak_live(), 600);
    /// # Ok::<(), offload_rr::Error>(())
    /// ```
    ///
    /// # Errors
    /// With the line, for a value that cannot be read, an address that is allocated while it is live, and one that is freed twice.
    pub fn read_csv(file: impl Read) -> Result<Self> {
        let bytes = read_all(file)?;
        let text = text_of(&bytes);
        for delimiter in *b",;\t" {
            let reader = ReaderBuilder::new()
                .delimiter(delimiter)
                .has_headers(false)
                .flexible(true)
                .trim(Trim::All)
                .from_reader(text.as_bytes());
            // Text from memory has no errors to give a flexible reader.
            let mut rows = reader.into_records().flatten();
            let Some(columns) = rows.find_map(|row| Columns::named_in(&row)) else { continue };
            let (mut importer, mut queues) = (Importer::default(), Queues::default());
            for row in rows.filter(|row| !columns.is_blank_or_comment(row)) {
                columns.import(&row, &mut queues, &mut importer).map_err(|reason| {
                    Error::invalid(format!("line {} of the trace: {reason}", line_of(&row, &text)))
                })?;
            }
            return importer.finish();
        }
        Err(Error::invalid(
            "the trace has no row that names the columns `event`, `address` and `size`; add one, with commas between them",
        ))
    }

    /// Writes what [`read_csv`](Self::read_csv) reads. The addresses are made up, and none is used twice.
    /// There is a column `queue` if the trace has several.
    ///
    /// # Errors
    /// If writing fails.
    pub fn write_csv(&self, file: impl Write) -> io::Result<()> {
        let (mut file, mut blocks, mut end) = (BufWriter::new(file), Vec::new(), 1_u128);
        let has_queues = self.queue_count() > 1;
        let (heading, no_queue) = if has_queues { (",queue", ",") } else { ("", "") };
        writeln!(file, "event,address,size,align{heading}")?;
        for &step in self.steps() {
            match step {
                Step::Allocate { size, align } => {
                    let addr = end.next_multiple_of(align.into());
                    end = addr + u128::from(size);
                    write!(file, "alloc,{addr:#x},{size},{align}")?;
                    if has_queues {
                        write!(file, ",{}", self.queue_of(blocks.len()))?;
                    }
                    blocks.push((addr, size));
                    writeln!(file)
                }
                Step::Free(number) => {
                    writeln!(file, "free,{:#x},{},{no_queue}", blocks[number].0, blocks[number].1)
                }
                Step::Launch => writeln!(file, "launch,,,{no_queue}"),
            }?;
        }
        file.flush()
    }
}

/// The reader's own count is off after a blank line or a carriage return.
fn line_of(row: &StringRecord, text: &str) -> usize {
    let after_previous = row.position().map_or(0, |it| to_usize(it.byte()));
    let rest = text[after_previous..].trim_start_matches(['\r', '\n']);
    1 + text[..text.len() - rest.len()].matches('\n').count()
}

fn has_line_break(row: &StringRecord) -> bool {
    row.as_slice().contains(['\r', '\n'])
}

enum Kind {
    Allocate,
    Free,
    Launch,
}

impl Kind {
    fn named(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().as_str() {
            "alloc" | "allocate" | "malloc" => Some(Self::Allocate),
            "free" => Some(Self::Free),
            "launch" => Some(Self::Launch),
            _ => None,
        }
    }
}

/// A number for each queue that the table names.
#[derive(Default)]
struct Queues(HashMap<QueueName, u64>);

#[derive(PartialEq, Eq, Hash)]
enum QueueName {
    Number(u128),
    Text(String),
}

impl Queues {
    fn number_of(&mut self, cell: Option<&str>) -> u64 {
        let text = cell.unwrap_or("0");
        let name =
            whole_number(text).map_or_else(|| QueueName::Text(text.to_owned()), QueueName::Number);
        let next = self.0.len() as u64;
        *self.0.entry(name).or_insert(next)
    }
}

/// The index of each.
struct Columns {
    event: usize,
    address: usize,
    size: usize,
    align: Option<usize>,
    queue: Option<usize>,
    count: usize,
}

impl Columns {
    fn named_in(row: &StringRecord) -> Option<Self> {
        let find = |names: &[&str]| {
            names
                .iter()
                .find_map(|name| row.iter().position(|cell| cell.eq_ignore_ascii_case(name)))
        };
        Some(Self {
            event: find(&["event", "action", "op"])?,
            address: find(&["address", "addr", "pointer", "ptr"])?,
            size: find(&["size", "bytes"])?,
            align: find(&["align", "alignment"]),
            queue: find(&["queue", "stream"]),
            count: row.len(),
        })
    }

    /// A first column of numbers such as `#12` starts no comment.
    fn is_blank_or_comment(&self, row: &StringRecord) -> bool {
        let is_comment =
            row[0].starts_with('#') && row.get(self.event).and_then(Kind::named).is_none();
        row.iter().all(str::is_empty) || is_comment && !has_line_break(row)
    }

    fn import(
        &self,
        row: &StringRecord,
        queues: &mut Queues,
        importer: &mut Importer,
    ) -> Result<(), String> {
        if has_line_break(row) {
            return Err(
                "a quoted value goes on in the next line, and may hide rows; close its quote"
                    .to_owned(),
            );
        }
        if row.iter().skip(self.count).any(|cell| !cell.is_empty()) {
            return Err(
                "it has more values than there are columns; write numbers without separators"
                    .to_owned(),
            );
        }
        let cell = |index| row.get(index).filter(|cell| !cell.is_empty());
        let count = |name, index| cell(index).map(|text| number::<u64>(name, text)).transpose();
        let address = || number("address", cell(self.address).ok_or("it has no address")?);
        let align = self
            .align
            .map_or(Ok(None), |index| count("alignment", index))?
            .unwrap_or(DEFAULT_ALIGN);
        if !align.is_power_of_two() {
            return Err(format!(
                "the alignment {align} is no power of two; correct it, or leave it out"
            ));
        }
        let queue = self.queue.map_or(0, |index| queues.number_of(cell(index)));
        let event = cell(self.event).unwrap_or_default();
        match Kind::named(event) {
            Some(Kind::Allocate) => {
                let addr = address()?;
                let size = count("size", self.size)?.ok_or("it has no size")?;
                importer.allocate(addr, Request { size, align, queue })
            }
            Some(Kind::Free) => {
                let addr = address()?;
                let size = count("size", self.size)?.unwrap_or(0);
                importer.free(addr, Request { size, align, queue })
            }
            Some(Kind::Launch) => {
                importer.launch();
                Ok(())
            }
            None => {
                Err(format!("`{}` is no event; write alloc, free or launch", event.escape_debug()))
            }
        }
    }
}

fn whole_number(text: &str) -> Option<u128> {
    let hex = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"));
    // pandas writes this for a column that has empty cells.
    let decimal = text.strip_suffix(".0").unwrap_or(text);
    hex.map_or_else(|| decimal.parse(), |digits| u128::from_str_radix(digits, 16)).ok()
}

fn number<T: TryFrom<u128>>(name: &str, text: &str) -> Result<T, String> {
    whole_number(text).and_then(|it| it.try_into().ok()).ok_or_else(|| {
        format!("the {name} `{}` is no whole number; write all its digits and nothing else, in decimal or after 0x", text.escape_debug())
    })
}
