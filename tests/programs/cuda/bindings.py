"""A client of NVIDIA's Python bindings: `bindings.py IMAGE`."""

import array
import ctypes
import sys

from cuda.bindings import driver


def checked(status, *values):
    assert status == driver.CUresult.CUDA_SUCCESS, status
    return values[0] if values else None


checked(*driver.cuInit(0))
checked(*driver.cuCtxSetCurrent(checked(*driver.cuDevicePrimaryCtxRetain(0))))
with open(sys.argv[1], "rb") as image:
    module = checked(*driver.cuModuleLoadData(image.read()))
add = checked(*driver.cuModuleGetFunction(module, b"add"))

values = array.array("i", range(8))
x = checked(*driver.cuMemAlloc(32))
checked(*driver.cuMemcpyHtoD(x, values, 32))
for count in (8, 3):
    checked(*driver.cuLaunchKernel(add, 1, 1, 1, 8, 1, 1, 0, 0, ((int(x), count), (ctypes.c_void_p, ctypes.c_int)), 0))
checked(*driver.cuMemcpyDtoH(values, x, 32))
print(*values)
