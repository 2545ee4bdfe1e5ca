"""The bodies of the tools for hotels."""

import sys
from pathlib import Path

from playwright.async_api import Page

sys.path.append(str(Path(__file__).parent.parent))
from pages import Row, facts, go, rows, state, submit, truth

read_state = state


async def search_hotels(page: Page, city: str) -> Row:
    await submit(page, "Search", City=city)
    return {"hotels": await rows(page, id=int)}


async def open_hotel(page: Page, id: int) -> Row:
    await go(page, f"/hotels/{id}")
    return await facts(page, price=int, rating=float)


async def check_date(page: Page, date: str) -> Row:
    await submit(page, "Check", Day=date)
    return {"free": (await facts(page, free=truth))["free"]}


async def book(page: Page, date: str, guest: str) -> None:
    await submit(page, "Book", Date=date, Guest=guest)


async def list_bookings(page: Page) -> Row:
    await go(page, "/bookings")
    return {"bookings": await rows(page, id=int)}


async def cancel_booking(page: Page, id: int) -> None:
    await submit(page, f"Cancel {id}")
