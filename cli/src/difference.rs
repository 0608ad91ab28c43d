//! A difference as JSON.

use offload_rr::{Difference, Place};
use serde_json::{Value, json};

pub(crate) fn to_json(difference: &Difference) -> Value {
    let (kind, name, addr) = match difference.place() {
        Place::Allocation { addr, name, .. } => ("allocation", name.as_ref(), Some(addr)),
        Place::Memory { addr, .. } => ("memory", None, Some(addr)),
        Place::Global { name, .. } => ("global", Some(name), None),
        Place::StaticData { addr, .. } => ("static_data", None, Some(addr)),
        _ => ("other", None, None),
    };
    let samples = difference.samples().iter().map(|sample| {
        json!({ "offset": sample.offset(), "path": difference.path_of(*sample), "expected": sample.expected().to_string(), "actual": sample.actual().to_string() })
    });
    json!({
        "kind": kind,
        "name": name,
        "addr": addr.map(ToString::to_string),
        "type": difference.value_type().to_string(),
        "values": difference.values_differing(),
        "bytes": difference.bytes_differing(),
        "samples": samples.collect::<Value>(),
    })
}
