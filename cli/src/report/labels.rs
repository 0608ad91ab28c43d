//! The names of the arrays along the memory's axis.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use maud::{Markup, html};
use offload_rr::{Launch, Region};

use super::axis::Axis;
use super::{chart, text};

/// An array needs one in this many bytes of the axis to have room for a line of text.
const MAX_COLUMNS: u64 = 64;

/// About this many letters fit along the whole axis.
const LETTERS: f64 = 80.0;

/// Arrays that had the same addresses at different times stand above each other, in so many lines.
const MAX_LINES: usize = 4;

/// The names of the arrays that are wide enough for one, by their first address and their end.
#[derive(Default)]
pub(super) struct Labels(BTreeMap<(u64, u64), BTreeSet<String>>);

struct Label {
    /// Its place on the axis.
    span: Range<u64>,
    names: String,
}

impl Labels {
    /// Adds the arrays of a launch whose memory `axis` includes.
    pub(super) fn include(&mut self, launch: &Launch, axis: &Axis) {
        let is_wide = |len: u64| len >= axis.len() / MAX_COLUMNS;
        self.0.retain(|(start, end), _| is_wide(end - start));
        let allocations = launch.regions().iter().flat_map(Region::allocations);
        for allocation in allocations.filter(|it| is_wide(it.len())) {
            let Some(name) = allocation.name() else { continue };
            let start = allocation.addr().get();
            self.0.entry((start, start + allocation.len())).or_default().insert(text::name(name));
        }
    }

    pub(super) fn render(&self, axis: &Axis) -> Markup {
        let lines = self.lines(axis);
        let left_out: usize = lines.iter().skip(MAX_LINES).map(Vec::len).sum();
        html! {
            @if !lines.is_empty() {
                div.row { div.arrays {
                    @if left_out > 0 {
                        "Left out: " (text::count(left_out, "name", "names")) " of other arrays at these addresses."
                    }
                    @for line in lines.iter().take(MAX_LINES).rev() { (render_line(line, axis)) }
                } }
            }
        }
    }

    /// Each label is in the first line that has room for it.
    fn lines(&self, axis: &Axis) -> Vec<Vec<Label>> {
        let mut lines: Vec<Vec<Label>> = Vec::new();
        for (&(start, end), names) in &self.0 {
            let Some(position) = axis.position(&(start..end)) else { continue };
            let names: Vec<&str> = names.iter().map(String::as_str).collect();
            let label = Label {
                span: position..position + (end - start),
                names: text::name(&names.join(" / ")),
            };
            let has_room = |line: &&mut Vec<Label>| line.iter().all(|it| it.span.end <= position);
            match lines.iter_mut().find(has_room) {
                Some(line) => line.push(label),
                None => lines.push(vec![label]),
            }
        }
        lines
    }
}

/// A name that is longer than its array is wide stands upright.
fn render_line(line: &[Label], axis: &Axis) -> Markup {
    let share = |bytes: u64| chart::share(bytes, axis.len());
    let ends = [0].into_iter().chain(line.iter().map(|label| label.span.end));
    html! {
        div {
            @for (Label { span, names }, previous_end) in line.iter().zip(ends) {
                @let (gap, width) = (share(span.start - previous_end), share(span.end - span.start));
                @let letters = u32::try_from(names.chars().count()).map_or(f64::MAX, f64::from);
                @let style = format!("margin-left:{:.3}%;width:{:.3}%", 100.0 * gap, 100.0 * width);
                span.upright[letters > LETTERS * width] style=(style) title=(names) { span { (names) } }
            }
        }
    }
}
