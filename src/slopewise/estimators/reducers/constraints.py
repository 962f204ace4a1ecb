"""Constraints on reducers' parameters, each declared as `name: Annotated[type, constraint] = default`."""

from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

from slopewise.errors import InputError, is_count


class Constraint(NamedTuple):
    """A predicate on a parameter's value, with a `description` of the valid values for the error message."""

    is_valid: Callable[[Any], bool]
    description: str

    def check_value(self, parameter_name: str, value: object) -> None:
        """Raise `InputError` unless `value` is valid."""
        if not self.is_valid(value):
            raise InputError(f"{parameter_name}={value!r} is invalid. Give {self.description}.")


def make_integer_constraint(minimum: int, *special_values: object) -> Constraint:
    """Return a constraint that accepts an integer of at least `minimum`, or any of `special_values`."""

    def is_valid(value: Any) -> bool:
        if is_count(value, minimum):
            return True
        return any(type(value) is type(special) and value == special for special in special_values)

    return Constraint(is_valid, ", or ".join([f"an integer of at least {minimum}", *map(repr, special_values)]))


def make_choice_constraint(*choices: object) -> Constraint:
    """Return a constraint that accepts any of `choices`."""
    return Constraint(choices.__contains__, " or ".join(map(repr, choices)))


BOOLEAN = make_choice_constraint(True, False)
OPEN_UNIT_INTERVAL = Constraint(
    lambda value: isinstance(value, Real) and 0 < float(value) < 1, "a number above 0 and below 1"
)
LEFT_OPEN_UNIT_INTERVAL = Constraint(
    lambda value: isinstance(value, Real) and 0 < float(value) <= 1, "a number above 0 and up to 1"
)
