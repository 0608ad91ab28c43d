//! Sizes, numbers, tolerances, variables and symbol names.

use std::path::Path;

use crate::image::stable_name;
use crate::model::{DeviceAddr, Value, ValueType};
use crate::openmp::TargetRegion;
use crate::recording::Formula;
use crate::recording::llvm::Variables;
use crate::support::number::parse_size;
use crate::tune::{Parameter, Shard};
use crate::verify::Tolerance;

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let texts = [
        "1.5 GiB",
        "-0x1000",
        "2.5e-3",
        "ON",
        "1/4",
        "cover/4+1x2*8",
        "P=f(a,b),c\\,d",
        "arg:2[0..4K]=f32:ulp:4",
        "0x1000[8..]=ignore",
        "a.b#2=rel:1e-9",
        "\"a.b\"[].v[2][0..2]=bf16:ulp:2",
        "grid(3, -1)%x=f16:abs:0.5",
        "__omp_offloading_fd00_2a41b__Z4stepv_l42_1",
        "x_9c41d_decl_tgt_ref_ptr.llvm.7",
    ];
    texts.map(Vec::from).to_vec()
}

pub(super) fn run(input: &[u8], _: &Path) {
    let text = &*String::from_utf8_lossy(input);
    if let Ok(size) = parse_size(text) {
        assert_eq!(parse_size(&size.to_string()).unwrap(), size);
    }
    if let Ok(addr) = text.parse::<DeviceAddr>() {
        assert_eq!(addr.to_string().parse::<DeviceAddr>().unwrap(), addr);
    }
    if let Ok(shard) = text.parse::<Shard>() {
        assert_eq!(shard.to_string().parse::<Shard>().unwrap(), shard);
    }
    if let Ok(formula) = text.parse::<Formula>() {
        assert_eq!(formula.to_string().parse::<Formula>().unwrap(), formula);
    }
    text.parse::<Parameter>().ok();
    if let Ok(tolerance) = text.parse::<Tolerance>() {
        assert_eq!(tolerance.to_string().parse::<Tolerance>().unwrap(), tolerance);
    }
    for value_type in [
        ValueType::I8,
        ValueType::U32,
        ValueType::F16,
        ValueType::Bf16,
        ValueType::F32,
        ValueType::F64,
        ValueType::Ptr,
    ] {
        if let Ok(value) = Value::parse(value_type, text) {
            assert_eq!(
                Value::parse(value_type, &value.to_string()).unwrap().to_string(),
                value.to_string()
            );
        }
    }
    for variable in ["_DEVMEM_SIZE", "_MEMSIZE", "_OUTPUT", "_DEVICE", "_FILENAME"] {
        Variables::read(|name| name.ends_with(variable).then(|| text.into())).ok();
    }
    assert!(stable_name(text).len() <= text.len());
    assert!(TargetRegion::of_symbol(text).is_none_or(|region| text.contains(region.function())));
}
