"""An observation's numbers as an embedding, whatever their units."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from ..training.aids import network

_HIDDEN = 256
# A column that hardly moves is not blown up past this share of the others' spread.
_LEAST_SPREAD = 0.1


class StateEncoder(nn.Module):
    """Standardises each robot's numbers by all that training has shown it, and projects them."""

    sums: Tensor

    def __init__(self, size: int, robots: int, width: int) -> None:
        super().__init__()
        # By robot: the count, the sum and the sum of squares. They are float64 seen as integers,
        # so that casting the policy to half precision leaves them alone.
        self.register_buffer("sums", torch.zeros(3, robots, size, dtype=torch.int64))
        self.network = network(size + robots, width, _HIDDEN)
        # Most of its inputs are padding, so the usual weights would be too small.
        nn.init.normal_(next(self.network.parameters()), std=0.3)

    @torch.no_grad()
    def count(self, numbers: Tensor, robots: Tensor) -> None:
        """Take in a batch's `numbers` (B, size), whose `robots` (B,) are indices."""
        powers = torch.stack([torch.ones_like(numbers), numbers, numbers]).double()
        powers[2] *= powers[1]
        sums = self.sums.view(torch.float64).index_add(1, robots, powers)
        self.sums.copy_(sums.view(torch.int64))

    def forward(self, numbers: Tensor, robots: Tensor) -> Tensor:
        """(B, width)."""
        count, total, squares = self.sums.view(torch.float64)[:, robots]
        mean = total / count.clamp(min=1)
        spread = (squares / count.clamp(min=1) - mean**2).clamp(min=0).sqrt()
        moves = spread > 1e-6 * mean.abs()
        usual = spread.where(moves, torch.nan).nanmedian(1, keepdim=True).values.nan_to_num(1.0)
        standard = (numbers - mean) / spread.maximum(_LEAST_SPREAD * usual)
        marks = nn.functional.one_hot(robots, self.sums.shape[1])
        seen = torch.cat([4 * (standard / 4).asinh(), marks], 1)
        embedded: Tensor = self.network(seen.to(next(self.network.parameters())))
        return embedded
