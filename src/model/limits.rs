//! The largest launch that a device takes.

use super::{Dim3, Grid};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// The threads of a team, in all.
    pub(crate) team_size: u32,
    pub(crate) threads: Dim3,
    pub(crate) teams: Dim3,
    /// Whether teams times threads has to fit in 32 bits along each axis, as on AMD's GPUs.
    pub(crate) counts_threads_in_32_bits: bool,
    pub(crate) shared_memory: u32,
}

impl Limits {
    /// Any grid, with this much shared memory.
    pub(crate) fn unbounded(shared_memory: u32) -> Self {
        let any = Dim3 { x: u32::MAX, y: u32::MAX, z: u32::MAX };
        Self {
            team_size: u32::MAX,
            threads: any,
            teams: any,
            counts_threads_in_32_bits: false,
            shared_memory,
        }
    }

    /// The error is the rule that `grid` breaks.
    pub(crate) fn check(&self, grid: Grid) -> Result<(), String> {
        let (teams, threads) = (grid.teams().axes(), grid.threads().axes());
        let exceeds = |sizes: [u32; 3], limits: Dim3| {
            sizes.into_iter().zip(limits.axes()).any(|(size, limit)| size > limit)
        };
        let rule = if teams.contains(&0) || threads.contains(&0) {
            "every size must be at least 1".to_owned()
        } else if grid.team_size() > self.team_size.into() {
            format!("a team has at most {} threads", self.team_size)
        } else if exceeds(threads, self.threads) {
            format!("a team has at most {} threads along the axes", self.threads)
        } else if exceeds(teams, self.teams) {
            format!("a grid has at most {} teams", self.teams)
        } else if self.counts_threads_in_32_bits
            && teams
                .into_iter()
                .zip(threads)
                .any(|(teams, threads)| teams.checked_mul(threads).is_none())
        {
            "teams times threads must be below 2^32 along each axis".to_owned()
        } else if grid.shared_memory() > self.shared_memory {
            format!("a team has at most {} bytes of shared memory", self.shared_memory)
        } else {
            return Ok(());
        };
        Err(format!("on this device, {rule}"))
    }
}
