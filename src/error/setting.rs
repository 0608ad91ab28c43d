//! What a tool needs in order to name its own flag or field in a remedy.

use serde::{Deserialize, Serialize};

use super::{Error, Missing};

/// Something that the caller chooses, and that a message asks to change.
///
/// Messages describe a remedy in words. A tool can add how its users do that: a command line
/// would name a flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Setting {
    /// The image that replaces the recorded one: [`Launch::set_image`](crate::Launch::set_image).
    Image,
    /// How a rebuilt kernel gets its arguments: [`ArgOrder`](crate::ArgOrder).
    ArgOrder,
    /// The memory's address: [`Launch::set_base`](crate::Launch::set_base).
    Base,
    /// The arguments: [`Launch::set_args`](crate::Launch::set_args).
    Args,
    /// Whether to [hold a geometry against the program's limits](crate::Launch::validate_geometry).
    IgnoreLimits,
    /// Which launches of a recording are used.
    Launch,
    /// Whether a launch keeps the memory that it [cannot reach](crate::Launch::drop_unreachable_memory).
    AllMemory,
    /// The directory that is written to.
    Output,
    /// Which [share](crate::tune::Shard) of a sweep this process takes.
    Shard,
    /// Which kernels are recorded.
    Kernel,
    /// How many launches of each kernel are skipped.
    Skip,
    /// How many launches of each kernel are recorded.
    Limit,
    /// The number of the device whose launches are recorded.
    DeviceIndex,
    /// The most memory that a recorded launch may have.
    MemorySize,
    /// How long a recorded launch waits for the program's other threads.
    Patience,
    /// Whether a recorded program's memory comes from a fixed range of addresses.
    FixedAddresses,
    /// How much of its disk the recording of a program leaves free.
    KeepFree,
    /// How many launches of each kernel there are from one recorded launch to the next.
    Every,
    /// Whether a sequence [assumes the same host](crate::judge::Sequence::assume_same_host).
    SameHost,
    /// Whether the content of all of a program's [results](crate::Recording::results) is kept.
    Results,
    /// Whether each launch is recorded, and not a sample.
    AllLaunches,
    /// How many candidates a sweep [samples](crate::tune::Tuning::sample).
    Budget,
    /// The [dynamic shared memory](crate::recording::Resize::shared_memory) of a launch with other sizes.
    SharedMemory,
}

impl Error {
    /// The settings that the message's remedy is about, in its order.
    pub fn settings(&self) -> Vec<Setting> {
        match self {
            Self::Invalid { setting, .. }
            | Self::BadImage { setting, .. }
            | Self::CannotTell { setting, .. }
            | Self::Inexpressible { setting, .. }
            | Self::NotCaptured { setting, .. } => Vec::from_iter(*setting),
            Self::Incomplete { missing } => missing.iter().map(Missing::setting).collect(),
            Self::OutsideLimits { .. } => vec![Setting::IgnoreLimits],
            Self::OtherResults { .. } => vec![Setting::Output],
            _ => Vec::new(),
        }
    }
}

impl Missing {
    /// What supplies it.
    pub fn setting(&self) -> Setting {
        match self {
            Self::Image { .. } => Setting::Image,
            Self::Base => Setting::Base,
            Self::Args { .. } => Setting::Args,
        }
    }
}
