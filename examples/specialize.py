#!/usr/bin/env python3
"""Compiles a kernel's constant arguments into its bitcode, for `offload-rr tune`:

    offload-rr tune app.rr --kernel step --build 'specialize.py opt-22 {bitcode} {scalars} {out}'

It replaces parameters of integer types, as all scalars of an OpenMP kernel are, and then optimises.
"""
import json
import re
import subprocess
import sys

# The attributor carries constants into the functions that OpenMP's runtime calls back.
PASSES = "attributor,default<O3>"


def specialize(module, kernel, scalars):
    """Returns the text of `module`, with each scalar in place of its parameter of `kernel`."""
    definition = rf'^define .*@"?{re.escape(kernel)}"?(\(.*\n)((?:.*\n)*?)^}}'
    function = re.search(definition, module, re.MULTILINE)
    if not function:
        sys.exit(f"error: the bitcode does not define {kernel}")
    parameters = re.findall(r"(?:^\(|, )(\w+)[^%]*(%[\w.]+)", function[1])
    body = function[2]
    for scalar in scalars:
        kind, name = parameters[scalar["parameter"]]
        if re.fullmatch(r"i\d+", kind):
            body = re.sub(rf"{re.escape(name)}(?![\w.])", scalar["bits"], body)
    return module[: function.start(2)] + body + module[function.end(2) :]


def main(opt, bitcode, scalars_path, out):
    with open(scalars_path) as file:
        given = json.load(file)
    module = subprocess.run([opt, "-S", bitcode], stdout=subprocess.PIPE, text=True, check=True).stdout
    module = specialize(module, given["kernel"], given["scalars"])
    subprocess.run([opt, f"-passes={PASSES}", "-o", out], input=module, text=True, check=True)


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    main(*sys.argv[1:])
