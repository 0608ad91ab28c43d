//! The types of allocations that get one only with the first launch that uses them.

use std::collections::HashMap;

use super::pairing::Pairing;
use crate::error::Result;
use crate::model::{AddrRange, Layout};
use crate::recording::Launch;
use crate::verify::Part;

/// An allocation's name and range, which a later one may have too.
type Key = (Option<String>, AddrRange);

/// Hands a type back through the launches that have left its allocation alone. A launch that changes memory may use it as
/// any type, and another type's padding would hide what it wrote.
#[derive(Default)]
pub(super) struct LateTypes {
    /// For each rank, the untyped allocations of its latest launch, with the launches since one changed them.
    waiting: HashMap<Option<u32>, HashMap<Key, Vec<usize>>>,
    /// By launch and range.
    found: HashMap<(usize, AddrRange), Layout>,
}

impl LateTypes {
    /// Takes the launches of one recording, in their order.
    pub(super) fn add(&mut self, launch: &Launch) -> Result<()> {
        let waiting = self.waiting.entry(launch.rank()).or_default();
        let mut earlier = std::mem::take(waiting);
        for region in launch.regions() {
            let is_left_alone = !region.snapshot().may_have_changed()?;
            for allocation in region.allocations() {
                let key = (allocation.name.clone(), allocation.range);
                let mut launches = earlier.remove(&key).unwrap_or_default();
                if let Some(layout) = &allocation.layout {
                    let typed = |index| ((index, allocation.range), layout.clone());
                    self.found.extend(launches.into_iter().map(typed));
                } else if is_left_alone {
                    launches.push(launch.index());
                    waiting.insert(key, launches);
                }
            }
        }
        Ok(())
    }

    fn of(&self, launch: &Launch, part: &Part) -> Option<&Layout> {
        self.found.get(&(launch.index(), AddrRange::new(part.addr?, part.len())?))
    }

    /// Types the pairs that have no type and that both launches have left alone.
    pub(super) fn apply(
        types: [&Self; 2],
        launches: [&Launch; 2],
        pairing: &mut Pairing,
    ) -> Result<()> {
        for pair in &pairing.pairs {
            let parts = [0, 1].map(|side| &pairing.parts[side][pair[side]]);
            let late = (0..2).find_map(|side| types[side].of(launches[side], parts[side]));
            if let Some(layout) = late
                && parts.iter().all(|it| it.layout.is_none())
                && !parts[0].snapshot.may_have_changed()?
                && !parts[1].snapshot.may_have_changed()?
            {
                pairing.parts[0][pair[0]].layout = Some(layout.clone());
            }
        }
        Ok(())
    }
}
