//! `offload-rr devices`

use clap::Args;
use offload_rr::Device;
use serde_json::json;

use crate::{Failure, Status, print};

#[derive(Debug, Args)]
pub(crate) struct Options {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(options: &Options) -> Result<Status, Failure> {
    let devices = Device::all();
    if options.json {
        print::json(&json!({ "devices": devices.iter().map(to_json).collect::<Vec<_>>() }))?;
    } else {
        print::table(["NAME", "MEMORY", "VA MAPPING", "DESCRIPTION"], devices.iter().map(to_row))?;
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
