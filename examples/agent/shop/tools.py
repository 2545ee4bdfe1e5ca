"""The bodies of the shop's tools."""

import os
import sys
from pathlib import Path

from playwright.async_api import Page

sys.path.append(str(Path(__file__).parent.parent))
from pages import Row, facts, go, rows, state, submit

read_state = state


async def search(page: Page, query: str) -> Row:
    await submit(page, "Search", Query=query)
    return {"products": await rows(page, id=int, price=float)}


async def open_product(page: Page, id: int) -> Row:
    await go(page, f"/products/{id}")
    return await facts(page, price=float, stock=int, rating=float)


async def add_to_cart(page: Page, quantity: int) -> None:
    await submit(page, "Add to cart", Quantity=quantity)


async def open_cart(page: Page) -> Row:
    await go(page, "/cart")
    return {"items": await rows(page, price=float, quantity=int)}


async def remove_from_cart(page: Page, name: str) -> None:
    await submit(page, f"Remove {name}")


async def sign_in(page: Page) -> None:
    await go(page, "/account")
    await submit(page, "Sign in", Password=os.environ["SHOP_PASSWORD"])


async def place_order(page: Page, address: str) -> Row:
    await submit(page, "Place order", Address=address)
    return await facts(page, id=int)
