"""Check requests, so that whatever is logged can be read back and scored in the same way."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from offpolicy.actions.uses import Use
from offpolicy.data import limits
from offpolicy.data.arrays import Floats
from offpolicy.data.cells import parse
from offpolicy.data.cells.kinds import LISTS, Kind
from offpolicy.data.inspection.inspector import Inspector
from offpolicy.data.notices import listed
from offpolicy.data.sources.base import Batch, Source, key
from offpolicy.data.sources.journal import Journal
from offpolicy.data.sources.journal_format import is_reserved
from offpolicy.data.sources.tables import json_column
from offpolicy.errors import InputError, require
from offpolicy.logs.batches.histories import HISTORY
from offpolicy.logs.batches.rows import EXCLUDE, Contexts
from offpolicy.logs.loading.contexts import contexts_of
from offpolicy.online.requests import DecisionRequest, RefusedError
from offpolicy.policies.policy import StochasticPolicy

MOST_UNUSED_KEYS = limits.COLUMNS // 2
"""How many keys a context may have beyond the policy's features. Each becomes a column of the journal."""
OTHER_KIND = "does not apply to this policy's kind of action"


def _is_finite_number(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) <= limits.LARGEST_NUMBER


def _check_scalar(value: Any, field: str) -> None:
    """Refuse a value unless it is null, text or a finite number."""
    if value is None or isinstance(value, str):
        return
    if not isinstance(value, int | float):
        raise RefusedError(field, "must be text or a number")
    if not _is_finite_number(value):
        raise RefusedError(field, "must be a finite number within ±1e30")


def _are_plain(values: Iterable[Any]) -> bool:
    """Say whether every value is null, text or a finite number."""
    largest = limits.LARGEST_NUMBER
    for value in values:
        kind = type(value)
        if kind is float or kind is int:
            if not -largest <= value <= largest:
                return False
        elif kind is not str and kind is not bool and value is not None:
            return False
    return True


def _storable(value: Any, kind: Kind | None, field: str) -> Any:
    """Return a context's value as the journal stores it, or refuse one of the wrong shape.

    Args:
        value: The value as it was sent. What its text means is checked later, with the whole batch.
        kind: The kind of feature that the policy takes it for, or None if the policy does not use it.
        field: Its name in a refusal.
    """
    if isinstance(value, dict) and kind in LISTS:
        if not all(map(_is_finite_number, value.values())):
            raise RefusedError(field, "must be a list, or an object of finite numbers")
        return [{"name": name, "value": float(amount)} for name, amount in value.items()]
    if value == {}:
        return None
    may_be_list = kind in (None, "per-action", *LISTS)
    members = value if may_be_list and isinstance(value, list) else [value]
    for member in members:
        _check_scalar(member, field)
    return value


def _history_ids(value: Any) -> list[str | None] | None:
    """Return a history as a list of ids, whether it was sent as a list or as `a|b|c`."""
    if value is None:
        return None
    members = value if isinstance(value, list) else [value]
    for member in members:
        _check_scalar(member, f"context.{HISTORY}")
    texts = json_column(members, "category")
    ids = texts if isinstance(value, list) else parse.lists(texts).flatten()
    return list(ids.to_pylist())


@lru_cache(maxsize=256)
def _role_of(name: str) -> str:
    """Return the form in which a context's key is compared with the names of roles."""
    return key(name)


def action_ids(value: Any, field: str) -> list[str]:
    """Return the distinct ids in a list of actions, or in text such as `a|b|c`. Do not change the list."""
    if isinstance(value, str):
        return _ids_of_texts(value, field)
    members = value if isinstance(value, list) else [value]
    if {str}.issuperset(map(type, members)):
        return _ids_of_texts(tuple(members), field)
    for member in members:
        _check_scalar(member, field)
    return _ids_of_texts(tuple(json_column(members, "category").to_pylist()), field)


@lru_cache(maxsize=256)
def _ids_of_texts(written: str | tuple[str | None, ...], field: str) -> list[str]:
    """Do the work of `action_ids`, which is kept since callers send the same lists again and again."""
    if isinstance(written, str):
        members = parse.lists(pa.array([written])).flatten()
    else:
        members = pa.array(written, pa.string())
    ids = parse.texts(members)
    if ids.null_count:
        raise RefusedError(field, "holds an empty id")
    return list(ids.unique().to_pylist())


class RequestSource(Source):
    """The column names of a batch that was made of requests, so that it is read as a file's rows are."""

    name = "the request"
    clock = Journal.clock

    def __init__(self, keys: Iterable[str]) -> None:
        self.columns = list(dict.fromkeys([*keys, "eligible", str(self.clock)]))

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Yield nothing: `RequestChecker.contexts` makes the batch."""
        return iter(())


class RequestChecker:
    """Checks requests against what one policy needs, and turns them into its contexts."""

    def __init__(self, policy: StochasticPolicy) -> None:
        schema = policy.schema
        clashes = [name for name in schema.names if is_reserved(name)]
        require(
            not clashes,
            f"A journal uses the name {listed(clashes)} itself. Rename that feature and learn again.",
        )
        self.policy = policy
        self.kinds = schema.required()
        self.per_action = [name for name, kind in self.kinds.items() if kind == "per-action"]
        self.columns = [*schema.names, *filter(None, [schema.time])]
        self.spellings = {key(name): name for name in self.columns}
        self.takes_history = bool(schema.item) and HISTORY not in self.spellings
        if self.takes_history:  # under one name, so that the journal has one column for it
            for name in (HISTORY, *schema.history_names):
                self.spellings[key(name)] = HISTORY
        self.source = RequestSource([*self.columns, *schema.history_names[-1:]])
        self.takes_exclude = bool(schema.exclude_names)
        self._needed_keys = frozenset(schema.names)
        self._plain_keys: set[str] = set()
        """The keys that have been seen to stay as they are, whenever their values are plain."""

    def check(
        self,
        context: dict[str, Any],
        eligible: Any = None,
        exclude: Any = None,
        id: str | None = None,
        top: int | None = None,
    ) -> DecisionRequest:
        """Check the shape of one request, and raise `RefusedError` if the policy cannot answer it.

        `eligible` and `exclude` may also be keys of the context. Both exclusions then count, and the
        context's eligible actions come first.
        """
        exclusions = [] if exclude is None else [exclude]
        if not self._is_plain(context):
            sent = dict(context)
            for name in context.keys() - self._plain_keys:
                role = _role_of(name)
                if role == "eligible" and (value := sent.pop(name)) not in (None, ""):
                    eligible = value
                elif role == EXCLUDE and self.takes_exclude and (value := sent.pop(name)) is not None:
                    exclusions.append(value)
            context = sent if self._is_plain(sent) else self._checked_context(sent)
        if exclusions and (excluded := self._excluded(exclusions)):
            context = {**context, EXCLUDE: excluded}
        return DecisionRequest(context, self._eligible(eligible), id, self._slate_length(top))

    def _is_plain(self, context: dict[str, Any]) -> bool:
        """Say whether a context is known to be stored as it stands."""
        has_known_keys = self._needed_keys <= context.keys() <= self._plain_keys
        return has_known_keys and not self.policy.schema.item and _are_plain(context.values())

    def _checked_context(self, sent: dict[str, Any]) -> dict[str, Any]:
        """Return a context as the journal stores it."""
        context = {
            name: _storable(value, self.kinds.get(name), f"context.{name}")
            for name, value in self._flattened(sent)
        }
        self._check_keys(context)
        if len(self._plain_keys) + len(context) <= MOST_UNUSED_KEYS:
            self._plain_keys.update(context.keys() & sent.keys())
        return context

    def _excluded(self, exclusions: Sequence[Any]) -> list[str]:
        """Return the distinct ids in some lists of actions that must not be chosen."""
        if not self.takes_exclude or not self.policy.space.supports(Use.ELIGIBLE):
            has_feature = f'cannot be used, as the policy has a feature "{EXCLUDE}"'
            raise RefusedError(EXCLUDE, OTHER_KIND if self.takes_exclude else has_feature)
        return list(dict.fromkeys(action for value in exclusions for action in action_ids(value, EXCLUDE)))

    def _flattened(self, context: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
        """Yield each key with its value. Nested objects give keys such as `user.age`."""
        for sent_name, value in context.items():
            name = prefix + sent_name
            if name not in self.kinds:
                name = self.spellings.get(key(name), name)
            is_history = self.takes_history and name == HISTORY
            is_by_action = name in self.per_action and value and isinstance(value, dict)
            if is_history and (self.policy.schema.history or isinstance(value, list)):
                yield name, _history_ids(value)
            elif name in self.kinds and not is_by_action:
                yield name, value
            elif isinstance(value, dict):
                yield from self._flattened(value, f"{name}.")
            elif is_reserved(name):
                raise RefusedError(f"context.{name}", "the journal uses this name itself; rename the key")
            else:
                yield name, value

    def _check_keys(self, context: Mapping[str, Any]) -> None:
        """Refuse a context that lacks a key which the policy needs, or has too many others."""
        if len(context) > len(self.kinds) + MOST_UNUSED_KEYS:
            problem = f"has more than {MOST_UNUSED_KEYS:,} keys that the policy does not use"
            raise RefusedError("context", problem)
        for name in self.policy.schema.names:
            if name in context:
                continue
            has_key_for_each_action = name in self.per_action and RequestSource(context).family(name)
            if not has_key_for_each_action:
                raise RefusedError(f"context.{name}", "is missing; the policy needs it, if only as null")
        item = self.policy.schema.item
        if item and (context[item] is None or not str(context[item]).strip()):
            raise RefusedError(f"context.{item}", "must name the current item")

    def _slate_length(self, top: int | None) -> int:
        """Return how many items to choose, or 0 for a single action."""
        length = top or self.policy.schema.positions
        if length and not self.policy.space.supports(Use.RANKING):
            raise RefusedError("top", OTHER_KIND)
        if length and self.policy.budget is not None:
            raise RefusedError("top", "does not go with a policy that keeps to a budget")
        return length

    def _eligible(self, sent: Any) -> list[str] | None:
        """Return the distinct ids of the request's eligible actions, as text."""
        if sent is None:
            return None
        if not self.policy.space.supports(Use.ELIGIBLE):
            raise RefusedError("eligible", OTHER_KIND)
        ids = action_ids(sent, "eligible")
        if not ids:
            raise RefusedError("eligible", "is empty, so there is nothing to choose")
        return ids

    def is_retry(
        self, request: DecisionRequest, context: dict[str, Any], eligible: list[str] | None, slate_length: int
    ) -> bool:
        """Say whether a request is the one that a stored decision answered.

        The other arguments are those of the stored decision. Its slate is shorter than was asked for if too
        few actions were eligible.
        """
        sent_context = {key(name): value for name, value in request.context.items()}
        stored_context = {key(name): value for name, value in context.items()}
        # A list of per-action values follows the order of the eligible actions, so that order then matters.
        arranged = list if self.per_action else sorted
        available = len(request.eligible or self.policy.actions) or request.slate_length
        return (
            sent_context == stored_context
            and arranged(request.eligible or ()) == arranged(eligible or ())
            and slate_length in (request.slate_length, min(request.slate_length, available))
        )

    def groups(self, requests: Sequence[DecisionRequest]) -> list[list[int]]:
        """Divide the places of some requests into groups that can be decided together.

        Slates and single actions cannot. And a model of the user's own must see each request as it would
        alone, so its requests must have the same keys, with values of the same types.
        """
        takes_frame = self.policy.schema.takes_frame
        groups: dict[Any, list[int]] = {}
        for place, request in enumerate(requests):
            kind = request.slate_length > 0, takes_frame and self._frame_types(request)
            groups.setdefault(kind, []).append(place)
        return list(groups.values())

    def _frame_types(self, request: DecisionRequest) -> tuple[tuple[str, type], ...]:
        """Return the name and type of each value that a model of the user's own would get."""
        wanted = self.policy.schema.raw
        items = request.context.items()
        return tuple((name, type(value)) for name, value in items if wanted is None or name in wanted)

    def _source_of(self, requests: Sequence[DecisionRequest]) -> RequestSource:
        """Return the columns to read from these requests."""
        if self.per_action:
            sent = RequestSource(name for request in requests for name in request.context)
            return RequestSource([*self.columns, *sent.behind(self.kinds)])
        if self.policy.schema.takes_frame and self.policy.schema.raw is None:
            return RequestSource(requests[0].context)
        return self.source

    def contexts(self, requests: Sequence[DecisionRequest], times: Floats) -> Contexts:
        """Read the requests' values as a file's cells are read. One bad value refuses them all."""
        source = self._source_of(requests)
        if self.takes_exclude and any(EXCLUDE in request.context for request in requests):
            source = RequestSource([*source.columns, EXCLUDE])
        columns = {}
        for name in source.columns:
            values = [request.context.get(name) for request in requests]
            columns[name] = json_column(values, self.kinds.get(name))
        columns[str(source.clock)] = pa.array(times)
        eligible = [request.eligible for request in requests]
        columns["eligible"] = pa.array(eligible, pa.list_(pa.string()))
        inspector = Inspector(source, Batch(columns, np.arange(len(requests))))
        try:
            contexts = contexts_of(inspector, self.policy.schema, "eligible" if any(eligible) else None, 0)
        except InputError as error:
            raise RefusedError("context", str(error).splitlines()[0]) from None
        if inspector.first:
            _, column, problem = inspector.first
            raise RefusedError(f"context.{column}", problem.replace("\n", " "))
        return contexts
