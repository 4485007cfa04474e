"""Your own Equinox module as a term: von Mises tuning to head direction, with error bars."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

import neurojax as nj


class VonMises(eqx.Module):
    preferred: jax.Array
    sharpness: jax.Array

    def __call__(self, angle):
        return self.sharpness * jnp.cos(angle - self.preferred)


rng = np.random.default_rng(0)
heading, preferred = rng.uniform(-np.pi, np.pi, 20_000), np.linspace(-1.2, 1.2, 5)
counts = rng.poisson(0.05 * np.exp(1.5 * np.cos(heading[:, None] - preferred)))
rec = nj.Recording.from_bins(counts, dt=0.01, signals={"heading": heading})

model = nj.GLM(nj.Custom("heading", VonMises(jnp.array(0.0), jnp.array(1.0))))
fit = nj.fit(model, rec, optimizer=optax.adam(0.05))  # or leave it out, for the default solver
learned, errors = fit.params["heading"], fit.standard_errors()["heading"]
width = nj.delta_method(fit, lambda p: 2 * jnp.arccos(1 - jnp.log(2) / p["heading"].sharpness))
for n, truth in enumerate(preferred):
    print(
        f"Neuron {n}: prefers {learned.preferred[n]:5.2f} ± {errors.preferred[n]:.2f} rad (truly "
        f"{truth:5.2f}); width at half height {width.lower[n]:.2f} to {width.upper[n]:.2f} rad"
    )
assert (np.abs(learned.preferred - preferred) < 4 * errors.preferred).all()
