"""What the charts share of SVG."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape


def document(width: int, height: int, ink: str, shapes: Iterable[str]) -> str:
    size = f'width="{width}" viewBox="0 0 {width} {height}"'
    font = f'font-family="sans-serif" font-size="12" fill="{ink}"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>', *shapes, "</svg>\n"]
    )


def text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(content)}</text>'
