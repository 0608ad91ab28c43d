//! The memory that the program held, from one allocation or free to the next.

use maud::{Markup, html};
use offload_rr::strategy::Step;
use offload_rr::{Error, ErrorKind, Recording};

use super::chart::{self, HEIGHT, MAX_COLUMNS, Scale, WIDTH};
use super::survey::Survey;
use super::text;
use crate::print::{self, size};
use crate::progress::Progress;

const MAX_RANKS: usize = 16;

pub(super) struct Allocations {
    /// One for each rank. LLVM's files have none.
    histories: Vec<(Option<u32>, offload_rr::Result<Option<History>>)>,
    ranks_left_out: usize,
}

impl Allocations {
    pub(super) fn read(recording: &Recording, survey: &Survey) -> Self {
        let history = |recording: &Recording| Ok(History::of(recording.trace()?.steps()));
        let progress = Progress::new("tracing", survey.ranks.len().clamp(1, MAX_RANKS));
        let mut histories = Vec::new();
        for (&rank, path) in survey.ranks.iter().take(MAX_RANKS) {
            histories.push((Some(rank), Recording::open(path).and_then(|it| history(&it))));
            progress.set(histories.len());
        }
        if recording.is_native() && histories.is_empty() {
            histories.push((None, history(recording)));
        }
        drop(progress);

        let allocations =
            Self { histories, ranks_left_out: survey.ranks.len().saturating_sub(MAX_RANKS) };
        for error in allocations.damage() {
            print::diagnostic(
                "error",
                format_args!("the allocation trace cannot be read: {error}"),
            );
        }
        allocations
    }

    pub(super) fn is_damaged(&self) -> bool {
        self.damage().next().is_some()
    }

    fn damage(&self) -> impl Iterator<Item = &Error> {
        let errors = self.histories.iter().filter_map(|(_, history)| history.as_ref().err());
        errors.filter(|error| is_damage(error))
    }

    /// The most that any of the ranks that were read held at once.
    pub(super) fn peak(&self) -> Option<u64> {
        self.histories.iter().flat_map(|(_, history)| history).flatten().map(History::peak).max()
    }

    pub(super) fn render(&self) -> Markup {
        html! {
            @if self.histories.is_empty() {
                p.note { "LLVM's files keep no allocations and no trace of them, only one block of memory for each launch." }
            }
            @for (rank, history) in &self.histories {
                @if let Some(rank) = rank { h3 { "Rank " (rank) } }
                @match history {
                    Ok(Some(history)) => (history.render()),
                    Ok(None) | Err(Error::HostOutOfMemory { .. }) => p.note { "The trace is too long for this process. Give it more memory." },
                    Err(error) if is_damage(error) => {
                        p.error { "The trace cannot be read: " (text::sentence(error)) }
                    },
                    Err(error) => p.note { "There is no trace: " (text::sentence(error)) "." },
                }
            }
            @if self.ranks_left_out > 0 {
                p.note {
                    "Left out: " (text::count(self.ranks_left_out, "rank", "ranks"))
                    ". Report on a rank's own directory to see its allocations."
                }
            }
        }
    }
}

/// A converted recording has no trace, and a long one may not fit in memory.
fn is_damage(error: &Error) -> bool {
    error.kind() == ErrorKind::Recording
}

struct History {
    columns: Vec<Column>,
    steps_per_column: usize,
    allocations: usize,
    frees: usize,
    largest: u64,
}

/// The bytes that were live during some steps.
struct Column {
    least: u64,
    most: u64,
    has_launch: bool,
}

impl History {
    /// `None` if there is no room for the size of each allocation.
    fn of(steps: &[Step]) -> Option<Self> {
        let steps_per_column = steps.len().div_ceil(MAX_COLUMNS).max(1);
        let (mut sizes, mut frees, mut live) = (Vec::new(), 0, 0_u64);
        let allocations = steps.iter().filter(|step| matches!(step, Step::Allocate { .. })).count();
        sizes.try_reserve_exact(allocations).ok()?;
        let columns = steps.chunks(steps_per_column).map(|steps| {
            let mut column = Column { least: u64::MAX, most: 0, has_launch: false };
            for &step in steps {
                match step {
                    Step::Allocate { size, .. } => {
                        sizes.push(size);
                        live = live.saturating_add(size);
                    }
                    // A trace frees only what is live.
                    Step::Free(number) => {
                        frees += 1;
                        live = live.saturating_sub(sizes[number]);
                    }
                    _ => column.has_launch |= step == Step::Launch,
                }
                (column.least, column.most) = (column.least.min(live), column.most.max(live));
            }
            column
        });
        Some(Self {
            columns: columns.collect(),
            steps_per_column,
            allocations,
            frees,
            largest: sizes.into_iter().max().unwrap_or(0),
        })
    }

    fn peak(&self) -> u64 {
        self.columns.iter().map(|column| column.most).max().unwrap_or(0)
    }

    fn render(&self) -> Markup {
        if self.allocations == 0 {
            return html! { p { "The program allocated nothing." } };
        }
        let (scale, count) = (Scale::binary(self.peak()), self.columns.len());
        let area = |bytes: fn(&Column) -> u64| {
            let stairs = self.columns.iter().zip(1..).map(|(column, next)| {
                format!("V{}H{}", scale.y(bytes(column)), chart::x(next, count))
            });
            format!("M0 {HEIGHT}{}V{HEIGHT}z", stairs.collect::<Vec<_>>().concat())
        };
        let ticks = (0..count)
            .filter(|&column| self.columns[column].has_launch)
            .map(|column| format!("M{} {}v8", chart::x(2 * column + 1, 2 * count), HEIGHT + 4.0));
        let plot = html! {
            @if self.steps_per_column > 1 { path.range d=(area(|column| column.most)) {} }
            path.live d=(area(|column| column.least)) {}
            path.peak d={ "M0 " (scale.y(self.peak())) "h" (WIDTH) } {}
            path.ticks d=(ticks.collect::<String>()) {}
        };
        let order = match self.steps_per_column {
            1 => "a column for each allocation, free and launch".to_owned(),
            steps => format!("a column for each {steps} allocations, frees and launches"),
        };
        html! {
            p {
                (text::count(self.allocations, "allocation", "allocations")) " and "
                (text::count(self.frees, "free", "frees")) ", in the program's order. It held at most "
                strong { (size(self.peak())) } ", and the largest allocation has " (size(self.largest)) "."
            }
            @if self.steps_per_column > 1 {
                (chart::legend([("live", "least held in a column"), ("range", "most held"), ("ticks", "recorded launch")]))
            } @else {
                (chart::legend([("live", "memory held"), ("ticks", "recorded launch")]))
            }
            (scale.frame("The memory that the program held", size, ["start", &order, "end"], &plot))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn binning_keeps_a_peak_of_one_step() {
        let pair = |number, size| [Step::Allocate { size, align: 1 }, Step::Free(number)];
        let steps = (0..100_000).flat_map(|it| pair(it, if it == 54_321 { 1 << 40 } else { 8 }));
        let history = History::of(&steps.collect::<Vec<_>>()).unwrap();
        assert_eq!((history.columns.len(), history.peak()), (MAX_COLUMNS, 1 << 40));
    }
}
