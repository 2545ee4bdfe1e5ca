"""A mailbox."""

from web import App, Data, Page, Redirect, by_id, facts, form, link, table

FOLDERS = ("inbox", "archive", "sent")


def make_data() -> Data:
    letters = [
        ("billing", "Invoice 101", "Amount due: 120"),
        ("news", "Weekly digest", "Ten things to read"),
        ("team", "Planning", "We meet in room 4"),
        ("billing", "Invoice 102", "Amount due: 75"),
        ("news", "Spring offers", "Everything must go"),
        ("support", "Your ticket", "It is urgent that you answer"),
        ("team", "Release", "This is urgent, and late"),
        ("billing", "Invoice 103", "Amount due: 310"),
        ("news", "Monthly digest", "Forty things to read"),
        ("team", "Lunch", "Soup again"),
    ]
    return {
        "messages": [
            {
                "id": i + 1,
                "sender": f"{sender}@example.org",
                "to": "me@example.org",
                "subject": subject,
            }
            | {"text": text, "folder": "inbox", "starred": False}
            for i, (sender, subject, text) in enumerate(letters)
        ]
    }


app = App(
    make_data,
    "".join(link(f"/folders/{name}", name) for name in FOLDERS) + link("/compose", "Compose"),
)


def _send(data: Data, to: str, subject: str, text: str) -> Redirect:
    letter = {
        "id": data["messages"][-1]["id"] + 100,
        "sender": "me@example.org",
        "to": to,
        "subject": subject,
    }
    data["messages"].append(letter | {"text": text, "folder": "sent", "starred": False})
    return Redirect("/folders/sent")


@app.route("GET /")
def home(data: Data, fields: Data) -> Page:
    return Page("home", "<p>Choose a folder.</p>")


@app.route(r"GET /folders/(\w+)")
def folder(data: Data, fields: Data, name: str) -> Page:
    own = [one for one in data["messages"] if one["folder"] == name]
    return Page(
        "folder",
        table(own, "id sender subject", lambda one: link(f"/messages/{one['id']}", one["subject"])),
    )


@app.route(r"GET /messages/(\d+)")
def message(data: Data, fields: Data, number: str) -> Page:
    own, path = by_id(data["messages"], number), f"/messages/{number}"
    buttons = "".join(
        form(f"{path}/{name.lower()}", name) for name in ("Star", "Archive", "Delete")
    )
    return Page(
        "message",
        facts(own, "sender subject text") + buttons + form(f"{path}/reply", "Reply", "Text"),
        {"id": own["id"]},
    )


@app.route(r"POST /messages/(\d+)/(star|archive|delete|reply)")
def change(data: Data, fields: Data, number: str, action: str) -> Redirect:
    own = by_id(data["messages"], number)
    if action == "reply":
        return _send(data, own["sender"], f"Re: {own['subject']}", fields["text"])
    if action == "star":
        own["starred"] = True
        return Redirect(f"/messages/{number}")
    own["folder"] = "archive" if action == "archive" else "deleted"
    return Redirect("/folders/inbox")


@app.route("GET /compose")
def compose(data: Data, fields: Data) -> Page:
    return Page("compose", form("/compose", "Send", "To", "Subject", "Text"))


@app.route("POST /compose")
def send(data: Data, fields: Data) -> Redirect:
    return _send(data, fields["to"], fields["subject"], fields["text"])
