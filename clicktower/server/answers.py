"""JSON answers, written without FastAPI's pass over every value."""

import json

from pydantic_core import to_json
from starlette.responses import Response

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def answer(content: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    # A refusal may quote half of a surrogate pair.
    return Response(_encode(content).encode(errors="replace"), status, headers, "application/json")


def found(release: str, results: list) -> Response:
    """Several times quicker than `answer`, for text that is known to be sound."""
    return Response(to_json({"release": release, "results": results}), media_type="application/json")


def refusal(status: int, detail: str, headers: dict[str, str] | None = None) -> Response:
    return answer({"detail": detail}, status, headers)
