"""Families: how a response is distributed, given the linear predictor."""

from collections.abc import Callable, Hashable, Sequence
from itertools import compress
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from neurojax.core import laws, likelihoods, links
from neurojax.core.links import Link
from neurojax.core.module import Module, changed
from neurojax.data.recording import Recording
from neurojax.messages import listing, warn
from neurojax.model.modules import LearnedLink, as_link

SILENCE = 1e-6  # the spikes that a silent neuron is expected to fire in all its training data

Nonlinearity = str | Link | Callable[[Array], Array]


class Family(Module):
    """A distribution of responses. `link` is a name, or your own elementwise JAX nonlinearity.

    If that is an Equinox module with floating arrays, each neuron learns its own copy.

    Attributes:
        link: From the predictor to the expected response in one bin, or to a binomial's chance.
        named_links: The links that may be given by name.
        counts: Whether the responses are counts, rather than real values.
        extra_parameters: The names in `fit.params` of its own parameters, each `(neuron,)`.
        searched: The one of those, if any, that has no closed form.
    """

    link: Nonlinearity = eqx.field(static=True, converter=as_link)

    named_links: ClassVar[dict[str, Link]]
    counts: ClassVar[bool] = True
    extra_parameters: ClassVar[tuple[str, ...]] = ()
    searched: ClassVar[str | None] = None  # an extra parameter, 0 or more, with no closed form

    def __check_init__(self) -> None:
        if not (
            isinstance(self.link, Link) or callable(self.link) or self.link in self.named_links
        ):
            raise ValueError(
                f"{type(self).__name__} takes link= {listing(map(repr, self.named_links))} or a "
                f"function; got {self.link!r}."
            )
        try:
            jax.eval_shape(self.nonlinearity.mean, 1.0)
        except jax.errors.JAXTypeError:
            raise TypeError(f"link= must be written with jax.numpy; got {self.link!r}.") from None
        for name in ("log_likelihood", "kernel"):
            if getattr(type(self), name).__module__ != __name__:
                self._check_link_is_used(name)

    def _check_link_is_used(self, method: str) -> None:
        """Scores and deviances swap the link, so a user's likelihood must go through it."""
        extra = dict.fromkeys(self.extra_parameters, np.float32(1))
        data = np.float32(1), np.float32(2) if self.attempts_signal else None
        with jax.ensure_compile_time_eval():
            predictor, unlinked = jnp.float32(0.5), self.with_link(links.identity)
            direct = getattr(self, method)(predictor, *data, **extra)
            swapped = getattr(unlinked, method)(self.nonlinearity.mean(predictor), *data, **extra)
        if not np.allclose(direct, swapped, rtol=1e-3, atol=1e-4):
            raise TypeError(
                f"{type(self).__name__}.{method} must read the predictor through "
                "self.nonlinearity, as in mean = self.nonlinearity.mean(predictor)."
            )

    @property
    def nonlinearity(self) -> Link:
        """The link as functions."""
        if isinstance(self.link, str):
            return self.named_links[self.link]
        if isinstance(self.link, Link):
            return self.link
        if isinstance(self.link, LearnedLink):  # the predictor has been through it already
            return links.identity
        known = (link for link in self.named_links.values() if link.mean is self.link)
        return next(known, Link(self.link))

    @property
    def link_name(self) -> str | None:
        """None for a link of the user's own."""
        names = (name for name, link in self.named_links.items() if link is self.nonlinearity)
        if isinstance(self.link, LearnedLink):
            return None
        return self.link if isinstance(self.link, str) else next(names, None)

    @property
    def attempts_signal(self) -> str | None:
        """The signal that gives each bin's `attempts`, if the family reads one."""
        return None

    def log_likelihood(
        self, predictor: ArrayLike, response: ArrayLike, attempts: Any = None, **extra: Any
    ) -> Float[Array, " *bins"]:
        """Each bin's log-likelihood in nats, with every constant."""
        raise NotImplementedError

    def kernel(
        self, predictor: Array, response: Array, attempts: Any = None, **extra: Any
    ) -> Array:
        """The part of it that depends on the predictor."""
        raise NotImplementedError

    def mean(self, predictor: Array, attempts: Any = None) -> Array:
        """The expected response in each bin."""
        return self.attempts(attempts) * self.nonlinearity.mean(predictor)

    def attempts(self, given: Any) -> Any:
        """What the link's output is multiplied by: the `n` of a binomial, and otherwise one."""
        return 1

    def profile(self, loss: Array, n_bins: Array, sum_of_squares: Array) -> Array:
        """The negative log-likelihood at the best extra parameters, given the negated kernel."""
        return loss

    def best_extra(self, loss: Any, n_bins: Any, sum_of_squares: Any) -> dict[str, Any]:
        """Those extra parameters, by name."""
        return {}

    def constant(
        self, total: Any, sum_of_squares: Any, n_bins: Any, attempts: Any
    ) -> tuple[Any, dict[str, Any]]:
        """From sums over the bins: the best constant output of the link, and extra parameters."""
        return total.clip(min=SILENCE) / n_bins.clip(min=1), {}

    def noise(self, extra: dict[str, Any]) -> Any:
        """What the kernel is divided by in the log-likelihood."""
        return 1.0

    def dispersion(self, attempts: Any, extra: dict[str, Any]) -> Any:
        """The `a` in a count's variance, `mean + a * mean²`; None if it is always zero."""
        raise NotImplementedError(f"To be simulated or rescaled, {self} must define dispersion.")

    def normal_variance(self, extra: dict[str, Any]) -> Any:
        """Of real-valued responses, if they are normal about their mean."""
        raise NotImplementedError(
            f"This needs responses that are counts or normal, and {type(self).__name__}'s are "
            "neither. If they are normal, define normal_variance. Deviance residuals work."
        )

    def variance(self, mean: Any, attempts: Any, extra: dict[str, Any]) -> Any:
        """Of a response with this mean."""
        if not self.counts:
            return self.normal_variance(extra) + 0 * mean
        dispersion = self.dispersion(attempts, extra)
        return mean if dispersion is None else mean * (1 + dispersion * mean)

    def with_link(self, link: Nonlinearity) -> "Family":
        """This family under another link."""
        return changed(self, link=link)

    def check_attempts(self, rec: Recording) -> None:
        """Refuse a signal that cannot give the `attempts`."""
        if name := self.attempts_signal:
            n = rec.signal(name).reshape(rec.n_bins, -1)
            if n.dtype.kind != "f" or n.shape[1] != 1 or ((n < 0) | (n % 1 > 0)).any():
                raise ValueError(
                    f"Signal {name!r} must be one whole number a bin, 0 or more, for all "
                    f"neurons; it has shape {n.shape}."
                )

    def check(self, rec: Recording) -> None:
        """Refuse responses that the family cannot have."""
        if self.counts and rec.store.most == np.inf:
            values = rec.store.dense(range(len(rec.bins)))
            negative = (values < 0).any(axis=0)
            bad = negative | ((values % 1 > 0) | (values >= 2**32)).any(axis=0)
            raise ValueError(
                f"{type(self).__name__} needs counts, but {_units(rec.unit_ids, bad)} have "
                f"{'negative' if negative.any() else 'fractional'} responses. Pass spike counts, "
                "not rates, or use family=Gaussian() for real values."
            )


def _units(ids: Sequence[Hashable], which: Bool[Any, " neuron"]) -> str:
    return f"units {listing(compress(ids, which))}"


class Poisson(Family):
    """Counts. `link` is `"exp"`, `"softplus"`, `"identity"` or a function.

    Under `"identity"` a negative predictor means a rate of zero.
    """

    link: Nonlinearity = eqx.field(static=True, converter=as_link, default="exp")
    named_links: ClassVar[dict[str, Link]] = {
        "exp": links.exp,
        "log": links.exp,
        "softplus": links.softplus,
        "identity": links.rectified,
    }

    def log_likelihood(
        self, predictor: ArrayLike, response: ArrayLike, attempts: Any = None, **extra: Any
    ) -> Float[Array, " *bins"]:
        return likelihoods.poisson(predictor, response, self.nonlinearity)

    def kernel(
        self, predictor: Array, response: Array, attempts: Any = None, **extra: Any
    ) -> Array:
        return likelihoods.poisson_kernel(predictor, response, self.nonlinearity)

    def dispersion(self, attempts: Any, extra: dict[str, Any]) -> Any:
        return None


class NegativeBinomial(Family):
    """Counts of variance `mean + dispersion * mean²`, with a `"dispersion"` for each neuron.

    It is fitted by maximum likelihood, and is 0 for a neuron no more variable than Poisson's law.
    `link` is `"exp"`, `"softplus"` or a function.
    """

    link: Nonlinearity = eqx.field(static=True, converter=as_link, default="exp")
    named_links: ClassVar[dict[str, Link]] = {
        name: link for name, link in Poisson.named_links.items() if name != "identity"
    }
    extra_parameters: ClassVar[tuple[str, ...]] = ("dispersion",)
    searched: ClassVar[str | None] = "dispersion"

    def log_likelihood(
        self, predictor: ArrayLike, response: ArrayLike, attempts: Any = None, **extra: Any
    ) -> Float[Array, " *bins"]:
        dispersion = extra.get("dispersion", 0)
        return likelihoods.negative_binomial(predictor, response, dispersion, self.nonlinearity)

    def kernel(
        self, predictor: Array, response: Array, attempts: Any = None, **extra: Any
    ) -> Array:
        dispersion, link = extra.get("dispersion", 0), self.nonlinearity
        return likelihoods.negative_binomial_kernel(predictor, response, dispersion, link)

    def dispersion(self, attempts: Any, extra: dict[str, Any]) -> Any:
        return extra["dispersion"]


class Renewal(Family):
    """Spike times whose intervals are independent, once the terms' rate has rescaled time.

    The terms give the log of the mean rate a bin, as for `Poisson()`.

    Args:
        law: `"exponential"`, `"gamma"`, `"inverse_gaussian"` or `"lognormal"`. Its `"shape"` (for
            the last, `"sigma"`) is fitted for each neuron, and is that at a mean interval of one.
        start: How an epoch finds the train: `"ongoing"`, or as if just after a `"spike"`.
    """

    law: str = eqx.field(static=True)
    start: str = eqx.field(static=True)
    named_links: ClassVar[dict[str, Link]] = {"exp": links.exp}

    def __init__(self, law: str = "gamma", *, start: str = "ongoing") -> None:
        if start not in ("ongoing", "spike"):
            raise ValueError(f'start must be "ongoing" or "spike"; got {start!r}.')
        self.law, self.start, self.link = laws.named(law).name, start, "exp"

    @property
    def interval_law(self) -> type[laws.Law]:
        return laws.named(self.law)

    @property
    def renews(self) -> bool:
        """Whether each stretch of time starts as if with a spike."""
        return self.start == "spike"

    def unit_law(self, params: dict[str, Any], n_neurons: int) -> laws.Law:
        """Each neuron's, with a mean of one."""
        law, ones = self.interval_law, np.ones(n_neurons)
        return law.of(ones, params[law.shape_name] if law.shape_name else ones)

    def dispersion(self, attempts: Any, extra: dict[str, Any]) -> Any:
        return None

    def kernel(
        self, predictor: Array, response: Array, attempts: Any = None, **extra: Any
    ) -> Array:
        """Poisson's, under an exposure of `attempts`. See `RenewalLoss`."""
        return response * predictor - jnp.exp(predictor) * (1 if attempts is None else attempts)

    def check(self, rec: Recording) -> None:
        super().check(rec)
        if self.law != "exponential" and (coarse := rec.unresolved).any():
            message = (
                f"Steps of {rec.resolution:.3g} s hide the intervals of "
                f"{_units(rec.unit_ids, coarse)}: many are a step or less, which biases a renewal "
                "law. Pass exact spike times to from_spikes, or use Poisson() with History."
            )
            if 2 * coarse.sum() > np.sum(np.diff(rec.points.edges) > 20):
                raise ValueError(message)
            warn(message)


class RoundedRectifier(Poisson):
    """The identity link with its corner at zero rounded over `width`, for Newton's method."""

    width: float = 1.0

    def kernel(
        self, predictor: Array, response: Array, attempts: Any = None, **extra: Any
    ) -> Array:
        scaled = predictor / self.width
        log_mean = response * jnp.log(self.width) + links.softplus.times_log_mean(response, scaled)
        return log_mean - self.width * links.softplus.mean(scaled)


class Binomial(Family):
    """Counts out of `n`: a number, or the name of a signal that gives it for each bin.

    `link` is `"logit"`, `"probit"`, `"cloglog"` or a function that gives a probability.
    """

    n: int | str = eqx.field(static=True)
    named_links: ClassVar[dict[str, Link]] = {
        "logit": links.logit,
        "probit": links.probit,
        "cloglog": links.cloglog,
    }

    def __init__(self, n: int | str, link: Nonlinearity = "logit") -> None:
        if not isinstance(n, str) and (np.ndim(n) or n < 1 or n % 1):
            raise ValueError(f"n must be a whole number, 1 or more, or a signal's name; got {n}.")
        self.n, self.link = n if isinstance(n, str) else int(n), link

    @property
    def attempts_signal(self) -> str | None:
        return self.n if isinstance(self.n, str) else None

    def attempts(self, given: Any) -> Any:
        return self.n if given is None else given

    def dispersion(self, attempts: Any, extra: dict[str, Any]) -> Any:
        n = self.attempts(attempts)
        return -1 / (n + (n == 0))

    def log_likelihood(
        self, predictor: ArrayLike, response: ArrayLike, attempts: Any = None, **extra: Any
    ) -> Float[Array, " *bins"]:
        return likelihoods.binomial(predictor, response, self.attempts(attempts), self.nonlinearity)

    def kernel(
        self, predictor: Array, response: Array, attempts: Any = None, **extra: Any
    ) -> Array:
        n = self.attempts(attempts)
        return likelihoods.binomial_kernel(predictor, response, n, self.nonlinearity)

    def constant(
        self, total: Any, sum_of_squares: Any, n_bins: Any, attempts: Any
    ) -> tuple[Any, dict[str, Any]]:
        attempts = attempts.clip(min=1)
        return total.clip(SILENCE, attempts - SILENCE) / attempts, {}

    def check(self, rec: Recording) -> None:
        super().check(rec)
        self.check_attempts(rec)
        if isinstance(self.n, str):
            over = (rec.responses > rec.signal(self.n).reshape(-1, 1)).any(axis=0)
        else:
            over = rec.store.greatest() > self.n
        if over.any():
            raise ValueError(
                f"{type(self).__name__} allows counts up to {self.n!r} a bin, but "
                f"{_units(rec.unit_ids, over)} have up to {rec.store.greatest()[over].max():g}. "
                "Use a smaller dt, Poisson(), or Binomial(n) with a larger n."
            )


class Bernoulli(Binomial):
    """At most one spike a bin. `link` is as for `Binomial`."""

    def __init__(self, link: Nonlinearity = "logit") -> None:
        super().__init__(1, link)


class Gaussian(Family):
    """Real values, with a `"variance"` fitted for each neuron by maximum likelihood.

    `link` is `"identity"`, `"exp"`, `"softplus"` or a function.
    """

    link: Nonlinearity = eqx.field(static=True, converter=as_link, default="identity")
    named_links: ClassVar[dict[str, Link]] = Poisson.named_links | {"identity": links.identity}
    counts: ClassVar[bool] = False
    extra_parameters: ClassVar[tuple[str, ...]] = ("variance",)

    def log_likelihood(
        self, predictor: ArrayLike, response: ArrayLike, attempts: Any = None, **extra: Any
    ) -> Float[Array, " *bins"]:
        return likelihoods.gaussian(predictor, response, extra["variance"], self.nonlinearity)

    def kernel(
        self, predictor: Array, response: Array, attempts: Any = None, **extra: Any
    ) -> Array:
        return likelihoods.gaussian_kernel(predictor, response, self.nonlinearity)

    def constant(
        self, total: Any, sum_of_squares: Any, n_bins: Any, attempts: Any
    ) -> tuple[Any, dict[str, Any]]:
        mean = total / n_bins.clip(min=1)
        loss = (sum_of_squares - total * mean).clip(min=0) / 2
        return mean, self.best_extra(loss, n_bins, sum_of_squares)

    def noise(self, extra: dict[str, Any]) -> Any:
        return extra["variance"]

    normal_variance = noise

    def profile(self, loss: Array, n_bins: Array, sum_of_squares: Array) -> Array:
        return n_bins / 2 * jnp.log(self.best_extra(loss, n_bins, sum_of_squares)["variance"])

    def best_extra(self, loss: Any, n_bins: Any, sum_of_squares: Any) -> dict[str, Any]:
        # A floor just above the responses' rounding keeps a perfect fit finite.
        return {"variance": (2 * loss + 1e-22 * sum_of_squares + 1e-100) / n_bins.clip(min=1)}
