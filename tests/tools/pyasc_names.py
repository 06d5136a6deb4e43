"""Prints tools/portable_names.toml from the installed pyasc: `python tests/tools/pyasc_names.py > THAT_FILE`."""

import ast
import enum
import inspect
import re
import sys
import textwrap
from functools import cache
from importlib.metadata import version

import asc
from asc.language.core.array import Array
from asc.language.core.dtype import KnownTypes
from asc.language.core.ir_value import PlainValue
from asc.language.core.struct import Struct

HEADER = f"""\
# What pyasc {version("pyasc")} offers to kernels, for `--portable`. Written by tests/tools/pyasc_names.py.
# A function is its forms, separated by `|`, and then perhaps `->` and the `class:type` of its result. In a form,
# `name=` has a default, `name:type` is converted to that type (or to that operand's), and `*` stands for anything.
"""
CLASSES = {
    value.__name__: value
    for value in [*vars(asc).values(), *vars(asc.adv).values(), PlainValue, Array, Struct]
    if isinstance(value, type)
    and value.__module__.startswith("asc.language")
    and not re.match("Matmul|TCube", value.__name__)
}


@cache
def tree(function):
    return ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]


def inner_functions(node):
    return [inner for inner in node.body if isinstance(inner, ast.FunctionDef) and inner.decorator_list]


def conversions(node):
    """The parameters that the function converts to a type whichever way it goes."""
    found = {}
    for statement in node.body:
        if not isinstance(statement, ast.Assign | ast.Expr | ast.Return):
            if any(isinstance(inner, ast.Return) for inner in ast.walk(statement)):
                break
            continue
        pattern = r"\b_mat\((\w+), (?:(?:KT|KnownTypes)\.(\w+)|(\w+)\.dtype)\)"
        for name, dtype, operand in re.findall(pattern, ast.unparse(statement)):
            found.setdefault(name, operand or str(getattr(KnownTypes, dtype)))
    return found


def parameters(node, converted):
    names, defaults = [argument.arg for argument in node.args.args], len(node.args.defaults)
    optional = set(names[len(names) - defaults :])
    for decorator in node.decorator_list:
        if ast.unparse(decorator).startswith("dispatcher.register("):
            names = [keyword.arg for keyword in decorator.keywords]
            optional = {keyword.arg for keyword in decorator.keywords if "DefaultValued" in ast.unparse(keyword)}
    return [name + (f":{converted[name]}" if name in converted else "") + "=" * (name in optional) for name in names]


def forms(function):
    node = tree(function)
    if not (node.args.vararg or node.args.kwarg or node.args.kwonlyargs):
        return [parameters(node, conversions(node))]
    # It dispatches on the rest of its arguments, or has a helper do so.
    calls = [call for call in ast.walk(node) if isinstance(call, ast.Call) and isinstance(call.func, ast.Name)]
    helpers = [function.__globals__.get(call.func.id) for call in calls if "kwargs" in ast.unparse(call)]
    found = [
        parameters(node, conversions(owner) | conversions(inner)) + parameters(inner, conversions(inner))
        for owner in [node, *(tree(helper) for helper in helpers if inspect.isfunction(helper))]
        for inner in inner_functions(owner)
    ]
    looks_itself = any(isinstance(test, ast.If) and "args" in ast.unparse(test.test) for test in node.body)
    return [["*"]] if looks_itself or not found else found


def result_type(node):
    """An operation that gives a number is built with the type of that number first."""
    pattern = r"create_\w+\((?:(?:KT|KnownTypes)\.(\w+)\.to_ir|[\w.()]+\.get_(u?)i(\d+)_type)\(\)"
    found = {
        str(getattr(KnownTypes, name or f"{sign}int{bits}"))
        for name, sign, bits in re.findall(pattern, ast.unparse(node))
    }
    return f":{found.pop()}" if len(found) == 1 else ""


def describe(value):
    if not inspect.isfunction(value):
        return ""
    function = inspect.unwrap(value)
    if function.__code__.co_filename.startswith("<"):
        return "*"
    node = tree(function)
    result = ast.unparse(node.returns).strip("'").removeprefix("Optional[").removesuffix("]") if node.returns else ""
    if re.fullmatch(r"Runtime\w+|PlainValue|int|float", result):
        result = "PlainValue" if re.search(r"return (PlainValue|_mat)\(", ast.unparse(node)) else ""
    text = " | ".join(dict.fromkeys(" ".join(form) for form in forms(function)))
    dtype = result_type(node) if result == "PlainValue" else ""
    return f"({text})" + f" -> {result}{dtype}" * (result in CLASSES)


def members(cls):
    found = {name: describe(inspect.getattr_static(cls, name)) for name in dir(cls) if not name.startswith("_")}
    for base in cls.__mro__:
        for method in filter(inspect.isfunction, vars(base).values()):
            if not inspect.unwrap(method).__code__.co_filename.startswith("<"):
                stored = re.findall(r"self\.([a-z]\w*)(?:: [^=\n]+)? = ", inspect.getsource(method))
                found |= {name: "" for name in stored if name not in found}
    return found | {name: describe(getattr(cls, name)) for name in ("__init__", "__getattrjit__") if hasattr(cls, name)}


def section(title, entries):
    print(f"\n[{title}]")
    print(f'"" = "{" ".join(sorted(name for name, text in entries.items() if not text))}"')
    for name, text in sorted(entries.items()):
        if text:
            print(f'{name} = "{text}"')


print(HEADER + '# The key "" lists the names that are not functions; `core` has those that take a longer import.')
for title, module in ("asc", asc), ("adv", asc.adv):
    section(title, {name: describe(value) for name, value in vars(module).items() if not name.startswith("_")})
modules = [module for name, module in sys.modules.items() if name.startswith("asc.language.core.")]
deep = {
    name
    for module in modules
    for name, value in vars(module).items()
    if getattr(value, "__module__", 0) == module.__name__
}
section("core", dict.fromkeys(deep - vars(asc).keys(), ""))
for title, cls in sorted(CLASSES.items()):
    section(title, dict.fromkeys(cls.__members__, "") if issubclass(cls, enum.Enum) else members(cls))
