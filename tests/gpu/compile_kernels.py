"""Compiles each Triton kernel with no GPU, and prints its bytes of shared memory and of spills."""

import json
import re
import subprocess
import tempfile

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from capskit.kernels import dispatch
from capskit.kernels.clustering import gpu, gpu_kernels

WIDEST = dispatch.WIDEST_ON_GPU
TILES = {80: gpu.tile_sizes(WIDEST, WIDEST, 10), 90: gpu.tile_sizes(8, 16, 10)}


def spilled_bytes(cubin):
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin)
        file.flush()
        line = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        usage = subprocess.check_output(line, text=True)
    return sum(int(re.search(rf"{kind}:(\d+)", usage)[1]) for kind in ("STACK", "LOCAL"))


needed = {}
for name in ("quadratic", "moments", "pose_gradients", "weight_gradients"):
    kernel = getattr(gpu_kernels, name)
    for architecture, tile in TILES.items():
        types = {**dict.fromkeys(gpu_kernels.COUNTS, "i32"), **dict.fromkeys(tile, "constexpr")}
        source = ASTSource(kernel, {key: types.get(key, "*fp32") for key in kernel.arg_names}, tile)
        built = triton.compile(source, GPUTarget("cuda", architecture, 32), gpu.LAUNCH_OPTIONS)
        spilled = spilled_bytes(built.asm["cubin"])
        needed[f"{name} sm_{architecture}"] = built.metadata.shared, spilled
print(json.dumps(needed))
