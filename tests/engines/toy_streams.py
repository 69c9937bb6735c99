"""The toy server, able to stream as vLLM does: one event for each token."""

import json

from tests.engines.toy_server import Toy


class StreamingToy(Toy):
    def __init__(self, differs_at=None, gate=None, **options):
        """At a context of `differs_at` tokens it prefers its second choice.

        After three tokens it waits until the event `gate` is set.
        """
        super().__init__(**{"fault": self.stream} | options)
        self.differs_at, self.gate = differs_at, gate

    def top(self, context, actual=None):
        best, top = super().top(context, actual)
        if len(context) == self.differs_at:
            top[best], top[best + 1] = top[best + 1], top[best]
            best += 1
        return best, top

    def stream(self, path, body, handler):
        if not body.get("stream"):
            return False
        handler.send_response(200)
        handler.send_header("Connection", "close")
        handler.end_headers()
        token_ids = self.complete(body)["choices"][0]["token_ids"]
        for count, token_id in enumerate(token_ids, start=1):
            reason = "length" if count == len(token_ids) else None
            choice = {"text": chr(token_id), "token_ids": [token_id], "finish_reason": reason}
            handler.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
            handler.wfile.flush()
            if count == 3 and self.gate:
                self.gate.wait(120)
        return True
