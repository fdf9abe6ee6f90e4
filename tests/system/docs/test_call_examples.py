"""The examples that call an HTTP API and a model."""

import asyncio
import importlib.util
import json
import os
from collections import Counter

import numpy as np
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from support import LOCAL, ROOT, run

import adryad as ad

EXAMPLES = ROOT / "examples"


async def test_enriching_through_a_server_that_refuses_breaks_and_hangs(tmp_path):
    seen = Counter()

    async def look_up(request):
        seen[name := request.match_info["id"]] += 1
        if name == "silent" and seen[name] == 1:
            await asyncio.Event().wait()
        trouble = {"busy": 429, "shaky": 500}.get(name) if seen[name] <= 2 else None
        status = trouble or {"unknown": 404, "broken": 500}.get(name, 200)
        return web.json_response({"name": name.upper()}, status=status)

    names = [*map(str, range(40)), "busy", "shaky", "silent", "unknown", "broken", "a/b?c#d"]
    (tmp_path / "users.jsonl").write_text(
        "".join(json.dumps({"id": name}) + "\n" for name in names) + "{oops\n"
    )
    app = web.Application()
    app.router.add_get("/users/{id}", look_up)
    async with Server(app, host="127.0.0.1") as server:
        arguments = "users.jsonl", server.make_url("/users"), "out", "--rate=500", "--timeout=2"
        done = await asyncio.to_thread(run, tmp_path, *LOCAL, EXAMPLES / "enrich.py", *arguments)

    good = [name for name in names if name not in ("unknown", "broken")]
    assert await ad.read_jsonl(tmp_path / "out").later.collect() == [
        {"id": name, "details": {"name": name.upper()}} for name in good
    ]
    failed = [json.loads(line) for line in (tmp_path / "out.failed.jsonl").read_text().splitlines()]
    assert {each["source"]["line"]: each["record"] for each in failed} == {
        44: {"id": "unknown"},
        45: {"id": "broken"},
        47: "{oops",
    }
    assert seen == dict.fromkeys(names, 1) | {"busy": 3, "shaky": 3, "silent": 2, "broken": 5}
    assert "3 record(s) failed" in done.stderr
    assert "Unclosed" not in done.stderr


@pytest.mark.skipif(
    not os.environ.get("CI") and not importlib.util.find_spec("onnxruntime"),
    reason="needs `pip install onnxruntime tokenizers huggingface_hub`, and downloads a model",
)
def test_embedding_loads_the_model_once_in_each_worker(tmp_path):
    lines = ["A cat sat on the mat.", "A kitten rests on a rug.", "Interest rates rose again."] * 40
    (tmp_path / "lines.txt").write_text("\n".join(lines))
    done = run(tmp_path, *LOCAL, EXAMPLES / "embed.py", "lines.txt", "out")

    loads = done.stdout.splitlines()
    assert 1 <= len(loads) == len(set(loads)) <= 2
    found = ad.read_jsonl(tmp_path / "out").collect()
    assert [each["text"] for each in found] == lines
    vectors = np.array([each["embedding"] for each in found])
    assert vectors.shape == (120, 384)
    assert np.allclose(vectors, np.tile(vectors[:3], (40, 1)), atol=1e-4)
    cat, kitten, rates = vectors[:3]
    assert cat @ kitten > 0.5 > 0.2 > cat @ rates
