"""Writing tables into the performance page."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(
        f"| {' | '.join(map(str, row))} |" for row in [header, ["---"] * len(header), *rows]
    )


def write(page: Path, sections: dict[str, str]) -> None:
    """Replaces what stands between `<!-- name -->` and the next `<!-- end -->`."""
    text = page.read_text()
    for name, body in sections.items():
        block = f"<!-- {name} -->\n{body}\n<!-- end -->"
        text = re.sub(
            f"<!-- {name} -->.*?<!-- end -->", lambda _, block=block: block, text, flags=re.S
        )
    page.write_text(text)
