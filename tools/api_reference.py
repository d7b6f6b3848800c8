"""Writes docs/api from the docstrings of the public names. `make docs` runs it."""

import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parents[1] / "docs" / "api"
PACKAGES = "nn models training distributed transforms datasets mesh quadrature io calculus losses"
MODULES = ["pygno", *(f"pygno.{name}" for name in f"{PACKAGES} refinement testing ops".split())]
COMMON_CALLS = "(x, pos, quad_weight, batch=None, edge_index=None)", "(data)"
NOTICE = "<!-- `make docs` writes this file from the docstrings. -->"


def pages() -> dict[str, str]:
    """The text of each file. What `pygno` itself exports is described on its page alone."""
    found, rows, described = {}, [], set()
    for name in MODULES:
        module = importlib.import_module(name)
        members = {key: getattr(module, key) for key in module.__all__}
        own = {k: v for k, v in members.items() if not inspect.ismodule(v) and v not in described}
        described |= set(own.values())
        entries = [f"## {key}\n\n{entry(f'{name}.{key}', value)}" for key, value in own.items()]
        found[f"{name}.md"] = [f"# {name}", markdown(module.__doc__), *entries]
        links = ", ".join(f"[{key}]({name}.md#{key.lower()})" for key in own)
        rows.append(f"| [`{name}`]({name}.md) | {links} |")
    calls = "Layers share [one call](../layers.md#the-call), and models [another](../models.md)."
    table = "\n".join(["| module | names |", "|---|---|", *rows])
    found["README.md"] = ["# API reference", calls, table]
    return {file: "\n\n".join([NOTICE, *parts]) + "\n" for file, parts in found.items()}


def entry(name: str, value: Any) -> str:
    is_error = inspect.isclass(value) and issubclass(value, Exception)
    parts = [f"`{name}{'' if is_error else signature(value)}`", markdown(inspect.getdoc(value))]
    for key, method in methods(value) if inspect.isclass(value) else ():
        call = "" if isinstance(method, property) else signature(method)
        if key != "forward" or call not in COMMON_CALLS:
            parts += [f"### `{value.__name__}.{key}{call}`", markdown(method.__doc__)]
    return "\n\n".join(parts)


def methods(kind: type) -> Iterator[tuple[str, Any]]:
    """Those that pygno defines and documents, but for what every module has."""
    for key, member in inspect.getmembers(kind):
        function = member.fget if isinstance(member, property) else member
        is_ours = inspect.isroutine(function) and "pygno" in str(
            getattr(function, "__module__", "")
        )
        if is_ours and function.__doc__ and not key.startswith(("_", "reset_parameters")):
            yield key, member


def signature(function: Any) -> str:
    given = inspect.signature(function).parameters.values()
    plain = [p.replace(annotation=p.empty) for p in given if p.name != "self"]
    return str(inspect.Signature(plain))


def markdown(docstring: str | None) -> str:
    text = re.sub(r":math:`(.*?)`", r"$`\1`$", inspect.cleandoc(docstring or ""), flags=re.DOTALL)
    text = re.sub(r":\w+:`(.*?)`", r"`\1`", text).replace("``", "`")
    return "\n\n".join(map(paragraph, re.split(r"\n\n(?=\S)", text)))


def paragraph(text: str) -> str:
    if text.startswith(".. math::"):
        return f"```math\n{textwrap.dedent(text.removeprefix('.. math::')).strip()}\n```"
    title, _, body = text.partition("\n")
    if not re.fullmatch(r"\w+:", title):
        return text
    body = textwrap.dedent(body)
    if title == "Example:":
        return f"```pycon\n{body}\n```"
    if title not in ("Args:", "Attributes:", "Raises:"):
        return f"**{title}** {body}"
    items = (" ".join(item.split()).split(": ", 1) for item in re.split(r"\n(?=\S)", body))
    return f"**{title}**\n\n" + "\n".join(f"- `{name}`: {meaning}" for name, meaning in items)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for file, text in pages().items():
        (FOLDER / file).write_text(text, "utf-8")
