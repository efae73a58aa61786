"""Compiles each Triton kernel with no GPU, and prints the shared memory that each needs."""

import json

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from capskit.kernels import dispatch
from capskit.kernels.clustering import gpu, gpu_kernels

WIDEST = dispatch.WIDEST_ON_GPU
TILES = {80: gpu.tile_sizes(WIDEST, WIDEST, 10), 90: gpu.tile_sizes(8, 16, 10)}

needed = {}
for name in ("quadratic", "moments", "pose_gradients", "weight_gradients"):
    kernel = getattr(gpu_kernels, name)
    for architecture, tile in TILES.items():
        types = {**dict.fromkeys(gpu_kernels.COUNTS, "i32"), **dict.fromkeys(tile, "constexpr")}
        source = ASTSource(kernel, {key: types.get(key, "*fp32") for key in kernel.arg_names}, tile)
        built = triton.compile(source, GPUTarget("cuda", architecture, 32), {"num_stages": 1})
        assert built.asm["cubin"]
        needed[f"{name} sm_{architecture}"] = built.metadata.shared
print(json.dumps(needed))
