//! Naming the flags that the library's remedies call for.

use std::fmt::Display;

use offload_rr::{Error, Setting};

/// The error's message, with the flags that carry out its remedy.
pub(crate) fn explain(error: &Error) -> String {
    match error {
        Error::BaselineDiffers { tolerances, .. } if !tolerances.is_empty() => {
            format!("{error} (--tolerance {})", tolerances.join(" --tolerance "))
        }
        _ => with_flags(error, &error.settings()),
    }
}

pub(crate) fn with_flags(message: impl Display, settings: &[Setting]) -> String {
    let flags: Vec<&str> = settings.iter().copied().filter_map(flag).collect();
    if flags.is_empty() { message.to_string() } else { format!("{message} ({})", flags.join(", ")) }
}

fn flag(setting: Setting) -> Option<&'static str> {
    Some(match setting {
        Setting::Image => "--image FILE",
        Setting::ArgOrder => "--arg-order same",
        Setting::Base => "--base ADDR",
        Setting::Args => "--args V,V,...",
        Setting::IgnoreLimits => "--ignore-limits",
        Setting::Launch => "--launch",
        Setting::AllMemory => "--all-memory",
        Setting::Output => "-o DIR",
        Setting::Shard => "--shard I/N",
        Setting::Kernel => "--kernel",
        Setting::Skip => "--skip",
        Setting::Limit => "--limit",
        Setting::Every => "--every",
        Setting::DeviceIndex => "--device-id",
        Setting::MemorySize => "--memory-size",
        Setting::Patience => "--patience",
        Setting::FixedAddresses => "--fixed-addresses off",
        Setting::KeepFree => "--keep-free SIZE",
        Setting::SameHost => "--assume-same-host",
        Setting::Results => "--results",
        Setting::AllLaunches => "--limit all",
        Setting::Budget => "--budget N",
        Setting::SharedMemory => "--shared-memory BYTES",
        _ => return None,
    })
}
