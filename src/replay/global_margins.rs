//! The unused bytes after the globals of a host image, where an overrun of one lands.

use super::paint::Paint;
use crate::device::{Memory, Program};
use crate::error::Result;
use crate::verify::{Binding, Overrun, Part};

#[derive(Debug, Default)]
pub(super) struct GlobalMargins(Vec<Margin>);

#[derive(Debug)]
struct Margin {
    global: Part,
    /// How far it is from the global's end.
    distance: u64,
    memory: Memory,
}

impl GlobalMargins {
    /// Adds those of `globals`, which are in `program`. The padding of a recorded image is part of the
    /// recorded state, so only that of a replacement counts.
    pub(super) fn add(
        &mut self,
        globals: &[Binding<Memory>],
        program: &Program,
        is_replacement: bool,
    ) -> Result<()> {
        let mut unused = Vec::from_iter(program.rest_of_last_page());
        for padding in program.padding().filter(|_| is_replacement) {
            let follows_global = globals.iter().any(|it| it.memory.range().end() == padding.addr());
            if follows_global && Paint::Zeros.find_writes(&padding)?.is_empty() {
                unused.push(padding);
            }
        }
        for memory in unused {
            let distance = |it: &Binding<Memory>| {
                memory.addr().get().checked_sub(it.memory.range().end().get())
            };
            let nearest = globals
                .iter()
                .filter_map(|it| Some((distance(it)?, it)))
                .min_by_key(|&(distance, _)| distance);
            self.0.extend(nearest.map(|(distance, it)| Margin {
                global: it.part.clone(),
                distance,
                memory,
            }));
        }
        Ok(())
    }

    pub(super) fn paint(&self, paint: Paint) -> Result<()> {
        self.0.iter().try_for_each(|margin| paint.apply(&margin.memory))
    }

    pub(super) fn find_overruns(&self, paint: Paint, is_own: bool) -> Result<Vec<Overrun>> {
        let mut overruns = Vec::new();
        for Margin { global, distance, memory } in &self.0 {
            let written = paint.find_writes(memory)?;
            if let Some((first, last)) = written.first().zip(written.last()) {
                overruns.push(Overrun::past_end_of(
                    global,
                    distance + first.start..distance + last.end,
                    is_own,
                ));
            }
        }
        Ok(overruns)
    }
}
