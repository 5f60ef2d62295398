"""The head that turns VGG-16 features into person masks."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def _conv(n_in: int, n_out: int, size: int = 1, dilation: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(n_in, n_out, size, padding="same", dilation=dilation, bias=False),
        nn.BatchNorm2d(n_out),
        nn.ReLU(),
    )


class PersonHead(nn.Module):
    """Dilated convolutions for context on coarse features, refined by fine ones."""

    def __init__(self) -> None:
        super().__init__()
        width, detail = 96, 32
        self.coarse = _conv(1024, width)
        self.fine = _conv(512, detail)
        self.merge = _conv(width + detail, width)
        self.context = nn.ModuleList(_conv(width, width, 3, d) for d in (1, 2, 4, 1))
        self.scene = nn.Linear(2 * width, width)
        self.narrow = _conv(width, detail)
        self.refine = _conv(2 * detail, detail, 3)
        self.final_layer = nn.Conv2d(detail, 1, 3, padding="same")

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        """Find people.

        Parameters
        ----------
        fine : Tensor, shape (batch, 512, 2 * height, 2 * width)
        coarse : Tensor, shape (batch, 1024, height, width)

        Returns
        -------
        Tensor, shape (batch, 1, 2 * height, 2 * width)
            Logits of "person".
        """
        fine = self.fine(fine)
        x = self.merge(torch.cat([self.coarse(coarse), F.avg_pool2d(fine, 2)], dim=1))
        x = x + self.context[0](x)
        scene = torch.cat([x.mean((2, 3)), x.amax((2, 3))], dim=1)
        x = x + self.scene(scene)[..., None, None]
        for block in self.context[1:]:
            x = x + block(x)
        x = F.interpolate(self.narrow(x), size=fine.shape[2:], mode="bilinear")
        return self.final_layer(self.refine(torch.cat([x, fine], dim=1)))
