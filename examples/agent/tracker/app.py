"""An issue tracker, whose list has several pages."""

from web import App, Data, Page, Redirect, by_id, facts, form, link, table

PAGE_SIZE = 6


def make_data() -> Data:
    parts, faults = (
        ("Login", "Export", "Search", "Upload"),
        ("crashes", "is slow", "has a typo", "hangs"),
    )
    teams = ("Web", "Core", "None")
    return {
        "issues": [
            {
                "id": i + 1,
                "title": f"{parts[i % 4]} {faults[i // 4]}",
                "status": "closed" if i % 7 == 6 else "open",
            }
            | {"team": teams[i % 3], "points": 1 + i * 5 % 8, "comments": []}
            for i in range(16)
        ]
    }


app = App(make_data, link("/issues", "Issues") + link("/new", "New issue"))


@app.route("GET /")
def home(data: Data, fields: Data) -> Page:
    return Page("home", "<p>The project's issues.</p>")


@app.route("GET /issues")
def issues(data: Data, fields: Data) -> Page:
    first = int(fields.get("from", 0))
    listing = table(
        data["issues"][first : first + PAGE_SIZE],
        "id title status",
        lambda one: link(f"/issues/{one['id']}", one["title"]),
    )
    has_more = first + PAGE_SIZE < len(data["issues"])
    return Page(
        "list", listing + (link(f"/issues?from={first + PAGE_SIZE}", "Next") if has_more else "")
    )


@app.route(r"GET /issues/(\d+)")
def issue(data: Data, fields: Data, number: str) -> Page:
    own, path = by_id(data["issues"], number), f"/issues/{number}"
    forms = form(path, "Comment", "Text") + form(path, "Assign", "Team") + form(path, "Close")
    comments = table([{"text": text} for text in own["comments"]], "text")
    return Page(
        "issue", facts(own, "title status team points") + comments + forms, {"id": own["id"]}
    )


@app.route(r"POST /issues/(\d+)")
def change(data: Data, fields: Data, number: str) -> Redirect:
    own = by_id(data["issues"], number)
    if "text" in fields:
        own["comments"].append(fields["text"])
    else:
        own |= {"team": fields["team"]} if "team" in fields else {"status": "closed"}
    return Redirect(f"/issues/{number}")


@app.route("GET /new")
def new(data: Data, fields: Data) -> Page:
    return Page("new", form("/new", "Create", "Title"))


@app.route("POST /new")
def create(data: Data, fields: Data) -> Redirect:
    own = {"id": len(data["issues"]) + 1, "title": fields["title"], "status": "open"}
    data["issues"].append(own | {"team": "None", "points": 1, "comments": []})
    return Redirect(f"/issues/{own['id']}")
