"""Graphs of kernels, compiled into a plan of streams, signals and memory, and run in one arena."""

from npusim.runtime.graph.context import NodeContext
from npusim.runtime.graph.elementwise import Elementwise
from npusim.runtime.graph.execution import Result
from npusim.runtime.graph.file_format import load_graph
from npusim.runtime.graph.memory import Placement
from npusim.runtime.graph.model import Graph, Operator, Port, Request, RequestV1, Signature, TensorSpec
from npusim.runtime.graph.operators import Copy, Custom, KernelLaunch, Reshape
from npusim.runtime.graph.plan import Plan, compile_graph
from npusim.runtime.graph.programs import FusedGelu, Gelu, RmsNorm, Softmax, Transpose

__all__ = [
    "Copy",
    "Custom",
    "Elementwise",
    "FusedGelu",
    "Gelu",
    "Graph",
    "KernelLaunch",
    "NodeContext",
    "Operator",
    "Placement",
    "Plan",
    "Port",
    "Request",
    "RequestV1",
    "Reshape",
    "Result",
    "RmsNorm",
    "Signature",
    "Softmax",
    "TensorSpec",
    "Transpose",
    "compile_graph",
    "load_graph",
]
