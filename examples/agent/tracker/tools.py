"""The bodies of the tracker's tools."""

import sys
from pathlib import Path

from playwright.async_api import Page

sys.path.append(str(Path(__file__).parent.parent))
from pages import Row, facts, go, rows, state, submit

read_state = state


async def list_issues(page: Page) -> Row:
    await go(page, "/issues")
    return await _listing(page)


async def next_page(page: Page) -> Row:
    await page.get_by_role("link", name="Next", exact=True).click()
    await page.wait_for_load_state()
    return await _listing(page)


async def open_issue(page: Page, id: int) -> Row:
    await go(page, f"/issues/{id}")
    return await facts(page, points=int)


async def comment(page: Page, text: str) -> None:
    await submit(page, "Comment", Text=text)


async def assign(page: Page, team: str) -> None:
    await submit(page, "Assign", Team=team)


async def close_issue(page: Page) -> None:
    await submit(page, "Close")


async def create_issue(page: Page, title: str) -> None:
    await go(page, "/new")
    await submit(page, "Create", Title=title)


async def _listing(page: Page) -> Row:
    has_next = await page.get_by_role("link", name="Next", exact=True).count() > 0
    return {"issues": await rows(page, id=int), "has_next": has_next}
