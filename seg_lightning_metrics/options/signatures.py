"""Show the shared options in `help()`: in an entry point's signature, with their defaults, and in its docstring."""

from __future__ import annotations

import ast
import inspect
import itertools
import textwrap
from collections.abc import Callable, Collection
from functools import cache

from .declarations import OPTIONS, Options

_PLACEHOLDER = "    **options: See `Options`."  # the line of a docstring that the options replace


@cache
def descriptions() -> dict[str, str]:
    """Each option's docstring. Python keeps the docstrings of attributes only in the source."""
    try:
        source = inspect.getsource(inspect.getmodule(Options) or Options)
    except OSError:  # an application that was bundled without sources
        return dict.fromkeys(OPTIONS, "")
    classes = [node for node in ast.parse(source).body if isinstance(node, ast.ClassDef)]
    return {
        ast.unparse(attribute.target): " ".join(ast.literal_eval(docstring.value).split())
        for declaration in classes
        for attribute, docstring in itertools.pairwise(declaration.body)
        if isinstance(attribute, ast.AnnAssign) and isinstance(docstring, ast.Expr)
    }


def takes_options[EntryPoint: Callable[..., object]](
    without: Collection[str] = (),
) -> Callable[[EntryPoint], EntryPoint]:
    """Decorate a function or a class that takes `**options: Unpack[Options]`."""
    names = [name for name in OPTIONS if name not in without]

    def decorate(entry_point: EntryPoint) -> EntryPoint:
        docstring = inspect.cleandoc(entry_point.__doc__ or "")
        entry_point.__doc__ = docstring.replace(_PLACEHOLDER, "\n".join(map(_docstring_entry, names)))
        if isinstance(entry_point, type):
            signature: object = _ClassSignature(entry_point, names)
        else:
            signature = _with_options(inspect.signature(entry_point), names)
        entry_point.__signature__ = signature  # type: ignore[attr-defined]
        return entry_point

    return decorate


@cache
def _docstring_entry(name: str) -> str:
    return textwrap.fill(f"{name}: {descriptions()[name]}", 110, initial_indent=" " * 4, subsequent_indent=" " * 8)


def _with_options(signature: inspect.Signature, names: list[str]) -> inspect.Signature:
    parameters = [one for one in signature.parameters.values() if one.kind is not one.VAR_KEYWORD]
    for name in names:
        option = OPTIONS[name]
        keyword = inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=option.default, annotation=option.type
        )
        parameters.append(keyword)
    return signature.replace(parameters=parameters)


class _ClassSignature:
    """The signature of a class, but not of its instances or of subclasses with an `__init__` of their own.

    `__init__` itself keeps `**options`. LightningCLI passes every default that it finds in `__init__`, and these
    defaults would then win over a preset.
    """

    def __init__(self, decorated: type, names: list[str]) -> None:
        self.initializer = inspect.getattr_static(decorated, "__init__")
        self.names = names

    def __get__(self, instance: object, owner: type) -> inspect.Signature | None:
        if instance is not None or inspect.getattr_static(owner, "__init__") is not self.initializer:
            return None
        signature = inspect.signature(self.initializer)
        without_self = list(signature.parameters.values())[1:]
        return _with_options(signature.replace(parameters=without_self), self.names)
