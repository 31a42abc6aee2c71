"""Borax: arrays, gradients, layers and pretrained models, on CPUs and NVIDIA GPUs."""

import math as _math

from . import _c, _dtypes
from . import data as data
from . import fft as fft
from . import io as io
from . import linalg as linalg
from . import models as models
from . import nn as nn
from . import optim as optim
from . import random as random
from . import tree as tree
from ._array import *
from ._axes import broadcast_shapes as broadcast_shapes
from ._context import *
from ._creation import *
from ._dtypes import *
from ._elementwise import *
from ._errors import *
from ._gradients import *
from ._manipulation import *
from ._statistics import *
from ._tasks import *
from ._transforms import *
from .linalg import einsum as einsum
from .linalg import matmul as matmul
from .linalg import matrix_transpose as matrix_transpose
from .linalg import tensordot as tensordot
from .linalg import vecdot as vecdot

__version__ = _c.version()
__array_api_version__ = "2024.12"
__array_namespace_info__ = _dtypes._NamespaceInfo

bool = _dtypes.DType.BOOL
e, inf, nan, pi = _math.e, _math.inf, _math.nan, _math.pi
newaxis = None
