"""What the five sites' tools share, since their pages are built alike."""

from collections.abc import Callable
from typing import Any
from urllib.parse import urljoin

from playwright.async_api import Page

Row = dict[str, Any]

CELLS = "Object.fromEntries([...{}].map((cell) => [cell.className, cell.textContent]))"


def _typed(row: dict[str, str], types: dict[str, Callable[[str], Any]]) -> Row:
    return {key: types.get(key, str)(text) for key, text in row.items()}


def truth(text: str) -> bool:
    return text == "True"


async def go(page: Page, path: str) -> None:
    await page.goto(urljoin(page.url, path))


async def rows(page: Page, **types: Callable[[str], Any]) -> list[Row]:
    cells = CELLS.format("row.querySelectorAll('td[class]')")
    found = await page.locator("tr").evaluate_all(f"(rows) => rows.map((row) => {cells})")
    return [_typed(row, types) for row in found]


async def facts(page: Page, **types: Callable[[str], Any]) -> Row:
    return _typed(await page.locator("dd").evaluate_all(f"(all) => {CELLS.format('all')}"), types)


async def submit(page: Page, button: str, **fields: object) -> None:
    for label, value in fields.items():
        await page.get_by_label(label, exact=True).fill(str(value))
    await page.get_by_role("button", name=button, exact=True).click()
    await page.wait_for_load_state()


async def state(page: Page) -> Row:
    shown = await page.evaluate("({...document.body.dataset})")
    return _typed(shown, {"id": int, "signed_in": truth})
