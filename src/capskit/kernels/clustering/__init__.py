"""A step of EM, variational or Sinkhorn routing, or of dynamic routing in any other wiring.

The kernel gets its windows as a table of links, which serves any number of axes, dilation and
transposed layers. Parent types lie in the vector lanes, so a layer of up to eight takes the AVX2
build even where there is AVX-512. It sums about the previous mean, so that the variance does not
cancel, and `gaussians/` turns those sums into Gaussians.

On a GPU, four Triton kernels give the logits, the moments, and the gradients of poses and weights,
in full float32. Windows and the softmax stay in PyTorch, so couplings are stored. A 4x4 product
counts as a linear map of 16. With no GPU, the tests run them in Triton's interpreter, which shows
no races, and compile them for sm_80 and sm_90, where they must spill no registers.
"""
