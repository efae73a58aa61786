"""Convolutions, where they can be faster than PyTorch's.

`tiled` is for large filters, such as the 9x9 ones of `capsnet`, where a 6x6 tile takes 441 products
in place of 2,916. Its error is near 5e-6 of the output's range, and a NaN spreads over its whole
tile. It trades memory for time, since its transformed filters are kept until the backward pass.
`winograd` is for 3x3 filters at stride 1, `direct` for small filters with a stride or few taps.
`stem` joins those for training, and `blocks` is for inference on a few small images.
"""
