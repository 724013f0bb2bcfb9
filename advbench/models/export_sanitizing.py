"""Rebuild a `torch.export` archive from the parts that provably run no code.

`torch.export.load` unpickles weights, constants and sample inputs, loads AOTInductor libraries,
evaluates shape expressions, imports the modules that a pytree spec names, calls any function of
torch that a node names, and interpolates names and guards into Python source. Each of those is
checked against an allowlist here, and torch reads only the rebuilt archive.
"""

import ast
import io
import json
import pickle
import re
import zipfile
from pathlib import Path
from typing import Any

import torch

PROGRAM_ENTRY = "models/model.json"
SAMPLE_INPUTS_ENTRY = "data/sample_inputs/model.pt"
# Version strings, and the raw bytes of tensors.
RAW_ENTRY = re.compile(
    r"archive_format|archive_version|byteorder|\.data/version"
    r"|data/weights/weight_\d+|data/constants/tensor_\d+"
)
PAYLOAD_CONFIG_ENTRY = re.compile(r"data/(weights|constants)/model_\1_config\.json")
PICKLE_ENTRY = re.compile(r"data/(weights|constants|sample_inputs)/model\.pt")
# Without quotes, parentheses, brackets and line breaks, a name cannot form a call or a statement.
SAFE_NAME = re.compile(r"(?!.*(^|\.)__\w+__($|\.))[\w.+ -]*")
ATEN_OPERATOR = re.compile(r"torch\.ops\.aten\.(\w+)\.(\w+)")
ATEN_IO_OPERATORS = ("from_file", "save", "_print")
OTHER_OPERATOR = re.compile(
    r"_operator\.(getitem|eq|ne|le|ge|lt|gt|neg|pos|mul|add|sub|floordiv|truediv|mod|pow|and_|or_)"
    r"|math\.trunc|torch\.sym_(not|int|float|ite|max|min|sqrt)"
    r"|torch\.ops\.higher_order\.(cond|wrap_with_autocast|wrap_with_set_grad_enabled)"
)
PYTREE_TYPE = re.compile(
    r"builtins\.(tuple|list|dict)|collections\.OrderedDict|transformers\.modeling_outputs\.\w+"
)
EXPRESSION_CHARACTERS = re.compile(r"[\w '()\[\],.=!<>+*/%-]*", re.ASCII)
EXPRESSION_NODES = (
    *(ast.Expression, ast.Call, ast.keyword, ast.Subscript, ast.Load, ast.Compare, ast.cmpop),
    *(ast.BinOp, ast.operator, ast.UnaryOp, ast.unaryop, ast.BoolOp, ast.boolop),
)
# A shape symbol such as "s77", or a number. sympy evaluates strings, so no other one is safe.
SHAPE_LITERAL = re.compile(r"[a-z]{1,3}\d+|[-+]?[\d.]+(e[-+]?\d+)?")
SHAPE_NAME = re.compile(
    r"[a-z]{1,3}\d+|Symbol|Integer|Rational|Float|Add|Mul|Pow|Mod|PythonMod|Max|Min|And|Or|Not"
    r"|FloorDiv|CeilDiv|CleanDiv|IntTrueDiv|FloatTrueDiv|ToFloat|(Trunc|Floor|Ceil|Round)ToInt"
    r"|Equality|Unequality|(Strict)?(Less|Greater)Than|true|false"
)
GUARD_LITERAL = re.compile(r"\w+")
GUARD_NAME = re.compile(r"L|min|max|math|\.(size|stride|storage_offset|floor|ceil|trunc)")


class UnverifiedContentError(Exception):
    """The archive holds something that could run code. The message names it."""


def sanitize_archive(path: Path) -> bytes:
    """A copy of the archive `path` that is safe to load, with all tensors on the CPU.

    Raises:
        UnverifiedContentError: If the program needs a part that could run code.
    """
    buffer = io.BytesIO()
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(buffer, "w") as destination:
        entries = {entry.filename.partition("/")[2]: entry for entry in source.infolist()}
        has_binaries = any(name.startswith("data/aotinductor/") for name in entries)
        _require(PROGRAM_ENTRY in entries or not has_binaries, "AOTInductor binaries")
        _require(PROGRAM_ENTRY in entries, "a program in the format of torch 2.7 or earlier")
        for name, entry in entries.items():
            if name == PROGRAM_ENTRY:
                content = json.dumps(_sanitize_value(json.loads(source.read(entry)))).encode()
            elif PAYLOAD_CONFIG_ENTRY.fullmatch(name):
                content = _sanitize_payload_config(source.read(entry))
            elif PICKLE_ENTRY.fullmatch(name):
                content = _sanitize_pickle(source.read(entry), name)
            elif RAW_ENTRY.fullmatch(name):
                content = source.read(entry)
            else:
                continue
            destination.writestr(f"archive/{name}", content)
    return buffer.getvalue()


def _require(condition: object, description: str) -> None:
    if not condition:
        raise UnverifiedContentError(description)


def _sanitize_payload_config(content: bytes) -> bytes:
    config = json.loads(content)
    for name, payload in config["config"].items():
        is_raw = re.fullmatch(r"(weight|tensor)_\d+", payload["path_name"])
        _require(is_raw and payload["use_pickle"] is False, f"the pickled object {name[:80]!r}")
    return json.dumps(_sanitize_value(config)).encode()


def _sanitize_pickle(content: bytes, name: str) -> bytes:
    """torch would retry a pickle without `weights_only`, so it gets only plain tensors."""
    if not content:
        return content
    try:
        value = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise UnverifiedContentError(f"pickled Python objects in {name}") from error
    tensors = value
    if name == SAMPLE_INPUTS_ENTRY:
        arguments, keywords = value
        tensors = {str(index): argument for index, argument in enumerate(arguments)} | keywords
    for key, tensor in tensors.items():
        is_safe = isinstance(tensor, torch.Tensor) and SAFE_NAME.fullmatch(key)
        _require(is_safe, f"the value {key[:80]!r} in {name}, which is not a plain tensor")
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return buffer.getvalue()


def _sanitize_value(value: Any, keys: tuple[str, ...] = ("",)) -> Any:
    """Verify the JSON `value` at `keys`. Return it without debug metadata, and with CPU devices."""
    if isinstance(value, list):
        return [_sanitize_value(item, keys) for item in value]
    if isinstance(value, str):
        _verify_string(value, keys)
    if not isinstance(value, dict):
        return value
    if keys[-1] == "metadata":
        return {}
    if value.keys() == {"type", "index"}:
        return {"type": "cpu", "index": None}
    for key in value:
        # The ranges of derived dimensions are keyed by expressions, which torch only compares.
        is_safe = SAFE_NAME.fullmatch(key) or keys[-1] == "range_constraints"
        _require(is_safe, f"the name {key[:80]!r}")
    return {key: _sanitize_value(item, (*keys, key)) for key, item in value.items()}


def _verify_string(text: str, keys: tuple[str, ...]) -> None:
    match keys:
        case (*_, "target" | "as_operator"):
            _require(_is_safe_operator(text), f"the operator {text[:80]!r}")
        case (*_, "expr_str"):
            is_safe = _is_safe_expression(text, SHAPE_NAME, SHAPE_LITERAL)
            _require(is_safe, f"the shape expression {text[:80]!r}")
        case (*_, "guards_code"):
            is_safe = _is_safe_expression(text, GUARD_NAME, GUARD_LITERAL)
            _require(is_safe, f"the guard {text[:80]!r}")
        case (*_, "in_spec" | "out_spec"):
            _verify_pytree_spec(json.loads(text)[1])
        case (*_, "nodes", "inputs", "arg", "as_string"):
            pass  # An operator's argument, which torch.fx writes with `repr`.
        case _:
            _require(SAFE_NAME.fullmatch(text), f"the name {text[:80]!r}")


def _is_safe_operator(name: str) -> bool:
    match = ATEN_OPERATOR.fullmatch(name)
    if match is None:
        return bool(OTHER_OPERATOR.fullmatch(name))
    operator, overload = match.groups()
    # The namespace also has TorchScript's built-in functions, which the dispatcher lacks.
    dispatcher_name = f"aten::{operator}.{overload}".removesuffix(".default")
    return operator not in ATEN_IO_OPERATORS and torch._C._dispatch_has_kernel(dispatcher_name)


def _is_safe_expression(text: str, names: re.Pattern[str], literals: re.Pattern[str]) -> bool:
    """Whether `text` is arithmetic on `names` (".name" for an attribute) and `literals`."""

    def is_safe_node(node: ast.AST) -> bool:
        match node:
            case ast.Name(id=name):
                return bool(names.fullmatch(name))
            case ast.Attribute(attr=name):
                return bool(names.fullmatch(f".{name}"))
            case ast.Constant(value=str(literal)):
                return bool(literals.fullmatch(literal))
            case ast.Constant(value=number):
                return isinstance(number, int | float)
        return isinstance(node, EXPRESSION_NODES)

    if not EXPRESSION_CHARACTERS.fullmatch(text):
        return False
    try:
        return all(map(is_safe_node, ast.walk(ast.parse(text, mode="eval"))))
    except SyntaxError:
        return False


def _verify_pytree_spec(spec: dict[str, Any]) -> None:
    """A context may hold only keys, because torch imports the module that an enum in it names."""
    type_name = spec["type"]
    is_safe = type_name is None or PYTREE_TYPE.fullmatch(type_name)
    _require(is_safe, f"an input or output of type {str(type_name)[:80]!r}")
    context = json.loads(spec["context"] or "null") or []
    are_keys = all(isinstance(key, int | str) and SAFE_NAME.fullmatch(str(key)) for key in context)
    _require(isinstance(context, list) and are_keys, f"the pytree context {str(context)[:80]!r}")
    for child in spec["children_spec"]:
        _verify_pytree_spec(child)
