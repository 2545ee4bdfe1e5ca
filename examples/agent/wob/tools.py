"""The bodies of tools for ten pages of MiniWoB++, which the package `miniwob` has."""

from pathlib import PurePosixPath
from typing import Any
from urllib.parse import urljoin, urlsplit

from playwright.async_api import Page

Row = dict[str, Any]


async def read_state(page: Page) -> Row:
    return {
        "page": PurePosixPath(urlsplit(page.url).path).stem or "index",
        "running": await page.evaluate("window.core?.EP_TIMER != null"),
    }


async def _reward(page: Page) -> Row:
    """The page's own verdict, which is 1 for success."""
    return {"reward": await page.evaluate("WOB_RAW_REWARD_GLOBAL")}


async def begin(page: Page, name: str, seed: int) -> Row:
    await page.goto(urljoin(page.url, f"/miniwob/{name}.html"))
    await page.evaluate("(seed) => Math.seedrandom(seed)", seed)
    await page.click("#sync-task-cover")
    return {"instruction": await page.inner_text("#query")}


async def click_button(page: Page, text: str) -> Row:
    await page.get_by_role("button", name=text, exact=True).first.click()
    return await _reward(page)


async def click_link(page: Page, text: str) -> Row:
    await page.locator(".alink").and_(page.get_by_text(text, exact=True)).first.click()
    return await _reward(page)


async def click_tab(page: Page, number: int) -> Row:
    await page.get_by_role("link", name=f"Tab #{number}").click()
    return await _reward(page)


async def click_option(page: Page, label: str) -> Row:
    await page.get_by_label(label, exact=True).check()
    await page.click("#subbtn")
    return await _reward(page)


async def click_checkboxes(page: Page, labels: list[str]) -> Row:
    for label in labels:
        await page.get_by_label(label, exact=True).check()
    await page.click("#subbtn")
    return await _reward(page)


async def choose_list(page: Page, option: str) -> Row:
    await page.select_option("#options", label=option)
    await page.get_by_role("button", name="Submit").click()
    return await _reward(page)


async def enter_text(page: Page, text: str) -> Row:
    await page.fill("#tt", text)
    await page.click("#subbtn")
    return await _reward(page)


async def enter_date(page: Page, date: str) -> Row:
    await page.fill("#tt", date)
    await page.click("#subbtn")
    return await _reward(page)


async def enter_password(page: Page, password: str) -> Row:
    await page.fill("#password", password)
    await page.fill("#verify", password)
    await page.click("#subbtn")
    return await _reward(page)


async def login_user(page: Page, username: str, password: str) -> Row:
    await page.fill("#username", username)
    await page.fill("#password", password)
    await page.click("#subbtn")
    return await _reward(page)
