"""PyTorch's AdamW, without the second or more that it takes to import PyTorch's compiler."""

import inspect

import torch


class AdamW(torch.optim.AdamW):
    """The same methods, but for the wrappers that hide them from the compiler, and so import it."""

    add_param_group = inspect.unwrap(torch.optim.AdamW.add_param_group)
    state_dict = inspect.unwrap(torch.optim.AdamW.state_dict)
    load_state_dict = inspect.unwrap(torch.optim.AdamW.load_state_dict)
    step = torch.no_grad()(inspect.unwrap(torch.optim.AdamW.step))
