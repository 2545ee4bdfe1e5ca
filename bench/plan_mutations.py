"""Mutates valid plans, and has CPython run them on made-up answers to see which are wrong."""

import ast
import contextlib
import copy
import random
import re
from collections.abc import Callable, Iterator
from typing import Any

import jsonschema

Schema = dict[str, Any]


class BreachError(Exception):
    pass


def made_up(schema: Schema, draws: random.Random, words: list[str]) -> Any:
    """Text is often one of the plan's own, so that its comparisons go both ways."""
    match schema.get("type"):
        case "object":
            return {key: made_up(own, draws, words) for key, own in schema["properties"].items()}
        case "array":
            return [
                made_up(schema["items"], draws, words) for _ in range(draws.choice([0, 1, 2, 3]))
            ]
        case "string":
            return draws.choice([*words, "7", "x"])
        case "integer":
            return draws.randrange(4)
        case "number":
            return draws.randrange(4) + 0.5
        case "boolean":
            return draws.random() < 0.5
    return None


def _allowed(condition: Any, arguments: dict[str, Any]) -> list[Any]:
    alternatives = condition if isinstance(condition, list) else [condition]
    return [arguments.get(one[1:]) if str(one).startswith("$") else one for one in alternatives]


def _without_bounds(schema: Schema, literals: list[Any], arguments: dict[str, Any]) -> Schema:
    """Whether a page's own value fits a pattern or a range is no property of the plan."""
    loose = {
        key: own
        if arguments.get(key) in literals
        else {k: v for k, v in own.items() if k in ("type", "enum")}
        for key, own in schema.get("properties", {}).items()
    }
    return schema | {"properties": loose, "additionalProperties": False}


def _mock(
    tool: Schema, state: dict[str, Any], draws: random.Random, literals: list[Any]
) -> Callable[..., Any]:
    def call(**arguments: Any) -> Any:
        schema = _without_bounds(tool.get("inputSchema", {}), literals, arguments)
        if not jsonschema.Draft202012Validator(schema).is_valid(arguments):
            raise BreachError(arguments)
        for key, condition in tool.get("pre", {}).items():
            if condition != "*" and state.get(key) not in _allowed(condition, arguments):
                raise BreachError(key)
        for key, condition in tool.get("post", {}).items():
            state[key] = (
                object() if condition == "*" else draws.choice(_allowed(condition, arguments))
            )
        return made_up(
            tool.get("outputSchema", {}), draws, [one for one in literals if isinstance(one, str)]
        )

    return call


def breaks_contract(plan: str, tools: Schema, runs: int = 200) -> bool:
    """An empty list, or text that is no number, is bad luck and no breach."""
    tree = ast.parse(plan)
    literals = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    code = compile(tree, "plan", "exec")
    for seed in range(runs):
        state, draws = dict(tools["start"]), random.Random(seed)
        names = {tool["name"]: _mock(tool, state, draws, literals) for tool in tools["tools"]}
        try:
            with contextlib.suppress(IndexError, ValueError, ZeroDivisionError):
                exec(code, names | {"parallel": list})
        except (BreachError, KeyError, NameError, TypeError, AttributeError):
            return True
    return False


def _blocks(tree: ast.AST) -> list[list[ast.stmt]]:
    return [node.body for node in ast.walk(tree) if isinstance(node, ast.Module | ast.For | ast.If)]


def _mutate_statement(tree: ast.Module, draws: random.Random) -> None:
    block = draws.choice(_blocks(tree))
    at, other = draws.randrange(len(block)), draws.randrange(len(block))
    match draws.randrange(5):
        case 0:
            block[at] = ast.Pass()
        case 1:
            block[at], block[other] = block[other], block[at]
        case 2:
            block.insert(other, copy.deepcopy(block[at]))
        case 3:
            target = draws.choice(_blocks(tree))
            target.insert(draws.randrange(len(target) + 1), copy.deepcopy(block[at]))
        case _:
            block[at] = ast.For(
                ast.Name("_again"),
                ast.parse("range(2)", mode="eval").body,
                [block[at]],
                [],
                lineno=0,
            )


def _mutate_call(tree: ast.Module, tools: Schema, draws: random.Random) -> None:
    names = [tool["name"] for tool in tools["tools"]]
    calls = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in names
    ]
    call = draws.choice(calls)
    variables = sorted(
        {
            node.id
            for node in ast.walk(tree)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }
    )
    keyword = (
        draws.choice(call.keywords) if call.keywords else ast.keyword("extra", ast.Constant(1))
    )
    match draws.randrange(5):
        case 0:
            call.func = ast.Name(draws.choice(names))
        case 1:
            call.keywords = (
                [one for one in call.keywords if one is not keyword] if call.keywords else [keyword]
            )
        case 2:
            keyword.value = ast.Constant(
                draws.choice([0, 5, 2.5, "inbox", "Core", "2027-01-01", True, None])
            )
        case 3:
            keyword.value = ast.Name(draws.choice([*variables, "unset"]))
        case _:
            keyword.arg = draws.choice(["id", "text", "name"])


def _mutate_field(tree: ast.Module, tools: Schema, draws: random.Random) -> None:
    fields = sorted(set(re.findall(r"'(\w+)': \{'type'", str(tools))))
    for node in draws.sample(
        all_ := [n for n in ast.walk(tree) if isinstance(n, ast.Subscript)], min(len(all_), 1)
    ):
        node.slice = ast.Constant(draws.choice(fields))


def mutations(plans: list[tuple[str, Schema]], seed: int) -> Iterator[tuple[str, Schema]]:
    """Without end. Each is Python, and differs from its plan."""
    draws = random.Random(seed)
    while True:
        plan, tools = draws.choice(plans)
        tree = ast.parse(plan)
        match draws.randrange(5):
            case 0 | 1:
                _mutate_statement(tree, draws)
            case 2 | 3:
                _mutate_call(tree, tools, draws)
            case _:
                _mutate_field(tree, tools, draws)
        with contextlib.suppress(SyntaxError):  # Such as a `break` that has left its loop.
            compile(mutant := ast.unparse(tree), "plan", "exec")
            if mutant != ast.unparse(ast.parse(plan)):
                yield mutant, tools
