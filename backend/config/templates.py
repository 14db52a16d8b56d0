"""Users' prompt templates and success rules, in a subset of Jinja that cannot call, import or run for long.

Syntax is checked against an allow-list when a template is compiled. Output length, loop passes and processor
time are limited when it is rendered.
"""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import takewhile
from typing import Any

from jinja2 import (
    StrictUndefined,
    Template,
    TemplateError,
    TemplateSyntaxError,
    Undefined,
    nodes,
    pass_context,
)
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from rollboard.backend.config.compact import compact, sparse

MAX_CHARACTERS = 200_000
MAX_LOOP_PASSES = 50_000
MAX_SECONDS = 2
PROMPT_NAMES = ("observation", "reward", "turn", "max_turns")
RULE_NAMES = ("observation", "reward", "total_reward", "done", "turns")

# Left out: whatever defines, includes or multiplies, since each can build a huge value from a short text.
_ALLOWED_NODES = (
    *(nodes.Template, nodes.Output, nodes.TemplateData, nodes.If, nodes.For, nodes.CondExpr, nodes.Name),
    *(nodes.Const, nodes.List, nodes.Tuple, nodes.Getattr, nodes.Getitem, nodes.Slice, nodes.Keyword),
    *(nodes.Filter, nodes.Test, nodes.Compare, nodes.Operand, nodes.And, nodes.Or, nodes.Not, nodes.Neg),
    *(nodes.Add, nodes.Sub, nodes.Mul, nodes.Div, nodes.FloorDiv, nodes.Mod),
)
_JINJA_FILTERS = (
    "abs",
    "default",
    "first",
    "float",
    "int",
    "last",
    "length",
    "lower",
    "max",
    "min",
    "trim",
    "upper",
)
_LOOP_BUDGET = "loop passes"  # No template can spell this name.


class InvalidTemplate(ValueError):
    """A template or rule is not allowed, or failed to render. The message is for its author."""


def _as_text(value: Any) -> str:
    if isinstance(value, str | Undefined):
        return str(value)
    return json.dumps(value, ensure_ascii=False)


def _check_length(length: int) -> None:
    if length > MAX_CHARACTERS:
        raise InvalidTemplate(f"the text would be longer than {MAX_CHARACTERS:,} characters")


def _join(values: Iterable[Any], separator: str = "") -> str:
    texts = [_as_text(value) for value in values]
    _check_length(sum(map(len, texts)) + len(separator) * len(texts))
    return separator.join(texts)


def _replace(text: str, old: str, new: str) -> str:
    _check_length(len(text) + text.count(old) * len(new))
    return text.replace(old, new)


def _write_within_limit(write: Callable[[Any], str], value: Any) -> str:
    text = write(str(value) if isinstance(value, Undefined) else value)
    _check_length(len(text))
    return text


@pass_context
def _limit_loop(context: Context, values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if next(context[_LOOP_BUDGET], None) is None:
            raise InvalidTemplate(f"its loops run more than {MAX_LOOP_PASSES:,} times or {MAX_SECONDS} s")
        yield value


_DICT_VIEWS: dict[str, Callable[[Any], list[Any]]] = {
    "items": lambda value: list(value.items()),
    "keys": lambda value: list(value.keys()),
    "values": lambda value: list(value.values()),
}
_CUSTOM_FILTERS: dict[str, Callable[..., Any]] = {
    **_DICT_VIEWS,
    "compact": partial(_write_within_limit, compact),
    "sparse": partial(_write_within_limit, sparse),
    "join": _join,
    "replace": _replace,
    "tojson": partial(_write_within_limit, partial(json.dumps, ensure_ascii=False)),
    "round": lambda value, digits=0: round(float(value), digits),
}
FILTERS = tuple(sorted((*_JINJA_FILTERS, *_CUSTOM_FILTERS)))


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset("+*%")

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "+" and isinstance(left, Sized) and isinstance(right, Sized):
            _check_length(len(left) + len(right))
        elif isinstance(left, Sized) or isinstance(right, Sized):
            raise InvalidTemplate(f"{operator} works on numbers only")
        return super().call_binop(context, operator, left, right)

    def getitem(self, obj: Any, argument: Any) -> Any:
        """Look up data only, never a Python attribute: a field may well be called `items`."""
        if isinstance(obj, LoopContext):
            return super().getattr(obj, argument)
        try:
            return obj[argument]
        except (TypeError, LookupError):
            return self.undefined(f"there is no field {argument!r}")

    def getattr(self, obj: Any, attribute: str) -> Any:
        return self.getitem(obj, attribute)


_SANDBOX = _Sandbox(undefined=StrictUndefined, finalize=_as_text, trim_blocks=True, lstrip_blocks=True)
_SANDBOX.globals.clear()
_SANDBOX.filters = {**{name: _SANDBOX.filters[name] for name in _JINJA_FILTERS}, **_CUSTOM_FILTERS}
_SANDBOX.filters[_LOOP_BUDGET] = _limit_loop
# Jinja's own apply % to whatever they are given, and on text that formats.
_SANDBOX.tests |= {
    "odd": lambda value: float(value) % 2 == 1,
    "even": lambda value: float(value) % 2 == 0,
    "divisibleby": lambda value, divisor: float(value) % float(divisor) == 0,
}


class _Restrictor(NodeTransformer):
    """Rejects syntax, variables and filters that are not allowed, and puts each loop on the budget."""

    def __init__(self, names: Iterable[str]) -> None:
        self._offered = tuple(names)
        self._known = {*self._offered, "loop"}

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        match node:
            case nodes.Call(node=nodes.Getattr(node=owner, attr=name), args=[]) if name in _DICT_VIEWS:
                node = nodes.Filter(owner, name, [], [], None, None, lineno=node.lineno)
            case nodes.Concat(nodes=parts):
                node = nodes.Filter(nodes.List(parts), "join", [], [], None, None, lineno=node.lineno)
            case nodes.Name(ctx="store", name=name):
                self._known.add(name)
            case nodes.Name(name=name) if name not in self._known:
                raise InvalidTemplate(f"there is no variable {name}; use {', '.join(self._offered)}")
            case nodes.Filter(name=name) if name not in FILTERS:
                raise InvalidTemplate(f"there is no filter {name}; use {', '.join(FILTERS)}")
        if not isinstance(node, _ALLOWED_NODES):
            raise InvalidTemplate(
                f"line {node.lineno} uses {type(node).__name__}; only values, filters, if and for are allowed"
            )
        node = super().generic_visit(node)
        if isinstance(node, nodes.For):
            if _builds_from_variables(node.iter):
                raise InvalidTemplate(
                    f"line {node.lineno} loops over a value that it builds; loop over a field"
                )
            node.iter = nodes.Filter(node.iter, _LOOP_BUDGET, [], [], None, None, lineno=node.lineno)
        return node


def _builds_from_variables(node: nodes.Node) -> bool:
    # Nested loops over such values could double them again and again.
    if isinstance(node, nodes.List | nodes.Tuple | nodes.Add):
        return node.find(nodes.Name) is not None
    return any(map(_builds_from_variables, node.iter_child_nodes()))


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except TemplateSyntaxError as error:
        raise InvalidTemplate(f"line {error.lineno}: {str(error.message).rstrip('.')}") from None
    except (RecursionError, SyntaxError):
        raise InvalidTemplate("it is nested too deeply") from None
    except (TemplateError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InvalidTemplate(str(error)) from None


@lru_cache(maxsize=64)
def compile_template(source: str, names: tuple[str, ...] = PROMPT_NAMES) -> Template:
    """Compile a template that may use the variables in `names`. Raises InvalidTemplate."""
    with _translate_errors():
        tree = _Restrictor(names).visit(_SANDBOX.parse(source))
        return _SANDBOX.from_string(tree.set_environment(_SANDBOX))


def find_variables(source: str) -> list[str]:
    """Return the variables that a template needs to be given. Raises InvalidTemplate."""
    with _translate_errors():
        names = list(_SANDBOX.parse(source).find_all(nodes.Name))
    own = {"loop", *(each.name for each in names if each.ctx == "store")}
    return list(dict.fromkeys(each.name for each in names if each.name not in own))


def compile_rule(expression: str) -> Template:
    """Compile a condition into a template that renders as `yes` if it holds, and as nothing otherwise."""
    if "{{" in expression or "%}" in expression:
        raise InvalidTemplate('write the bare condition, such as observation.status == "won"')
    return compile_template(f"{{% if {expression} %}}yes{{% endif %}}", RULE_NAMES)


def render(template: Template, variables: Mapping[str, Any]) -> str:
    """Render a compiled template within the limits, and strip the result. Raises InvalidTemplate."""
    parts, length = [], 0
    deadline = time.thread_time() + MAX_SECONDS  # Processor time, so a busy machine changes nothing.
    passes = takewhile(lambda _: time.thread_time() < deadline, range(MAX_LOOP_PASSES))
    with _translate_errors():
        for part in template.generate({**variables, _LOOP_BUDGET: passes}):
            _check_length(length := length + len(part))
            parts.append(part)
        text = "".join(parts).strip()
        text.encode()  # A lone surrogate could be neither stored nor tokenised.
    return text
