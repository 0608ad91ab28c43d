//! `offload-rr devices`

use clap::Args;
use offload_rr::{BackendKind, Device, Error};
use serde_json::json;

use crate::{Failure, Status, print};

#[derive(Debug, Args)]
pub(crate) struct Options {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(options: &Options) -> Result<Status, Failure> {
    let (mut devices, mut absent) = (Vec::new(), Vec::new());
    for backend in BackendKind::ALL {
        let found = backend.devices();
        let is_alone = found.len() == 1;
        for (index, device) in found.into_iter().enumerate() {
            let name = if is_alone { backend.to_string() } else { format!("{backend}:{index}") };
            match device {
                Ok(device) => devices.push(device),
                Err(Error::NoDevice { reason, .. }) => absent.push((name, reason)),
                Err(error) => absent.push((name, error.to_string())),
            }
        }
    }
    if options.json {
        let absent: Vec<_> = absent
            .iter()
            .map(|(backend, reason)| json!({ "backend": backend, "reason": reason }))
            .collect();
        print::json(
            &json!({ "devices": devices.iter().map(to_json).collect::<Vec<_>>(), "absent": absent }),
        )?;
    } else {
        print::table(["NAME", "MEMORY", "VA MAPPING", "DESCRIPTION"], devices.iter().map(to_row))?;
        for (index, (backend, reason)) in absent.iter().enumerate() {
            let gap = if index == 0 { "\n" } else { "" };
            print::result(format_args!("{gap}No {backend} device: {}", print::printable(reason)))?;
        }
    }
    Ok(Status::Success)
}

fn to_json(device: &Device) -> serde_json::Value {
    json!({
        "name": device.name(),
        "description": device.description(),
        "total_memory": device.total_memory(),
        "va_supported": device.is_va_supported(),
        "va_granularity": device.va_granularity(),
    })
}

fn to_row(device: &Device) -> [String; 4] {
    let mapping = device
        .va_granularity()
        .map_or_else(|| "no".to_owned(), |bytes| format!("yes, by {}", print::size(bytes)));
    [
        device.name().to_owned(),
        print::size(device.total_memory()),
        mapping,
        device.description().to_owned(),
    ]
}
