"""Runs `draw.js` in the browser that kaleido starts. Kaleido's own export can neither measure text nor keep a size."""

import asyncio
import base64
import struct
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from typing import Any

from plotly.io.json import to_json_plotly

from workbench.core.errors import InputError, WorkbenchError

_PNG_DPI, _TIME_LIMIT_S = 600, 120
_PNG_HEADER_BYTES = 33


def drawn(drawings: Sequence[dict[str, Any]], suffix: str) -> list[bytes]:
    try:
        import kaleido
        from choreographer.errors import BrowserDepsError, BrowserFailedError
        from kaleido.errors import ChromeNotFoundError
    except ImportError:
        raise InputError("Figures for a paper need kaleido: pip install 'kaleido>=1.5'") from None

    async def draw_all() -> list[bytes]:
        async with kaleido.Kaleido(mathjax=False) as browser:  # which it would download
            tab = browser.get_tab()
            await _evaluated(tab, (files(__package__) / "draw.js").read_text("utf-8"))
            return [await asyncio.wait_for(_file(tab, drawing, suffix), _TIME_LIMIT_S) for drawing in drawings]

    try:
        with ThreadPoolExecutor(1) as thread:  # a notebook's own thread has a running loop
            return thread.submit(lambda: asyncio.run(draw_all())).result()
    except (ChromeNotFoundError, BrowserDepsError, BrowserFailedError):
        raise InputError(
            "Figures for a paper need Chrome or Chromium, and none could be started. Install one, "
            "or run `kaleido_get_chrome`, or give its path in BROWSER_PATH."
        ) from None
    except TimeoutError:
        raise WorkbenchError(f"The browser did not draw the figure in {_TIME_LIMIT_S} s. Draw fewer points.") from None


async def _file(tab: Any, drawing: dict[str, Any], suffix: str) -> bytes:
    svg = await _evaluated(tab, f"draw({to_json_plotly(drawing)})")
    if suffix == "svg":
        return str(svg).encode()
    if suffix == "png":
        png = base64.b64decode(await _evaluated(tab, f"picture({_PNG_DPI})"))
        chunk = b"pHYs" + struct.pack(">IIB", *[round(_PNG_DPI / 0.0254)] * 2, 1)  # pixels a metre
        density = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        return png[:_PNG_HEADER_BYTES] + density + png[_PNG_HEADER_BYTES:]
    printed = await _answer(tab, "Page.printToPDF", preferCSSPageSize=True, pageRanges="1")
    return base64.b64decode(printed["data"])


async def _evaluated(tab: Any, script: str) -> Any:
    answer = await _answer(tab, "Runtime.evaluate", expression=script, awaitPromise=True, returnByValue=True)
    if "exceptionDetails" in answer:
        raise WorkbenchError(f"The browser could not draw the figure: {answer['result'].get('description')}")
    return answer["result"].get("value")


async def _answer(tab: Any, method: str, **parameters: Any) -> Any:
    response = await tab.send_command(method, parameters)
    if "error" in response:
        raise WorkbenchError(f"The browser could not draw the figure: {response['error'].get('message')}")
    return response["result"]
