"""The bodies of the forum's tools."""

import sys
from pathlib import Path

from playwright.async_api import Page

sys.path.append(str(Path(__file__).parent.parent))
from pages import Row, facts, go, rows, state, submit, truth

read_state = state


async def open_board(page: Page, board: str) -> Row:
    await go(page, f"/boards/{board}")
    return {"topics": await rows(page, id=int)}


async def open_topic(page: Page, id: int) -> Row:
    await go(page, f"/topics/{id}")
    return await facts(page, votes=int, locked=truth) | {"replies": await rows(page)}


async def open_member(page: Page, name: str) -> Row:
    await go(page, f"/members/{name}")
    return await facts(page, joined=int)


async def start_topic(page: Page, title: str) -> None:
    await submit(page, "Start topic", Title=title)


async def reply(page: Page, text: str) -> None:
    await submit(page, "Reply", Text=text)


async def upvote(page: Page) -> None:
    await submit(page, "Upvote")


async def lock_topic(page: Page, id: int) -> None:
    await submit(page, "Lock")
