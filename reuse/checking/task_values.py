"""Finds arguments of a write that contradict the values in the task.

The note's binding may be wrong and the user may revise a value, so an argument is reported only if nothing in the
conversation supports it.
"""

from functools import cached_property

from reuse.checking import quantities
from reuse.checking.observed_values import ObservedValues
from reuse.checking.parameters import Parameter, flatten_call
from reuse.checking.schemas import Problem
from trajectories.analysis.identifiers import is_identifier_token
from trajectories.analysis.language.values import classify_value, get_value_pattern

_MIN_NUMERIC_ID = 100_000_000
_MAX_RESULTS = 10
_MAX_RESULT_LENGTH = 20_000
_USER_ORIGINS = frozenset({"task", "user"})


class TaskValueChecker:
    def __init__(self, parameters: list[Parameter], observed: ObservedValues) -> None:
        self.parameters, self.observed = parameters, observed

    def find_problems(self) -> list[Problem]:
        return [
            Problem(
                "ungrounded",
                parameter.name,
                f"`{parameter.name}` is not the value that the user gave. "
                "Use the user's value, or ask the user to confirm this one.",
            )
            for parameter in self.parameters
            if len(parameter.values) == 1 and parameter.slots and self._contradicts_task(parameter)
        ]

    @cached_property
    def _accepted_texts(self) -> list[str]:
        return [text for turn in self.observed.turns for text in (turn.text, turn.accepted_proposal) if text]

    @cached_property
    def _stated_quantities(self) -> list[quantities.Quantity]:
        return list(dict.fromkeys(item for text in self._accepted_texts for item in quantities.iter_quantities(text)))

    @cached_property
    def _result_numbers(self) -> set[float]:
        results = [self.observed.observation, *(call.result or "" for call in self.observed.calls[-_MAX_RESULTS:])]
        texts = (result[:_MAX_RESULT_LENGTH].replace(":", ": ").replace(',"', ', "') for result in results)
        return {quantity.number for text in texts for quantity in quantities.iter_quantities(text)}

    @cached_property
    def _is_revised(self) -> bool:
        """Whether a later turn may have replaced a value without stating the new one, as in "no, all of it"."""
        return any(
            turn.may_revise or not turn.is_acknowledgement and not turn.parsed.values
            for turn in self.observed.turns[1:]
        )

    def _contradicts_task(self, parameter: Parameter) -> bool:
        [value] = parameter.values
        if value in parameter.task_values:
            return False
        number = quantities.parse_number(value)
        if number is not None and number < _MIN_NUMERIC_ID:
            return self._contradicts_quantity(parameter, number)
        return self._replaces_task_value(parameter, value)

    def _contradicts_quantity(self, parameter: Parameter, number: float) -> bool:
        stated = self._stated_quantities
        # A source run that computed or chose the value may have converted its unit.
        if (
            not number
            or parameter.origins & {"computed", "agent"}
            or quantities.is_stated(number, parameter.name, stated)
        ):
            return False
        expected = [bound for value in parameter.task_values if (bound := quantities.parse_number(value))]
        stated_numbers = {quantity.number for quantity in stated}
        if any(
            quantities.is_computed(number, [quantity], stated_numbers - {quantity.number}) for quantity in stated[-20:]
        ):
            return False
        is_unambiguous = len(expected) == 1 and stated_numbers == {*expected} and not self._is_revised
        if number in self._result_numbers:
            is_plain = all(quantity.unit not in ("%", "percent") for quantity in stated)
            is_scaled = any(quantities.is_power_of_ten_multiple(number, other) for other in expected)
            return is_unambiguous and is_plain and (is_scaled or parameter.origins <= _USER_ORIGINS)
        # A misplaced decimal point is likelier than a product with a round number from a result.
        if any(quantities.is_power_of_ten_multiple(number, other) for other in expected or stated_numbers):
            percentages = [quantity for quantity in stated if quantity.unit in ("%", "percent")]
            return not quantities.is_computed(number, percentages, self._result_numbers)
        return (
            bool(expected) and not self._is_revised and not quantities.is_computed(number, stated, self._result_numbers)
        )

    def _replaces_task_value(self, parameter: Parameter, value: str) -> bool:
        """Whether `value` is another id, address or date than the one that the task gives and no write has used."""
        if len(parameter.task_values) != 1 or not parameter.origins <= _USER_ORIGINS or self._is_revised:
            return False
        [expected] = parameter.task_values
        kind = classify_value(expected)
        if kind in ("email", "date"):
            is_same_kind = classify_value(value) == kind and (kind == "email" or len(value) == len(expected))
        else:
            is_same_kind = is_identifier_token(expected) and get_value_pattern(value) == get_value_pattern(expected)
        if not is_same_kind or ObservedValues(self._accepted_texts, "", []).contains_value(value):
            return False
        if kind == "date" and self._stated_quantities:
            return False  # it may be an offset from the task's date
        # If the run has passed `expected` elsewhere, the note may have bound it to the wrong parameter.
        passed_values = [other.values for other in self.parameters]
        passed_values += (values for call in self.observed.calls for values in flatten_call(call).values())
        return not any(expected in values for values in passed_values)
