"""Hotels, and their bookings."""

import random

from web import App, Data, Page, Redirect, by_id, facts, form, link, table


def make_data() -> Data:
    draws = random.Random(4)
    prices, ratings = draws.sample(range(60, 260), 18), draws.sample(range(25, 50), 18)
    names = ("Harbour", "Station", "Park", "Grand", "Corner", "Hill")
    hotels = [
        {"id": i + 1, "city": city, "name": f"{city} {names[i % 6]}", "price": prices[i]}
        | {
            "rating": ratings[i] / 10,
            "full": [f"2027-03-0{day}" for day in draws.sample(range(1, 8), 3)],
        }
        for i, city in enumerate(city for city in ("Oslo", "Lima", "Kyoto") for _ in names)
    ]
    bookings = [
        {"id": 1, "hotel": "Oslo Park", "date": "2027-02-10", "guest": "Sales"},
        {"id": 2, "hotel": "Lima Hill", "date": "2027-02-11", "guest": "Support"},
        {"id": 3, "hotel": "Kyoto Grand", "date": "2027-02-12", "guest": "Sales"},
    ]
    return {"hotels": hotels, "bookings": bookings}


app = App(
    make_data, link("/bookings", "Bookings") + form("/search", "Search", "City", method="get")
)


@app.route("GET /")
def home(data: Data, fields: Data) -> Page:
    return Page("home", "<p>Oslo, Lima or Kyoto.</p>")


@app.route("GET /search")
def search(data: Data, fields: Data) -> Page:
    found = [one for one in data["hotels"] if one["city"].lower() == fields["city"].lower()]
    return Page(
        "results", table(found, "id name", lambda one: link(f"/hotels/{one['id']}", one["name"]))
    )


@app.route(r"GET /hotels/(\d+)")
def hotel(data: Data, fields: Data, number: str) -> Page:
    own, path = by_id(data["hotels"], number), f"/hotels/{number}"
    shown = facts(
        own | {"free": fields.get("day") not in own["full"]},
        "name price rating" + (" free" if "day" in fields else ""),
    )
    return Page(
        "hotel",
        shown + form(path, "Check", "Day", method="get") + form(path, "Book", "Date", "Guest"),
        {"id": own["id"]},
    )


@app.route(r"POST /hotels/(\d+)")
def book(data: Data, fields: Data, number: str) -> Redirect:
    own = by_id(data["hotels"], number)
    if fields["date"] in own["full"]:
        raise ValueError("the hotel is full then")
    latest = max((one["id"] for one in data["bookings"]), default=0)
    data["bookings"].append(
        {"id": latest + 1, "hotel": own["name"], "date": fields["date"], "guest": fields["guest"]}
    )
    return Redirect("/bookings")


@app.route("GET /bookings")
def bookings(data: Data, fields: Data) -> Page:
    return Page(
        "bookings",
        table(
            data["bookings"],
            "id hotel date guest",
            lambda one: form(f"/bookings/{one['id']}", f"Cancel {one['id']}"),
        ),
    )


@app.route(r"POST /bookings/(\d+)")
def cancel(data: Data, fields: Data, number: str) -> Redirect:
    data["bookings"].remove(by_id(data["bookings"], number))
    return Redirect("/bookings")
