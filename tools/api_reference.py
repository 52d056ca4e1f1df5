"""Writes docs/api.md from the docstrings of everything public."""

import ast
import inspect
import re
import textwrap
from importlib import import_module
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
HEAD = """# API reference

<!-- tools/api_reference.py writes this page from the docstrings. -->

These names are public, and later releases keep them working. All else in the package is private.
"""
_SECTION = re.compile(r"^(Args|Returns|Raises|Attributes):\n((?: {4}.*\n?)+)", re.MULTILINE)


def public_modules():
    import clconv

    # `clconv.torch` and its optimisers are imported by name, and are not among the package's lazy attributes.
    return ["clconv", *(f"clconv.{name}" for name in sorted({*clconv._SUBMODULES, "torch", "torch.optim"}))]


def page():
    parts, described = [HEAD], []
    for module in map(import_module, public_modules()):
        parts.append(f"## {module.__name__}\n\n{_prose(module)}")
        if module.__name__ == "clconv.array_api":
            parts.append(_table(module))
            continue
        for name in module.__all__:
            value = getattr(module, name)
            if not inspect.ismodule(value) and value not in described:
                described.append(value)
                parts += _entry(name, value)
    return "\n".join(parts)


def _table(module):
    """For a module of many small functions."""
    functions = filter(inspect.isfunction, (getattr(module, name) for name in module.__all__))
    rows = (f"| `{f.__name__}{_arguments(f)}` | {_prose(f).strip()} |\n" for f in functions)
    return "| Function | Gives |\n|---|---|\n" + "".join(rows)


def _entry(name, value):
    yield f"### {name}\n"
    if not inspect.isclass(value):
        yield _call(name, value)
        return
    if arguments := _public_constructor(value):
        yield f"```\n{_wrapped(name + arguments)}\n```\n"
    yield _prose(value)
    yield from ["\n".join(rows) + "\n"] if (rows := list(_attributes(value))) else []
    # The layers of all ranks inherit their methods, which are listed once.
    members = vars(value.__base__ if name == "Conv2d" else value)
    for member_name, member in members.items():
        is_method = inspect.isfunction(member) or isinstance(member, classmethod | staticmethod)
        if is_method and (member_name == "__call__" or not member_name.startswith("_")):
            yield f"#### {name}.{member_name}\n"
            yield _call(member_name, getattr(value, member_name))


def _public_constructor(kind):
    """Some classes come only from a function, and their constructors take internals."""
    is_made_by_users = kind.__name__ in ("Activation", "Conv1d", "Conv2d", "Conv3d", "InferenceSession")
    return _arguments(kind) if is_made_by_users else None


def _attributes(kind):
    """Properties, fields and attributes, each with its docstring or its `#:` comment."""
    text = textwrap.dedent(inspect.getsource(kind))
    for comment, name in re.findall(
        r"((?:^ *#: .*\n)+) *(?:self\.)?(?!self\b)([a-z]\w*)\b", text, re.MULTILINE
    ):
        yield f"- `{name}`: {' '.join(comment.replace('#:', '').split())}"
    for node in ast.parse(text).body[0].body:
        if isinstance(getattr(kind, getattr(node, "name", ""), None), property) and not node.name.startswith(
            "_"
        ):
            meaning = " ".join((ast.get_docstring(node) or "").split())
            yield f"- `{node.name}`{f': {meaning}' if meaning else ''}"


def _call(name, function):
    return f"```\n{_wrapped(name + _arguments(function))}\n```\n\n{_prose(function)}".rstrip() + "\n"


def _arguments(function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def _wrapped(signature):
    return textwrap.fill(signature, 110, subsequent_indent="    ", break_on_hyphens=False)


def _prose(value):
    def as_list(section):
        items = re.split(r"\n(?=\S)", textwrap.dedent(section[2]).strip())
        items = (re.sub(r"^([\w, ]+):", r"`\1`:", " ".join(item.split())) for item in items)
        return f"{section[1]}:\n\n" * (section[1] != "Args") + "".join(f"- {item}\n" for item in items)

    return _SECTION.sub(as_list, inspect.cleandoc(value.__doc__ or "")).strip() + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
