"""`frameworks.py torch|triton|cupy|jax [count]` runs a small job on a real GPU, or prints how many kernels CUPTI sees in it."""

import importlib
import sys

NODE_IS_UNFIT = 77


def with_torch():
    """Products through cuBLAS, a convolution and its gradients through cuDNN, attention, a sort and an FFT."""
    import torch
    from torch.nn import functional

    torch.manual_seed(1)
    square = torch.randn(512, 512, device="cuda")
    layers = torch.nn.Sequential(torch.nn.Conv2d(8, 16, 3), torch.nn.BatchNorm2d(16), torch.nn.SiLU()).cuda().half()
    features = layers(torch.randn(4, 8, 24, 24, device="cuda", dtype=torch.half))
    features.float().abs().mean().backward()
    heads = torch.randn(2, 2, 128, 64, device="cuda", dtype=torch.bfloat16)
    results = [
        (square @ square).log_softmax(1),
        square.bfloat16() @ square.bfloat16().T,
        functional.scaled_dot_product_attention(heads, heads, heads),
        functional.layer_norm(square, (512,)),
        square.flatten().sort().values,
        torch.fft.rfft(square).abs(),
        features,
    ]
    return [it.double().abs().sum().item() for it in results]


def with_triton():
    global language
    import torch
    import triton
    from triton import language

    @triton.jit
    def gram(rows, products, WIDTH: language.constexpr, TILE: language.constexpr):
        along = language.arange(0, TILE)
        left, right = language.program_id(0) * TILE + along, language.program_id(1) * TILE + along
        columns = language.arange(0, WIDTH)
        ours = language.load(rows + left[:, None] * WIDTH + columns[None, :])
        theirs = language.load(rows + right[None, :] * WIDTH + columns[:, None])
        language.store(products + left[:, None] * 256 + right[None, :], language.dot(ours, theirs))

    torch.manual_seed(1)
    rows, products = torch.randn(256, 64, device="cuda").half(), torch.zeros(256, 256, device="cuda")
    gram[(4, 4)](rows, products, 64, 64)
    return products.double().sum().item()


def with_cupy():
    import cupy

    ramp = cupy.arange(1 << 16, dtype=cupy.float64)
    bend = cupy.ElementwiseKernel("float64 x", "float64 y", "y = sqrt(x) - 3", "bend")
    square = bend(ramp).reshape(256, 256)
    return float((square @ square).sum())


def with_jax():
    import jax
    from jax import numpy

    @jax.jit
    def step(square):
        return numpy.tanh(square @ square.T).sum(axis=1).cumsum()

    ramp = numpy.arange(1 << 16, dtype=numpy.float32).reshape(256, 256) / (1 << 20)
    return float(numpy.sort(step(ramp))[-1])


def check_node(name):
    """Ends the program unless the package is there, and finds a GPU."""
    try:
        package = importlib.import_module(name)
        if name == "jax":
            package.devices("gpu")
        elif name == "cupy":
            package.cuda.runtime.getDeviceCount()
        else:
            importlib.import_module("torch").cuda.init()
    except Exception as error:
        print(error, file=sys.stderr)
        sys.exit(NODE_IS_UNFIT)


check_node(sys.argv[1])
job = globals()["with_" + sys.argv[1]]
if sys.argv[2:]:
    from torch import profiler

    with profiler.profile(activities=[profiler.ProfilerActivity.CUDA]) as profile:
        job()
    on_gpu = (it.name for it in profile.events() if it.device_type.name == "CUDA")
    print(sum(not name.startswith(("Memcpy", "Memset")) for name in on_gpu))
else:
    print(job())
