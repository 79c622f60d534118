"""Options that several functions share, declared once. Each function still shows them in its signature."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Any, Concatenate, ParamSpec, TypeVar

P = ParamSpec("P")
Subject = TypeVar("Subject")
Group = TypeVar("Group")
Returned = TypeVar("Returned")


def takes(
    group: Callable[P, Group],
) -> Callable[[Callable[[Subject, Group], Returned]], Callable[Concatenate[Subject, P], Returned]]:
    """Turn `f(subject, options)` into `f(subject, ...)` with the arguments of `group`, which makes the options."""

    def decorate(function: Callable[[Subject, Group], Returned]) -> Any:
        first, _ = signature(function).parameters.values()

        def call(*values: Any, **keywords: Any) -> Returned:
            subject, *rest = (keywords.pop(first.name), *values) if first.name in keywords else values
            return function(subject, group(*rest, **keywords))

        return _shown_as(function, call, [first, *signature(group).parameters.values()])

    return decorate


def called_like(template: Callable[P, Any]) -> Callable[[Callable[..., Returned]], Callable[P, Returned]]:
    """For a function with `**options`: show the arguments of `template` to `help` and to type checkers."""

    def decorate(function: Any) -> Any:
        function.__signature__ = signature(template).replace(
            return_annotation=signature(function).return_annotation
        )
        return function

    return decorate


def spliced(**groups: Callable[..., Any]) -> Callable[[Callable[..., Returned]], Callable[..., Returned]]:
    """For a command: in place of each named parameter it has those of a group, and it gets the group's result."""

    def decorate(command: Callable[..., Returned]) -> Any:
        parts = {
            name: signature(groups[name]).parameters if name in groups else {name: parameter}
            for name, parameter in signature(command).parameters.items()
        }

        def call(**given: Any) -> Returned:
            made = {
                name: group(**{key: given.pop(key) for key in parts[name]}) for name, group in groups.items()
            }
            return command(**given, **made)

        flat = [one.replace(kind=Parameter.KEYWORD_ONLY) for part in parts.values() for one in part.values()]
        return _shown_as(command, call, flat)

    return decorate


def _shown_as(function: Callable[..., Any], call: Any, parameters: list[Parameter]) -> Any:
    wraps(function)(call)
    call.__signature__ = Signature(parameters, return_annotation=signature(function).return_annotation)
    call.__annotations__ = {one.name: one.annotation for one in parameters}
    return call
