"""The tasks of this site. The plans are model-written."""

from typing import Any

from task import having, task
from web import Data


@task(
    "bookings",
    "What does a night at hotel 5 cost?",
    """
    result = open_hotel(id=5)["price"]
    """,
)
def price(data: Data) -> Any:
    return data["hotels"][4]["price"]


@task(
    "bookings",
    'Book hotel 2 on 2027-04-09 for "Design".',
    """
    open_hotel(id=2)
    book(date="2027-04-09", guest="Design")
    """,
)
def book(data: Data) -> None:
    data["bookings"].append(
        {"id": 4, "hotel": "Oslo Station", "date": "2027-04-09", "guest": "Design"}
    )


@task(
    "bookings",
    "Name the cheapest hotel in Lima.",
    """
    hotels = [open_hotel(id=one["id"]) for one in search_hotels(city="Lima")["hotels"]]
    result = min(hotels, key=lambda hotel: hotel["price"])["name"]
    """,
)
def cheapest(data: Data) -> Any:
    return min(having(data["hotels"], city="Lima"), key=lambda one: one["price"])["name"]


@task(
    "bookings",
    "List the hotels in Kyoto that have a room on 2027-03-02.",
    """
    result = []
    for one in search_hotels(city="Kyoto")["hotels"]:
        open_hotel(id=one["id"])
        if check_date(date="2027-03-02")["free"]:
            result.append(one["name"])
    """,
)
def free(data: Data) -> Any:
    return [
        one["name"]
        for one in having(data["hotels"], city="Kyoto")
        if "2027-03-02" not in one["full"]
    ]


@task(
    "bookings",
    'Book the best-rated hotel in Oslo that has a room on 2027-03-04, for "Sales".',
    """
    best = None
    for one in search_hotels(city="Oslo")["hotels"]:
        rating = open_hotel(id=one["id"])["rating"]
        if check_date(date="2027-03-04")["free"] and (best is None or rating > best["rating"]):
            best = {"id": one["id"], "rating": rating}
    if best is not None:
        open_hotel(id=best["id"])
        book(date="2027-03-04", guest="Sales")
    """,
)
def best(data: Data) -> None:
    rooms = [one for one in having(data["hotels"], city="Oslo") if "2027-03-04" not in one["full"]]
    name = max(rooms, key=lambda one: one["rating"])["name"]
    data["bookings"].append({"id": 4, "hotel": name, "date": "2027-03-04", "guest": "Sales"})


@task(
    "bookings",
    'Cancel all bookings for "Sales".',
    """
    for one in list_bookings()["bookings"]:
        if one["guest"] == "Sales":
            cancel_booking(id=one["id"])
    """,
)
def cancel(data: Data) -> None:
    data["bookings"] = having(data["bookings"], guest="Support")


@task(
    "bookings",
    "What is the mean price of the hotels in Oslo and Kyoto, rounded down?",
    """
    hotels = search_hotels(city="Oslo")["hotels"] + search_hotels(city="Kyoto")["hotels"]
    prices = [open_hotel(id=one["id"])["price"] for one in parallel(hotels)]
    result = sum(prices) // len(prices)
    """,
)
def mean(data: Data) -> Any:
    prices = [one["price"] for one in data["hotels"] if one["city"] != "Lima"]
    return sum(prices) // len(prices)


@task(
    "bookings",
    "On how many of the first seven days of March 2027 has hotel 9 a room?",
    """
    open_hotel(id=9)
    result = sum(1 for day in range(1, 8) if check_date(date=f"2027-03-{day:02d}")["free"])
    """,
)
def days(data: Data) -> Any:
    return 7 - len(data["hotels"][8]["full"])
