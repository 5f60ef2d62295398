"""How the estimator's parameters reach skorch, the network and the optimiser."""

from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from skorch import NeuralNet
from skorch.exceptions import NotInitializedError

from ..models.devices import resolve_device
from .inputs import InputSpec
from .recipes import RECIPES, SMALLEST_BATCH, Recipe

_SHAPING = ("module", "encoder", "objective", "use_signals", "compile")


class _NotFitted(NotInitializedError, NotFittedError):
    """Caught by users of skorch and of scikit-learn alike."""


class ConfiguredNet(NeuralNet):
    """A skorch net whose parts take their defaults from a recipe and from the data."""

    spec_: InputSpec
    batch_size_: int

    @property
    def device(self) -> str:
        """The device in use. ``get_params`` gives the one that was asked for."""
        return resolve_device(vars(self)["device"])

    @device.setter
    def device(self, value: str) -> None:
        self.__dict__["device"] = value

    @property
    def recipe(self) -> Recipe:
        """The training defaults that ``objective`` stands for."""
        if self.objective not in RECIPES:
            raise ValueError(
                f"objective must be one of {list(RECIPES)}, got {self.objective!r}."
            )
        return RECIPES[self.objective]

    @property
    def network(self) -> Any:
        """The network itself, which ``module_`` wraps if it is compiled."""
        return getattr(self.module_, "_orig_mod", self.module_)

    def changed_params(self) -> dict[str, Any]:
        """Give the parameters that differ from the defaults."""
        usual = type(self)().get_params(deep=False)
        return {
            name: value
            for name, value in sorted(self.get_params(deep=False).items())
            if name not in usual
            or type(value) is not type(usual[name])
            or value != usual[name]
        }

    def _check_settings(self) -> None:
        least = {"n_steps": 2, "batch_size": 1, "max_epochs": 1, "patience": 1}
        words: dict[str, list[Any]] = {"patience": [None], "batch_size": [None, -1]}
        for name, minimum in least.items():
            value = getattr(self, name)
            counts = isinstance(value, int | np.integer) and value >= minimum
            if not counts and value not in words.get(name, []):
                raise ValueError(
                    f"{name} must be a whole number from {minimum} on, got {value!r}."
                )
        if self.readout not in ("corrected", "forecast"):
            raise ValueError(
                f"readout must be 'corrected' or 'forecast', got {self.readout!r}."
            )

    def forget(self) -> None:
        """Become unfitted."""
        self.initialized_ = False
        self.__dict__.pop("spec_", None)

    def __sklearn_is_fitted__(self) -> bool:
        """Tell whether the model has been trained."""
        return self.initialized_ and hasattr(self, "spec_")

    def check_is_fitted(self, *args: Any, **kwargs: Any) -> None:
        """Raise ``NotFittedError`` unless the model has been trained."""
        if not self.__sklearn_is_fitted__():
            raise _NotFitted(f"This {type(self).__name__} is not fitted yet. Call fit.")

    def get_params(self, deep: bool = True, **kwargs: Any) -> dict[str, Any]:
        """Give the parameters as they were set."""
        params = super().get_params(deep, **kwargs) | {"device": vars(self)["device"]}
        return {name: value for name, value in params.items() if name[0] != "_"}

    def set_params(self, **params: Any) -> Self:
        """Set parameters. One that shapes the network makes the model unfitted."""
        if any(name.startswith(_SHAPING) for name in params):
            self.forget()
        # skorch would hand these to the running optimiser, and keep no record of lr.
        own: dict[str, Any] = {
            name: params.pop(name) for name in ("lr", "optimizer") if name in params
        }
        self.__dict__.update(own)
        super().set_params(**params)
        if own and self.__sklearn_is_fitted__():
            self.initialize_optimizer()
        return self

    def get_params_for(self, prefix: str) -> dict[str, Any]:
        """Give one part's parameters: the recipe's, the data's, then the user's."""
        params: dict[str, Any] = {}
        if prefix in ("module", "criterion", "iterator_train"):
            params |= getattr(self.recipe, prefix)
        if prefix == "iterator_train" and not self.use_signals and self.use_cue:
            params["drop_cue"] = 0.0
        if prefix.startswith("iterator") and self.batch_size is None:
            params["batch_size"] = self.batch_size_
        if prefix == "optimizer":
            grown = self.batch_size is None and self.recipe.one_cycle
            usual = self.recipe.lr * (self.batch_size_ / SMALLEST_BATCH if grown else 1)
            params["lr"] = usual if self.lr is None else self.lr
            params |= self.recipe.optimizer if self.optimizer is None else {}
        if prefix == "module" and hasattr(self, "spec_"):
            params |= {
                **({} if self.encoder is None else {"encoder": self.encoder}),
                "n_chans": len(self.spec_.ch_names),
                "n_times": self.spec_.n_times,
                "sfreq": self.spec_.sfreq,
                "mask_shape": self.spec_.mask_shape,
                "n_subjects": len(self.spec_.subjects),
            }
        return params | super().get_params_for(prefix)

    def initialize_optimizer(self, triggered_directly: None = None) -> Self:
        """Make the user's optimiser, or else the recipe's."""
        args, kwargs = self.get_params_for_optimizer(
            "optimizer", self.get_all_learnable_params()
        )
        self.optimizer_ = (self.optimizer or self.recipe.optimizer_class)(
            *args, **kwargs
        )
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        """Keep ``encoder`` a parameter; skorch would take a network for a part."""
        if name == "encoder":
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Unpickle onto the device that ``"auto"`` means on this computer."""
        asked = state["device"]
        super().__setstate__(state | {"device": resolve_device(asked)})
        if asked == "auto":
            self.device = asked

    def __repr__(self) -> str:
        """Show the parameters that differ from the defaults."""
        changed = (f"{name}={value!r}" for name, value in self.changed_params().items())
        return f"{type(self).__name__}({', '.join(changed)})"
