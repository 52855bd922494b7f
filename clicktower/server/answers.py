"""JSON answers, written without FastAPI's pass over every value."""

import json

from starlette.responses import Response

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def answer(content: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    # A refusal may quote half of a surrogate pair.
    return Response(_encode(content).encode(errors="replace"), status, headers, "application/json")


def refusal(status: int, detail: str, headers: dict[str, str] | None = None) -> Response:
    return answer({"detail": detail}, status, headers)
