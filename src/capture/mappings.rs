//! Which addresses the program uses.
//!
//! Each thread adds lines to that list, so reading it for every launch would make the cost grow with the threads.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use rustix::process::Pid;

use super::conversation::Conversation;
use crate::error::Result;
use crate::model::{AddrRange, DeviceAddr};
use crate::shared::protocol::{FIXED_RANGE, Kernel, Span};

/// A list is used for this many times as long as it took to read.
const LIFETIME_FACTOR: u32 = 50;

/// The last list of each process.
#[derive(Default)]
pub(super) struct MappingLists(HashMap<Pid, Listed>);

struct Listed {
    mappings: Mappings,
    read_at: Instant,
    lifetime: Duration,
    /// Those that have been launched in the process. The first launch of each gets a fresh list.
    kernels: HashSet<Kernel>,
}

#[derive(Clone)]
pub(super) struct Mappings {
    pub(super) address_space: Vec<AddrRange>,
    pub(super) code_space: Vec<AddrRange>,
}

impl MappingLists {
    pub(super) fn for_launch(
        &mut self,
        process: Pid,
        kernel: &Kernel,
        conversation: &mut Conversation<'_>,
    ) -> Result<Mappings> {
        if let Some(listed) = self
            .0
            .get(&process)
            .filter(|it| it.read_at.elapsed() < it.lifetime && it.kernels.contains(kernel))
        {
            return Ok(listed.mappings.clone());
        }
        let start = Instant::now();
        let text = conversation.list_mappings()?;
        let mappings = Mappings {
            address_space: parse_memory_map(&text),
            code_space: parse_code_space(&text),
        };
        let mut kernels = self.0.remove(&process).map(|it| it.kernels).unwrap_or_default();
        kernels.insert(kernel.clone());
        self.0.insert(
            process,
            Listed {
                mappings: mappings.clone(),
                read_at: Instant::now(),
                lifetime: start.elapsed() * LIFETIME_FACTOR,
                kernels,
            },
        );
        Ok(mappings)
    }

    pub(super) fn forget(&mut self, process: Pid) {
        self.0.remove(&process);
    }
}

/// The addresses that start the lines of `/proc/self/maps`, merged.
pub(super) fn parse_memory_map(text: &str) -> Vec<AddrRange> {
    ranges_of(text.lines())
}

/// Those of them at which a GPU's code may be: all but the host's data and files, and the fixed range. A
/// driver keeps the addresses of device memory to itself by mappings that cannot be accessed, or that
/// are of its device's files.
fn parse_code_space(text: &str) -> Vec<AddrRange> {
    let candidates = ranges_of(text.lines().filter(|line| {
        let rights = line.split(' ').nth(1).unwrap_or_default();
        let is_data = rights.starts_with('r') && !rights.contains('x');
        let is_file = line.contains(" /") && !line.ends_with(" (deleted)");
        !(is_data || is_file) || line.contains(" /dev/nvidia")
    }));
    let fixed = Span { addr: FIXED_RANGE.start, len: FIXED_RANGE.len() }.range().ok();
    candidates.into_iter().flat_map(|range| range.without(fixed)).collect()
}

fn ranges_of<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<AddrRange> {
    AddrRange::merge(lines.filter_map(|line| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let (start, end) =
            (u64::from_str_radix(start, 16).ok()?, u64::from_str_radix(end, 16).ok()?);
        AddrRange::new(DeviceAddr::new(start), end.checked_sub(start)?)
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpus_code_is_not_looked_for_in_the_hosts_data_or_files() {
        let map = "\
            200400000-200600000 rw-s 00000000 00:05 9 /dev/nvidia0\n\
            2fff00000000-310000000000 ---p 00000000 00:00 0\n\
            55d0c000-55d0e000 r-xp 00000000 fe:00 12 /bin/app\n\
            55d1c000-55d1e000 rw-p 00000000 00:00 0 [heap]\n\
            7f0000000000-7f0002000000 ---p 00000000 00:00 0\n";
        assert_eq!(
            parse_code_space(map).iter().map(ToString::to_string).collect::<Vec<_>>(),
            [
                "0x200400000..0x200600000",
                "0x2fff00000000..0x300000000000",
                "0x7f0000000000..0x7f0002000000"
            ]
        );
    }
}
