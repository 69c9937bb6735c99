"""One entry in the browser's history for each thing that the user does.

Streamlit adds an entry whenever a page writes to the URL's query, and has no way to replace one.
So a script lets the first write after a click or a key add an entry, and folds the rest into it.
It is served inside the HTML, as an element would load only after a page's first writes.
"""

from starlette.middleware import Middleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_ROOT = b'<div id="root"></div>'
_SCRIPT = b"""<script>{
  const push = history.pushState.bind(history);
  let acted = false;
  for (const kind of ["pointerdown", "click", "keydown", "change", "drop"])
    addEventListener(kind, () => { acted = true; }, true);
  addEventListener("popstate", () => { acted = false; }, true);
  history.pushState = (...entry) => {
    if (acted) push(...entry); else history.replaceState(...entry);
    acted = false;
  };
}</script>"""
# With these, the HTML would come compressed or in part, or stay in the browser without the script.
_NOT_ASKED = (b"accept-encoding", b"range", b"if-none-match", b"if-modified-since")


def _with_script(app: ASGIApp) -> ASGIApp:
    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        async def add_script(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [h for h in message["headers"] if h[0] != b"content-length"]
            elif "body" in message:
                message["body"] = message["body"].replace(_ROOT, _ROOT + _SCRIPT)
            await send(message)

        if not _asks_for_a_page(scope):
            return await app(scope, receive, send)
        headers = [header for header in scope["headers"] if header[0] not in _NOT_ASKED]
        return await app({**scope, "headers": headers}, receive, add_script)

    return serve


def _asks_for_a_page(scope: Scope) -> bool:
    """A download, such as a report, is HTML too, but has a suffix."""
    if scope["type"] != "http" or "." in scope["path"].rpartition("/")[2]:
        return False
    return b"text/html" in dict(scope["headers"]).get(b"accept", b"")


ONE_ENTRY_AN_ACTION = Middleware(_with_script)
