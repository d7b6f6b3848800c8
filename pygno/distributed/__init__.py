"""One mesh split across the ranks of ``torch.distributed``."""

from pygno.distributed.parts import gather, partition
from pygno.distributed.splitting import backward, split_mesh

__all__ = ["backward", "gather", "partition", "split_mesh"]
