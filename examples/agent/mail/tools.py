"""The bodies of the mailbox's tools."""

import sys
from pathlib import Path

from playwright.async_api import Page

sys.path.append(str(Path(__file__).parent.parent))
from pages import Row, facts, go, rows, state, submit

read_state = state


async def open_folder(page: Page, folder: str) -> Row:
    await go(page, f"/folders/{folder}")
    return {"messages": await rows(page, id=int)}


async def open_message(page: Page, id: int) -> Row:
    await go(page, f"/messages/{id}")
    return await facts(page)


async def star(page: Page) -> None:
    await submit(page, "Star")


async def archive(page: Page) -> None:
    await submit(page, "Archive")


async def delete(page: Page) -> None:
    await submit(page, "Delete")


async def reply(page: Page, text: str) -> None:
    await submit(page, "Reply", Text=text)


async def send(page: Page, to: str, subject: str, text: str) -> None:
    await go(page, "/compose")
    await submit(page, "Send", To=to, Subject=subject, Text=text)
