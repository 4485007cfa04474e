"""A scikit-learn estimator, for a design matrix of your own. It needs the `sklearn` extra."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Real
from scipy.sparse import issparse

from neurojax.core import links
from neurojax.data.arrays import whole_number
from neurojax.data.recording import Recording
from neurojax.data.signals import Track
from neurojax.extras import optional
from neurojax.fitting import reports
from neurojax.fitting.device import check_result, exact_arithmetic, optimized, quiet_blas
from neurojax.fitting.fit import bind, fit_problem
from neurojax.fitting.result import Fit
from neurojax.messages import listing, warn
from neurojax.model.families import Bernoulli, Family, Gaussian, NegativeBinomial, Poisson, Renewal
from neurojax.model.glm import GLM
from neurojax.model.modules import LearnedLink
from neurojax.model.penalties import ElasticNet, Lasso, Penalty, Ridge, Roughness
from neurojax.model.terms import Linear

optional("sklearn", "sklearn")

from sklearn.base import BaseEstimator, RegressorMixin  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

_FAMILIES = {
    "auto": Poisson,
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
    "bernoulli": Bernoulli,
    "gaussian": Gaussian,
}
_PENALTIES = {"ridge": Ridge, "lasso": Lasso, "elastic_net": ElasticNet, "roughness": Roughness}
_ARRAY = {"accept_sparse": "csr", "ensure_all_finite": "allow-nan"}
_BLOCK = 2**17  # numbers worked on at a time, in predictions and scores

# The package's messages speak of recordings and terms. These are their words for X and y.
_WORDS = {
    r"Term 'X': It": "The penalty",
    r"Term 'X': ": "",
    r"1 of 1 unit \(y\)": "y",
    r"units y have": "y has",
    r"but units ": "but ",
    r"(\d+ of \d+) units?": r"\1 columns of y",
    r"family=Gaussian\(\)": 'family="gaussian"',
    r"a smaller dt, Poisson\(\), or ": 'shorter bins, family="poisson", or family=nj.',
    r"fit\.unbounded": "unbounded_",
    r"lower the learning rate of your own optimizer, ": "",
    r"Term 'X' has shape (.*): give it fewer functions": r"Give X fewer columns",
    r"neurons or functions": "columns of X or y",
}


class GLMRegressor(RegressorMixin, BaseEstimator):
    """A GLM for one neuron, or for each of many, on the columns of `X`.

    Each neuron minimizes its total negative log-likelihood, in nats, plus the penalty.

    Args:
        family: `"poisson"`, `"negative_binomial"`, `"bernoulli"`, `"gaussian"`, or one such as
            `nj.Binomial(5)`. `"auto"` is Poisson; but if `y` has negative fractions, which are
            neither counts nor rates, it is Gaussian, with a warning.
        link: A name or a JAX function, for a family given by name. The default is its usual one.
        penalty: None, `"ridge"`, `"lasso"`, `"elastic_net"`, `"roughness"`, or one such as
            `nj.ElasticNet(l1_ratio=0.9)`. The intercept has none.
        strength: A number, or one for each neuron; `PoissonRegressor`'s `alpha` times the number
            of rows. `"auto"` is the penalty's own, if it has one, or else is chosen from the data.
        fit_intercept: Whether the model has one.
        standard_errors: Whether to compute them, which may take as long as ten fits.
        max_passes: The most passes over the data for a neuron. The default is some hundreds.
        memory: The solver's working memory, as in `"2GB"`.

    Attributes:
        coef_: `(neuron, feature)`, in the units of `X`. If `y` is one-dimensional, no attribute
            has the neuron axis.
        intercept_: `(neuron,)`, on the link's scale.
        coef_errors_, intercept_errors_: Like those, if `standard_errors`. NaN where there is none.
        unbounded_: Like `coef_`: True for a weight with no finite estimate.
        status_: `(neuron,)`, as in `Fit.status`.
        n_iter_: `(neuron,)`: the passes over the data.
        strength_: `(neuron,)`, whether given or chosen; 0 with no penalty.
        dispersion_, variance_: `(neuron,)`, for the negative binomial and the Gaussian family.
        family_: The family that was fitted.

    >>> GLMRegressor().fit([[0], [0], [1], [1]], [1, 3, 5, 7]).predict([[0], [1]]).round(3)
    array([2., 6.])
    """

    def __init__(
        self,
        family: str | Family = "auto",
        *,
        link: Any = None,
        penalty: str | Penalty | None = None,
        strength: Any = "auto",
        fit_intercept: bool = True,
        standard_errors: bool = False,
        max_passes: int | None = None,
        memory: str | float | None = None,
    ) -> None:
        self.family = family
        self.link = link
        self.penalty = penalty
        self.strength = strength
        self.fit_intercept = fit_intercept
        self.standard_errors = standard_errors
        self.max_passes = max_passes
        self.memory = memory

    def fit(self, X: Any, y: Any) -> Self:
        """Fit `y`, `(time,)` or `(time, neuron)`, on `X`, `(time, feature)`.

        A row with NaN in `X` is left out, and a NaN in `y` is unobserved for that neuron alone.
        """
        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)  # which attributes there are depends on the arguments
        for name in "fit_intercept", "standard_errors":
            if (flag := getattr(self, name)) not in (True, False):
                raise ValueError(f"{name} must be True or False; got {flag!r}.")
        if self.max_passes is not None:
            whole_number(self.max_passes, "max_passes", 1)
        X, y, neurons = self._validated(X, y, reset=True)
        features = getattr(self, "feature_names_in_", [f"X[:, {j}]" for j in range(X.shape[1])])
        with _reworded_errors():
            term = Linear("X", penalty=self._penalty())
            rec = _recording(*_complete_rows(X, y), neurons)
            model = GLM(term, self._family(rec), intercept=self.fit_intercept)
            # These are the steps of `nj.fit`, which would warn without the features' names.
            problem = bind(model, rec, self.memory)
            fit = fit_problem(model, rec, problem, self.memory, max_passes=self.max_passes)
            self._keep(fit, flat=y.ndim == 1)
        for finding in reports.findings(fit):
            warn(_reworded(finding, features))
        return self

    def predict(self, X: Any) -> Float[np.ndarray, "time *neuron"]:
        """The expected response in each row of `X`, `(time, feature)`; NaN where it has a NaN."""
        check_is_fitted(self, "coef_")
        X = validate_data(self, _unmasked(X), reset=False, **_ARRAY)
        means = np.empty((X.shape[0], np.size(self.intercept_)))
        with exact_arithmetic(), quiet_blas():
            for rows, predictor in self._predictors(X):
                means[rows] = np.asarray(_mean(self.family_, predictor))[: len(means[rows])]
        return means.reshape(-1, *np.shape(self.intercept_))

    def score(self, X: Any, y: Any) -> float:
        """The share that is explained of the deviance of a constant at the training mean.

        Both deviances are summed over the neurons, so one that is silent here does no harm. One
        that was silent in training is left out, as is every NaN. With nothing left, it is 0.
        The negative binomial is scored by Poisson's deviance, so that all candidates share a scale.
        """
        check_is_fitted(self, "coef_")
        X, y, neurons = self._validated(X, y, reset=False)
        if len(neurons) != len(self._constant):
            raise ValueError(
                f"y has shape {y.shape}, but the fit needs {len(self._constant)} columns."
            )
        y, family = y.reshape(len(y), -1), self.family_
        with _reworded_errors():
            family.check(_responses(np.nan_to_num(y), neurons))
        totals = np.zeros(2)
        with exact_arithmetic(), quiet_blas():
            for rows, predictor in self._predictors(X):
                response = _padded(y[rows], len(predictor))
                totals += np.asarray(_deviances(family, predictor, response, self._constant))
        return float(1 - totals[0] / totals[1]) if totals[1] > 0 else 0.0

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.target_tags.multi_output = True
        return tags

    def _validated(self, X: Any, y: Any, reset: bool) -> tuple[Any, np.ndarray, list[str]]:
        """`X`, which may be sparse; `y`; and a name for each neuron."""
        names = [repr(name) for name in getattr(y, "columns", ())]
        each = _ARRAY, _ARRAY | {"ensure_2d": False}
        X, y = validate_data(self, _unmasked(X), _unmasked(y), reset, validate_separately=each)
        y = y.toarray() if issparse(y) else y
        if X.shape[0] != len(y):
            raise ValueError(
                f"X has shape {X.shape} and y has shape {y.shape}, but both need a row for each "
                "bin. If one is (feature, time) or (neuron, time), transpose it."
            )
        if y.ndim == 1:
            return X, y, ["y"]
        distinct = len(set(names)) == y.shape[1]
        return X, y, names if distinct else [f"y[:, {j}]" for j in range(y.shape[1])]

    def _family(self, rec: Recording) -> Family:
        if isinstance(family := self.family, Family):
            if self.link is not None:
                raise ValueError("link= is for a family given by name. Give it to the family.")
        else:
            kind = _named(_FAMILIES, family, "family")
            if family == "auto" and _has_negative_fractions(rec):
                warn(
                    "y has negative fractions, which are neither counts nor rates, so it is fitted "
                    'as Gaussian. Pass family="gaussian" to confirm that, or pass spike counts.'
                )
                kind = Gaussian
            family = kind() if self.link is None else kind(link=self.link)
        learned = isinstance(family.link, LearnedLink)
        if isinstance(family, Renewal) or family.attempts_signal or learned:
            raise ValueError(
                "A renewal family, a binomial n for each bin and a learned link need more than X "
                "and y. Use nj.fit."
            )
        return family

    def _penalty(self) -> Penalty | None:
        given = not (isinstance(self.strength, str) and self.strength == "auto")
        if isinstance(self.penalty, Penalty):
            return replace(self.penalty, strength=self.strength) if given else self.penalty
        if self.penalty is not None:
            return _named(_PENALTIES, self.penalty, "penalty")(self.strength)
        if given and np.any(self.strength):
            warn('strength= has no effect while penalty=None. Pass penalty="ridge", or another.')
        return None

    def _keep(self, fit: Fit, flat: bool) -> None:
        """Take the results, and none of the data."""
        family, totals, zeros = fit.model.family, fit.solution.totals, np.zeros(len(fit.status))
        numbers = {"coef": fit.params["X"], "intercept": fit.params.get("intercept", zeros)}
        numbers |= {name: fit.params[name] for name in family.extra_parameters}
        numbers["strength"] = fit.strengths.get("X", zeros)
        if self.standard_errors:
            errors = fit.standard_errors()
            numbers["coef_errors"] = errors["X"]
            numbers["intercept_errors"] = errors.get("intercept", zeros + np.nan)
        kept = {k: np.where(fit.solution.fitted, v.T, np.nan).T for k, v in numbers.items()}
        kept |= {"status": fit.status, "n_iter": fit.passes, "unbounded": fit.unbounded["X"]}
        for name, values in kept.items():
            value = values[0] if flat else values
            setattr(self, f"{name}_", value.copy() if value.ndim else value.item())
        sums = totals.response, totals.sum_of_squares, totals.n_bins, totals.attempts
        self._constant = np.where(fit.solution.idle, np.nan, family.constant(*sums)[0])
        self.family_ = family

    def _predictors(self, X: Any) -> Iterator[tuple[slice, Float[np.ndarray, "time neuron"]]]:
        """In blocks of one size, so that `X` is not copied and no fold compiles anew."""
        weights = np.atleast_2d(self.coef_).T
        step = max(_BLOCK // sum(weights.shape), 256)
        for first in range(0, X.shape[0], step):
            rows = slice(first, first + step)
            yield rows, _padded(X[rows] @ weights + self.intercept_, step)


def _named(known: dict[str, Any], name: Any, what: str) -> Any:
    if not (isinstance(name, str) and name in known):
        raise ValueError(f"{what} must be one of {listing(map(repr, known))}; got {name!r}.")
    return known[name]


def _unmasked(values: Any) -> Any:
    """scikit-learn would drop a mask and use what lies under it."""
    return values.astype(float).filled(np.nan) if np.ma.is_masked(values) else values


def _complete_rows(X: Any, y: np.ndarray) -> tuple[Float[np.ndarray, "time feature"], np.ndarray]:
    """Those with no NaN in `X`, which becomes dense."""
    if issparse(X):
        cure = "The solver needs it dense: take fewer rows or columns."
        check_result(X.shape[0] * X.shape[1], f"X, of shape {X.shape},", cure)
        X = X.astype(float, copy=False).toarray()
    lost = np.isnan(X).any(axis=1)
    if lost.all() or np.isnan(y).all():
        name = "X" if lost.all() else "y"
        raise ValueError(f"Every row of {name} has NaN, so nothing is left to fit.")
    if not lost.any():
        return X, y
    warn(f"{lost.sum()} of {len(X)} rows are left out, since X has NaN there.")
    return X[~lost], y[~lost]


def _responses(y: Real[np.ndarray, "time *neuron"], neurons: list[str]) -> Recording:
    """Any signal confirms that `y` has time first, as the rows of `X` already have."""
    return Recording.from_bins(y, dt=1, signals={"X": np.zeros(len(y), bool)}, unit_ids=neurons)


def _recording(X: np.ndarray, y: np.ndarray, neurons: list[str]) -> Recording:
    """It lasts only for the fit, so it needs no private copy of `X`."""
    return replace(_responses(y, neurons), tracks={"X": Track.from_values(X, discrete=False)})


def _has_negative_fractions(rec: Recording) -> bool:
    return rec.store.most == np.inf and bool((np.fmod(rec.responses, 1) < 0).any())


def _padded(values: Real[np.ndarray, "_ neuron"], length: int) -> Float[np.ndarray, "time neuron"]:
    return np.vstack([values, np.full((length - len(values), values.shape[1]), np.nan)])


@optimized
def _mean(family: Family, predictor: Float[Array, "time neuron"]) -> Float[Array, "time neuron"]:
    return family.mean(predictor)


@optimized
def _deviances(
    family: Family,
    predictor: Float[Array, "time neuron"],
    y: Float[Array, "time neuron"],
    constant: Float[Array, " neuron"],
) -> Float[Array, " 2"]:
    """Half the fit's, and half that of a constant output of the link, wherever no input is NaN."""
    unlinked, counted = family.with_link(links.identity), ~jnp.isnan(predictor + y + constant)
    perfect = unlinked.kernel(y / family.attempts(None), y)
    kernels = family.kernel(predictor, y), unlinked.kernel(constant, y)
    return jnp.stack([jnp.sum(perfect - kernel, where=counted) for kernel in kernels])


def _reworded(message: str, features: Sequence[str] = ()) -> str:
    for pattern, words in _WORDS.items():
        message = re.sub(pattern, words, message)
    return re.sub(r"\bX\[(\d+)\]", lambda j: features[int(j[1])], message)


@contextmanager
def _reworded_errors() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        error.args = (_reworded(str(error)),)
        raise
