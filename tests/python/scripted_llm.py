"""A local server that speaks both chat protocols and says what a test tells it to."""

import contextlib
import dataclasses
import http.server
import json
import threading


@dataclasses.dataclass
class Raw:
    """A response that is sent as it is."""

    status: int
    body: str = ""
    headers: dict = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class Ended:
    """A reply with another reason for its end."""

    text: str
    reason: str


def _response(path, reply):
    if isinstance(reply, Raw):
        return reply
    text, reason = (reply.text, reply.reason) if isinstance(reply, Ended) else (reply, None)
    if path.endswith("/messages"):
        body = {
            "content": [{"type": "text", "text": text}],
            "stop_reason": reason or "end_turn",
            "usage": {"input_tokens": 700, "output_tokens": 300},
        }
    else:
        body = {
            "choices": [{"message": {"content": text}, "finish_reason": reason or "stop"}],
            "usage": {"prompt_tokens": 700, "completion_tokens": 300},
        }
    return Raw(200, json.dumps(body))


@contextlib.contextmanager
def serving(script, route="/v1"):
    """`script` maps the turns so far to a reply. The server has `flags` and `requests`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append({"path": self.path, "headers": self.headers, "body": body})
            turns = [turn["content"] for turn in body["messages"] if turn["role"] != "system"]
            response = _response(self.path, script(turns))
            self.send_response(response.status)
            for name, value in response.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(response.body.encode())

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        server.url = f"http://127.0.0.1:{server.server_port}{route}"
        server.flags = ["--llm", server.url, "--llm-model", "scripted"]
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
