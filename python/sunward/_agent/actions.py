"""What can be done on any page. These are the stepwise loop's tools, and recorded tools' steps."""

import json
from collections.abc import Container
from typing import Any
from urllib.parse import urljoin

from sunward._agent.core import Toolset
from sunward._agent.secrets import Secrets
from sunward._errors import InputError

Step = dict[str, Any]

_TEXT = {"type": "string"}
# Each has its description, whether it is aimed at an element, and its other parameters.
ACTIONS: dict[str, tuple[str, bool, dict[str, Any]]] = {
    "click": (
        'Clicks an element by its role and name. The role "text" finds plain text.',
        True,
        {},
    ),
    "fill": ("Types into a field.", True, {"text": _TEXT}),
    "fill_secret": (
        "Types the secret of that name into a password field.",
        True,
        {"secret": _TEXT},
    ),
    "select": ("Chooses an option by its label.", True, {"option": _TEXT}),
    "check": ("Sets a checkbox or a radio button.", True, {"checked": {"type": "boolean"}}),
    "press": ("Presses a key, such as Enter, in an element.", True, {"key": _TEXT}),
    "go": ("Opens an address of this site.", False, {"url": _TEXT}),
}


def page_actions(secrets: list[str]) -> Toolset:
    index = {"type": "integer", "minimum": 0, "description": "which of several, from 0."}
    tools = []
    for name, (description, is_aimed, own) in ACTIONS.items():
        if name == "fill_secret" and not secrets:
            continue
        needed = ({"role": _TEXT, "name": _TEXT} if is_aimed else {}) | own
        if name == "fill_secret":
            needed["secret"] = {"enum": secrets}
        properties = needed | ({"index": index} if is_aimed else {})
        schema = {"properties": properties, "required": list(needed)}
        tools.append({"name": name, "description": description, "inputSchema": schema})
    return Toolset(json.dumps(tools))


def check_steps(steps: Any, parameters: Container[str]) -> None:
    if not isinstance(steps, list):
        raise InputError("a recorded tool needs a list of steps")
    for number, step in enumerate(steps, 1):
        if not isinstance(step, dict) or step.get("do") not in (*ACTIONS, "read"):
            raise InputError(f"step {number} must do one of {', '.join(ACTIONS)} or read")
        _, is_aimed, own = ACTIONS.get(step["do"], ("", True, {"into": _TEXT}))
        aim = ["role", "name"] if is_aimed and "selector" not in step else []
        if lacking := [key for key in (*aim, *own) if key not in step]:
            raise InputError(f"step {number} needs {lacking[0]!r}")
        for value in step.values():
            if isinstance(value, dict) and str(value.get("argument")) not in parameters:
                raise InputError(f"step {number} has {value}, which names no parameter")


def _element(page: Any, step: Step) -> Any:
    if "selector" in step:
        found = page.locator(f"css={step['selector']}")
    elif step["role"] == "text":
        found = page.get_by_text(step["name"], exact=True)
    elif step["role"].isalpha():  # Playwright writes it into a selector as it is.
        found = page.get_by_role(step["role"], name=step["name"] or None, exact=True)
    else:
        raise InputError(f"{step['role']!r} is no role")
    return found.nth(int(step["index"])) if "index" in step else found


async def perform(page: Any, step: Step, secrets: Secrets) -> str | None:
    """A `read` gives its text."""
    match step["do"]:
        case "go":
            url = urljoin(page.url, step["url"])
            # The browser keeps http to the origins. Nothing keeps it from files and scripts.
            if not url.startswith(("http://", "https://")):
                raise InputError(f"{url!r} is no address of this site")
            await page.goto(url)
        case "click":
            await _element(page, step).click()
        case "fill":
            await _element(page, step).fill(step["text"])
        case "fill_secret":
            field = _element(page, step)
            if not await field.evaluate("field => field.type === 'password'"):
                raise InputError("a secret goes only into a password field")
            await field.fill(secrets.value(step["secret"]))
        case "select":
            await _element(page, step).select_option(label=step["option"])
        case "check":
            await _element(page, step).set_checked(step["checked"])
        case "press":
            await _element(page, step).press(step["key"])
        case "read":
            return str(await _element(page, step).inner_text())
    return None


async def replay(
    page: Any, steps: list[Step], arguments: dict[str, Any], secrets: Secrets
) -> dict[str, str]:
    answer = {}
    for step in steps:
        filled = {
            key: str(arguments[value["argument"]]) if isinstance(value, dict) else value
            for key, value in step.items()
        }
        if (text := await perform(page, filled, secrets)) is not None:
            answer[step["into"]] = text
    return answer
