"""Modules, layers, activations and losses."""

from ._functions import *
from ._layers import *
from ._module import Module as Module
