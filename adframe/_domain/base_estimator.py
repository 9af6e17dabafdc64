"""The scikit-learn estimator protocol, implemented without importing scikit-learn."""

import copy
import functools
import inspect
import sys
from collections.abc import Mapping
from typing import Any, Self

from adframe._formatting import format_names
from adframe._serialization.pickling import export_estimator, import_estimator
from adframe.errors import InputError, NotFittedError, import_extra


class BaseEstimator[StateT = Any]:
    """Stores each constructor argument unchanged, under its parameter name. `fit` validates it."""

    _state: StateT | None = None
    # Built-in types, so that a pickle loads without scikit-learn. Replaced, never mutated.
    _fit_requests: Mapping[str, bool | str | None] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("adframe._"):
            cls.__module__ = "adframe"  # pickles name the class by its public path

    def __getstate__(self) -> dict[str, Any]:
        return export_estimator(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(import_estimator(state))

    def __copy__(self) -> Self:
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self))
        return duplicate

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Copy the attributes directly, since a pickle omits the credentials of a store."""
        duplicate = memo[id(self)] = object.__new__(type(self))
        vars(duplicate).update(copy.deepcopy(vars(self), memo))
        return duplicate

    @classmethod
    @functools.cache
    def _get_defaults(cls) -> dict[str, Any]:
        return {name: p.default for name, p in inspect.signature(cls).parameters.items()}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor arguments.

        Args:
            deep: Ignored. scikit-learn passes it.

        Returns:
            The arguments by parameter name.
        """
        return {name: getattr(self, name) for name in self._get_defaults()}

    def set_params(self, **params: Any) -> Self:
        """Set constructor arguments for the next fit.

        Args:
            **params: The arguments by parameter name.

        Returns:
            This estimator.

        Raises:
            InputError: If a name is not a constructor parameter.
        """
        _validate_parameter_names(params, list(self._get_defaults()))
        vars(self).update(params)
        return self

    def _get_fit_keywords(self) -> list[str]:
        parameters = inspect.signature(self.fit).parameters.values()  # type: ignore[attr-defined]
        return [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]

    def set_fit_request(self, **requests: bool | str | None) -> Self:
        """Select the keywords of ``fit`` that scikit-learn's metadata routing passes to it.

        Args:
            **requests: By keyword: True to receive it, False not to, the alias under which it is
                passed, or None to raise an error if it is passed.

        Returns:
            This estimator.

        Raises:
            InputError: If routing is disabled, or a keyword or a request is invalid.

        Examples:
            >>> import adframe as adf, sklearn
            >>> with sklearn.config_context(enable_metadata_routing=True):
            ...     domain = adf.ApplicabilityDomain().set_fit_request(groups=True)
            >>> domain.get_metadata_routing().consumes("fit", ["groups", "id"])
            {'groups'}
        """
        if not import_extra("sklearn", "models").get_config()["enable_metadata_routing"]:
            raise InputError(
                "set_fit_request requires metadata routing. "
                "Call sklearn.set_config(enable_metadata_routing=True) first."
            )
        _validate_parameter_names(requests, self._get_fit_keywords())
        for name, request in requests.items():
            is_alias = isinstance(request, str) and request.isidentifier()
            if not is_alias and not isinstance(request, bool | None):
                raise InputError(
                    f"The request for {name!r} must be True, False, None or an identifier, "
                    f"got {request!r}. Pass the value itself to fit()."
                )
        self._fit_requests = {**self._fit_requests, **requests}
        return self

    def get_metadata_routing(self) -> Any:
        """Describe the requests of :meth:`set_fit_request`. scikit-learn calls this.

        Returns:
            A scikit-learn ``MetadataRequest``.
        """
        routing = import_extra("sklearn.utils.metadata_routing", "models").MetadataRequest(self)
        for name in self._get_fit_keywords():
            routing.fit.add_request(param=name, alias=self._fit_requests.get(name))
        return routing

    def _format_constructor_call(self) -> str:
        changed = (
            f"{name}={getattr(self, name)!r}"
            for name, default in self._get_defaults().items()
            if repr(getattr(self, name)) != repr(default)
        )
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_is_fitted__(self) -> bool:
        return is_fitted(self)

    def __dask_tokenize__(self) -> str:
        state: Any = self._state
        return self._format_constructor_call() if state is None else str(state.token)

    def __sklearn_tags__(self) -> Any:
        tags = sys.modules["sklearn.utils"]  # only scikit-learn calls this
        return tags.Tags(
            estimator_type=None,
            target_tags=tags.TargetTags(required=False),
            input_tags=tags.InputTags(sparse=True, allow_nan=True),
        )

    def __sklearn_clone__(self) -> Self:
        clone: Self = sys.modules["sklearn.base"].BaseEstimator.__sklearn_clone__(self)
        if self._fit_requests:
            clone._fit_requests = self._fit_requests
        return clone


def _validate_parameter_names(arguments: Mapping[str, Any], valid_names: list[str]) -> None:
    if unknown := [name for name in arguments if name not in valid_names]:
        raise InputError(
            f"No parameter is named {format_names(unknown)}. "
            f"Choose from {format_names(valid_names, 20)}."
        )


def is_fitted(estimator: BaseEstimator) -> bool:
    return estimator._state is not None


def get_fitted_state[StateT](estimator: BaseEstimator[StateT]) -> StateT:
    """Return the state. Call this once per operation, since another thread may refit."""
    if (state := estimator._state) is None:
        raise NotFittedError(
            f"This {type(estimator).__name__} is not fitted yet. Call fit(), or load a saved one."
        )
    return state
