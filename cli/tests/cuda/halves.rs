//! A kernel whose symbol says that it works on `bf16`.

use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::cuda::Machine;
use offload_rr_test_support::kernels::compile;
use offload_rr_test_support::simulated::Rig;

use crate::command::utf8;
use crate::scene::record;

#[test]
fn rounding_in_bf16_is_told_from_a_doubled_row() {
    let Some(machine) = Machine::new("") else { return };
    let [image, reordered, doubled] = ["RECORDED", "REORDERED", "DOUBLED"].map(|name| {
        let source = include_str!("../../../tests/programs/cuda/halves_kernel.c");
        let flags = ["-Wl,-Bsymbolic", "-nostartfiles", &format!("-D{name}")];
        machine.write(name, Rig::Cuda.relabel(&compile(source, &flags)))
    });
    let take = record(&machine, &[], machine.build("halves.c", &["-lcuda"]), &[utf8(&image)]);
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
