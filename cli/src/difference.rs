//! A difference as JSON.

use offload_rr::{Difference, Place, Sample};
use serde_json::{Value, json};

pub(crate) fn to_json(difference: &Difference) -> Value {
    let (kind, name, addr) = match difference.place() {
        Place::Allocation { addr, name, .. } => ("allocation", name.as_ref(), Some(addr)),
        Place::Memory { addr, .. } => ("memory", None, Some(addr)),
        Place::Global { name, .. } => ("global", Some(name), None),
        Place::StaticData { addr, .. } => ("static_data", None, Some(addr)),
        Place::Variable { name, .. } => ("variable", Some(name), None),
        _ => ("other", None, None),
    };
    let sample = |sample: Sample| {
        json!({
            "offset": sample.offset(),
            "path": difference.path_of(sample),
            "expected": sample.expected().to_string(),
            "actual": sample.actual().to_string(),
        })
    };
    json!({
        "kind": kind,
        "name": name,
        "addr": addr.map(ToString::to_string),
        "type": difference.value_type().to_string(),
        "values": difference.values_differing(),
        "bytes": difference.bytes_differing(),
        "samples": difference.samples().iter().copied().map(sample).collect::<Value>(),
        "worst": difference.worst().map(sample),
        "max_absolute_error": difference.max_absolute_error(),
        "max_relative_error": difference.max_relative_error(),
        "max_ulp_error": difference.max_ulp_error(),
    })
}
