"""The public surface as text. `python -m tests.surface` prints it."""

import dataclasses
import enum
import inspect

import typer

import ascendjax as aj
from ascendjax.cli import app

CONSTRUCTED = ("Params", "Conv3DProblem", "Tiling", "LocalTensor", "Soc", "Words64", "Conv3d")


def signature(function):
    bare = inspect.signature(function)
    parameters = (p.replace(annotation=p.empty) for p in bare.parameters.values())
    return str(bare.replace(parameters=parameters, return_annotation=bare.empty))


def members(name, kind):
    if issubclass(kind, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value}" for member in kind)
        return
    if dataclasses.is_dataclass(kind):
        yield from (
            f"{name}.{field.name}" for field in dataclasses.fields(kind) if field.name[0] != "_"
        )
    yield from (f"{name}.{field}" for field in getattr(kind, "_fields", ()))
    for key, value in vars(kind).items():
        # Results are returned, not constructed.
        is_called = key == "__call__" or (key == "__init__" and name.endswith(CONSTRUCTED))
        if key.startswith(("_", "tree_")) and not is_called:
            continue
        if isinstance(value, property):
            yield f"{name}.{key}"
        elif inspect.isfunction(function := inspect.unwrap(getattr(kind, key, None))):
            yield f"{name}.{key}{signature(function)}"


def names(prefix, module):
    for key in module.__all__:
        name, value = f"{prefix}.{key}", getattr(module, key)
        if inspect.ismodule(value):
            yield from names(name, value)
        elif inspect.isclass(value):
            yield name
            yield from members(name, value)
        else:
            yield f"{name}{signature(value)}"


def commands(prefix, command):
    for parameter in command.params:
        default = "" if parameter.required else f" = {parameter.default}"
        yield f"{prefix} {'/'.join(parameter.opts)}{default}"
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from commands(f"{prefix} {name}", subcommand)


def surface():
    library = [*names("aj", aj), *names("aj.plot", aj.plot)]
    return [*library, *commands("ascendjax", typer.main.get_command(app))]


if __name__ == "__main__":
    print("\n".join(surface()))
