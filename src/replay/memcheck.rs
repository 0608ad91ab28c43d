//! Telling Valgrind's memcheck what a kernel on the host may touch, which is otherwise all mapped and defined to it.

use std::ffi::CString;

use super::regions::Regions;
use crate::error::Result;
use crate::model::AddrRange;
use crate::os::pages;
use crate::os::tool::{self, Access};
use crate::recording::Launch;

/// For memory that has just been restored.
pub(super) fn restrict(launch: &Launch, regions: &Regions) -> Result<()> {
    let now = |range: AddrRange| regions.find(range.start(), range.len()).map(|it| it.range());
    for memory in regions.surroundings()? {
        tool::mark(memory.range(), Access::Forbidden);
    }
    for region in launch.regions().iter().filter(|it| !it.allocations().is_empty()) {
        for gap in region
            .range()
            .unwrap_or_default()
            .without(region.allocations().iter().map(|it| it.range))
        {
            tool::mark(now(gap)?, Access::Forbidden);
        }
    }
    for &undefined in launch.allocations().flat_map(|it| &it.undefined) {
        tool::mark(now(undefined)?, Access::Undefined);
    }
    Ok(())
}

/// For before the next restore.
pub(super) fn lift(regions: &Regions) -> Result<()> {
    for memory in regions.surroundings()?.iter().chain(regions.all().iter().map(|(_, it)| it)) {
        tool::mark(memory.range(), Access::Defined);
    }
    Ok(())
}

/// Of the ranges that hold an address, memcheck names the first that it was told of.
pub(super) fn name_allocations(launch: &Launch, regions: &Regions) -> Result<()> {
    let describe = |range: AddrRange, name: String| {
        tool::describe(range, &CString::new(name).unwrap_or_default());
    };
    let mut named = Vec::new();
    for allocation in launch.allocations() {
        let name = allocation.name().map_or_else(
            || "recorded allocation".to_owned(),
            |name| format!("recorded allocation `{}`", name.escape_debug()),
        );
        named.push((regions.find(allocation.addr(), allocation.len())?.range(), name));
    }
    for (range, name) in &named {
        describe(*range, name.clone());
    }
    for (range, name) in named.iter().rev() {
        describe(
            AddrRange::new(range.end(), pages::size()).unwrap_or_default(),
            format!("red zone (after the {name})"),
        );
    }
    Ok(())
}
