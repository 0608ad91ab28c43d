//! A kernel whose symbol says that it works on `bf16`.

use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::cuda::Machine;
use offload_rr_test_support::kernels::compile;
use offload_rr_test_support::simulated::Rig;
use serde_json::{Value, json};

use crate::command::utf8;
use crate::scene::record;

const SOURCE: &str = include_str!("../../../tests/programs/cuda/halves_kernel.c");
const SYMBOL: &str = "_Z8row_sumsPK14__nv_bfloat162P13__nv_bfloat16S2_";

#[test]
fn a_dump_has_the_types_that_a_symbol_gives_and_guesses_none() {
    let Some(machine) = Machine::new("") else { return };
    let program = machine.build("halves.c", &["-lcuda"]);
    for (symbol, expected) in [
        ("_Z8row_sumsPKaPas", json!([["device1", "i8"], ["device2", "i8"], ["arg2", "i16"]])),
        ("row_sums", json!([["device1", null], ["device2", null], ["arg2", null]])),
    ] {
        let image = compile(&SOURCE.replace(SYMBOL, symbol), &["-Wl,-Bsymbolic", "-nostartfiles"]);
        let image = machine.write(symbol, Rig::Cuda.relabel(&image));
        let take = record(&machine, &[], &program, &[utf8(&image), symbol]);
        let file = image.with_extension("npz");
        let dumped = take
            .run("dump", &["arg:0", "arg:1", "arg:2", "--json", "-o", utf8(&file)])
            .exits(0)
            .each("arrays");
        let arrays = dumped[0].as_array().unwrap().iter();
        assert_eq!(arrays.map(|it| json!([it["name"], it["type"]])).collect::<Value>(), expected);
    }
}

#[test]
fn rounding_in_bf16_is_told_from_a_doubled_row() {
    let Some(machine) = Machine::new("") else { return };
    let [image, reordered, doubled] = ["RECORDED", "REORDERED", "DOUBLED"].map(|name| {
        let flags = ["-Wl,-Bsymbolic", "-nostartfiles", &format!("-D{name}")];
        machine.write(name, Rig::Cuda.relabel(&compile(SOURCE, &flags)))
    });
    let take =
        record(&machine, &[], machine.build("halves.c", &["-lcuda"]), &[utf8(&image), SYMBOL]);
    take.verify();
    assert_mentions(&take.inspect(&["0"]), &["__nv_bfloat162* 0x", "bf16* 0x", "bf16 0.5"]);

    let replay = |image, flags: &[&str]| {
        take.run("replay", &[&["--verify", "--image", utf8(image)], flags].concat())
    };
    let suggested = "device2=bf16:rel:2e-2";
    assert_mentions(&replay(&reordered, &[]).exits(1).stdout, &["bf16 values", suggested]);
    for tolerance in [suggested, "ulp:2"] {
        replay(&reordered, &["--tolerance", tolerance]).exits(0);
        let wrong = replay(&doubled, &["--tolerance", tolerance]).exits(1).stdout;
        assert_mentions(&wrong, &["128 bf16 values", "128 ulp", "the worst is device2["]);
        assert!(!wrong.contains("rounding"), "{wrong}");
    }

    let launch = take.launch(0);
    let args = launch.args().unwrap();
    for (scale, status) in [("0.5", 0), ("0.25", 1), ("1e39", 2)] {
        let list = format!("{},{},{scale}", args[0], args[1]);
        take.run("replay", &["--verify", "--args", &list]).exits(status);
    }
}
