"""From a formula's text to syntax trees that hold nothing but arithmetic."""

import ast
import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from eivppl.curves.operations import OPERATIONS
from eivppl.data.names import suggestion, tidy
from eivppl.errors import InputError
from eivppl.wording import counted, shortened

MAX_LENGTH = 10_000
MAX_DEPTH = 200

_INTERNAL = {"add", "subtract", "multiply", "divide", "negative", "less", "less_equal", "keep"}
#: What may be called, and the operation that each name means.
FUNCTIONS = {
    **{name: name for name in OPERATIONS if name not in {*_INTERNAL, "digamma"}},
    **{f"a{name[3:]}": name for name in OPERATIONS if name.startswith("arc")},
    "ln": "log",
    "abs": "absolute",
    "min": "minimum",
    "max": "maximum",
    "pow": "power",
    "logistic": "expit",
    "sigmoid": "expit",
    "lgamma": "gammaln",
    "where": "where",
}
OPERATORS = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Pow: "power",
}

_SYMBOLS = {"^": "**", "−": "-", "–": "-", "×": "*", "·": "*", "⋅": "*", "÷": "/"}
_SYMBOLS |= {"≤": "<=", "≥": ">="}
_RAISED = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_TOKEN = re.compile(
    rf"""`(?P<quoted>[^`]+)`
    | (?P<number>([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?)
    | ((np|numpy|math)\.)?(?P<name>[^\W\d{_RAISED}]([^\W{_RAISED}]|[\u0300-\u036f])*)
    | (?P<end>;|\n(?=[^\n;~=<>]*[~=]))
    | (?P<space>\s)
    | (?P<raised>[{_RAISED}]+)
    | (?P<symbol>\*\*|[<>=!]=|.)""",
    re.VERBOSE | re.DOTALL,
)
_ALLOWED_SYMBOLS = {"+", "-", "*", "/", "**", "(", ")", ",", "<", ">", "<=", ">=", "~", "="}

type Token = tuple[str, str]


@dataclass(frozen=True)
class Equation:
    """One output: its name if the formula gives it, and the tree of the right side."""

    output: str | None
    tree: ast.expr
    names: tuple[str, ...]  # Of the variables, by first appearance.


def parse(text: str) -> tuple[Equation, ...]:
    """Return the equations in a formula, or raise `InputError`. Nothing is evaluated."""
    if len(text) > MAX_LENGTH:
        raise InputError(
            f"The formula has {len(text):,} characters, and the limit is {MAX_LENGTH:,}. "
            "Write the curve as a Python function."
        )
    return _parse(text)


@lru_cache(maxsize=256)
def _parse(text: str) -> tuple[Equation, ...]:
    try:
        equations = tuple(_equation(tokens) for tokens in _statements(text) if tokens)
    except InputError as error:
        raise InputError(f"Cannot read the formula {shortened(text)!r}: {error}") from None
    if not equations:
        raise InputError("The formula is empty. Write one such as 'y ~ a + b*x'.")
    return equations


def _statements(text: str) -> list[list[Token]]:
    statements: list[list[Token]] = [[]]
    for match in _TOKEN.finditer(text):
        kind = str(match.lastgroup)
        word = match[kind]
        if kind == "end":
            statements.append([])
        elif kind in ("quoted", "name"):
            statements[-1].append(("name", tidy(unicodedata.normalize("NFC", word))))
        elif kind == "number":
            statements[-1].append((kind, word))
        elif kind == "raised":
            statements[-1] += [("symbol", "**"), ("number", unicodedata.normalize("NFKC", word))]
        elif kind != "space":
            if word not in _SYMBOLS and word not in _ALLOWED_SYMBOLS:
                raise InputError(
                    f"{word!r} is not allowed. Use numbers, names, + - * / ^, round brackets and "
                    "functions, and put other column names in backticks: `Dose (mg/L)`."
                )
            statements[-1].append(("symbol", _SYMBOLS.get(word, word)))
    return statements


def _equation(tokens: list[Token]) -> Equation:
    signs = [i for i, token in enumerate(tokens) if token in (("symbol", "~"), ("symbol", "="))]
    if len(signs) > 1:
        raise InputError("it has more than one ~ or =. Separate equations with a semicolon.")
    if signs and (signs[0] != 1 or tokens[0][0] != "name"):
        raise InputError(
            "the left side must be the name of one column, in backticks if it has spaces or "
            "signs. To fit a transform such as log(y), add it to the data as a column."
        )
    right = tokens[2:] if signs else tokens
    if not right:
        raise InputError("the right side is empty.")
    tree = _tree(right)
    names: dict[str, None] = {}
    _check(tree, [word for _, word in right], names, depth=0)
    return Equation(tokens[0][1] if signs else None, tree, tuple(names))


def _tree(tokens: list[Token]) -> ast.expr:
    for (kind, word), (next_kind, next_word) in pairwise(tokens):
        ends = kind != "symbol" or word == ")"
        if ends and (next_kind != "symbol" or (next_word == "(" and kind != "name")):
            raise InputError(
                f"an operator is missing between {word!r} and {next_word!r}. Write * to multiply, "
                "and put a column name that has spaces in backticks."
            )
    if tokens.count(("symbol", "(")) != tokens.count(("symbol", ")")):
        raise InputError("its brackets do not pair up.")
    # Python sees only placeholders, so that lambda and `Dose (mg/L)` are names like any other.
    source = " ".join(
        f"_{index}" if kind == "name" else _literal(word) if kind == "number" else word
        for index, (kind, word) in enumerate(tokens)
    )
    try:
        return ast.parse(source, mode="eval").body
    except (RecursionError, MemoryError):
        raise _too_deep() from None
    except SyntaxError as error:
        if "too many nested" in error.msg:
            raise _too_deep() from None
        position = source.count(" ", 0, error.offset - 1) if error.offset else len(tokens) - 1
        near = "".join(word for _, word in tokens[max(position - 2, 0) : position + 2])
        raise InputError(f"it does not parse near {shortened(near)!r}.") from None


def _literal(word: str) -> str:
    if float(word) == float("inf"):
        raise InputError(f"the number {shortened(word)} is too large.")
    return repr(float(word))


def _check(node: ast.expr, words: list[str], names: dict[str, None], depth: int) -> None:
    """Refuse all but the allowed nodes, put the real names back, and collect the variables."""
    if depth > MAX_DEPTH:
        raise _too_deep()
    children: list[ast.expr] = []
    match node:
        case ast.Constant(value=float()):
            pass
        case ast.Name():
            node.id = words[int(node.id[1:])]
            names[node.id] = None
        case ast.UnaryOp(op=ast.USub() | ast.UAdd()):
            children = [node.operand]
        case ast.BinOp() if type(node.op) in OPERATORS:
            children = [node.left, node.right]
        case ast.Compare(ops=[ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE()]):
            children = [node.left, *node.comparators]
        case ast.Compare():
            raise InputError("write a range as a product of comparisons: (a < x)*(x < b).")
        case ast.Call(func=ast.Name() as function, keywords=[]):
            function.id = _operation(words[int(function.id[1:])], len(node.args))
            children = node.args
        case ast.Tuple():
            raise InputError("it has a stray comma or empty brackets. Write decimals with a point.")
        case _:
            raise InputError("it holds something other than arithmetic and function calls.")
    for child in children:
        _check(child, words, names, depth + 1)


def _operation(name: str, given: int) -> str:
    if name.lower() not in FUNCTIONS:
        raise InputError(
            f"{shortened(name)!r} is not an allowed function.{suggestion(name, FUNCTIONS)} To "
            "multiply, write * before the bracket; put a column name with brackets in backticks. "
            f"The functions are: {', '.join(sorted(FUNCTIONS))}."
        )
    operation = FUNCTIONS[name.lower()]
    wanted = 3 if operation == "where" else len(OPERATIONS[operation])
    if given != wanted:
        raise InputError(f"{name} takes {counted(wanted, 'argument')}, not {given}.")
    return operation


def _too_deep() -> InputError:
    return InputError(
        f"it is nested past the limit of {MAX_DEPTH} operations. Write it as a Python function."
    )
