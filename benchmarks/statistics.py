"""The cost of the statistics on a coupled population: `python -m benchmarks.statistics`.

It times chosen strengths, five folds and all standard errors against a fit at fixed strengths, and
a lasso path against glum's.
"""

import argparse
import os
import resource
import sys
from dataclasses import replace

import numpy as np

import neurojax as nj
from benchmarks.measures import product_rate, timed
from benchmarks.reference import DenseProblem, flat_weights
from benchmarks.workloads import simulated


def with_penalty(model, penalty, only=nj.model.terms.Term):
    return nj.GLM(
        sum(replace(t, penalty=penalty) if isinstance(t, only) else t for t in model.terms)
    )


def against_a_fit(model, rec):
    chosen = with_penalty(model, "auto", nj.Coupling)
    fit, base = timed(lambda: nj.fit(model, rec))
    print(f"{rec.n_bins} bins x {fit.layout.size} columns x {rec.n_neurons} neurons; cold, warm")
    print(f"{'fixed strengths':24}{base[0]:7.1f} s{base[1]:7.1f} s")
    for name, job in {
        "chosen strengths": lambda: nj.fit(chosen, rec),
        "five folds": lambda: nj.cross_validate(model, rec),
        "five folds, chosen": lambda: nj.cross_validate(chosen, rec),
    }.items():
        cold, warm = timed(job)[1]
        print(f"{name:24}{cold:7.1f} s{warm:7.1f} s{warm / base[1]:7.2f} fits, warm", flush=True)
    (seconds,) = timed(fit.standard_errors, 1)[1]
    rate = product_rate()
    bare = 2 * rec.n_bins * fit.layout.size**2 * rec.n_neurons / rate
    print(
        f"{'standard errors':24}{seconds:7.1f} s{seconds / bare:16.2f} of 2 bins columns² neurons "
        f"at {rate / 1e9:.0f} GFLOP/s"
    )
    print(f"{'connectivity after them':24}{timed(lambda: nj.connectivity(fit), 1)[1][0]:7.1f} s")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


def against_glum(model, rec, n_steps, n_peers, dtype):
    """glum gets its design free, and half of its time on one thread."""
    from glum import GeneralizedLinearRegressor
    from threadpoolctl import threadpool_limits

    lasso = nj.GLM(
        sum(
            replace(t, penalty=nj.Lasso() if isinstance(t, nj.Coupling) else None)
            for t in model.terms
        )
    )
    path, (ours,) = timed(lambda: nj.penalty_path(lasso, rec, "coupling", n_steps), 1)
    print(f"{f'lasso path, {n_steps} steps':24}{ours:7.1f} s, cold", flush=True)
    dense, n = DenseProblem.of(model, rec), rec.n_neurons
    dense.ridge, design = 0, np.asfortranarray(dense.design[:, :-1], dtype)
    shape, seconds, gaps = path.fits[0].params["coupling"].shape, [], []
    for neuron in np.argsort(rec.spike_counts)[
        np.linspace(0, n - 1, 2 * n_peers + 1).astype(int)[1::2]
    ]:
        others = np.repeat(np.arange(n) != neuron, shape[2])
        penalized = np.append(np.zeros(design.shape[1] - len(others)), others)
        strengths, counts = path.strengths[:, neuron], dense.counts[neuron].astype(dtype)

        def objective(weights, strength, neuron=neuron, penalized=penalized):
            return dense.objective(neuron, weights) + strength * np.abs(weights[:-1]) @ penalized

        reached = [
            objective(flat_weights(f.params)[neuron], s)
            for f, s in zip(path.fits, strengths, strict=True)
        ]
        # The loosest tolerance that reaches the same objective.
        for tolerance in (1e-4, 3e-5, 1e-5, 3e-6, 1e-6, 1e-7):
            peer = GeneralizedLinearRegressor(
                family="poisson",
                alpha=(strengths / rec.n_bins).tolist(),
                alpha_search=True,
                l1_ratio=1,
                P1=penalized.astype(dtype),
                gradient_tol=tolerance,
            )
            with threadpool_limits(1):
                (taken,) = timed(lambda p=peer, y=counts: p.fit(design, y), 1)[1]
            weights = np.column_stack([peer.coef_path_, peer.intercept_path_]).astype(float)
            gap = np.subtract(list(map(objective, weights, strengths)), reached)
            if gap.max() < 0.01:
                break
        seconds.append(taken / 2)
        gaps.append(gap)
    theirs = np.mean(seconds) * n
    print(
        f"{'glum, scaled':24}{theirs:7.1f} s at {tolerance}, {theirs / ours:.0f}x ours; "
        f"its objective less ours: {np.min(gaps):.4f} to {np.max(gaps):.4f} nats"
    )


def main():
    if slowing := {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"} & set(os.environ):
        clean = {name: value for name, value in os.environ.items() if name not in slowing}
        os.execve(sys.executable, sys.orig_argv, clean)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="of 100 neurons and 5 minutes")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=10, help="of the lasso path; 0 to skip it")
    parser.add_argument("--peers", type=int, default=2, help="neurons that glum fits")
    parser.add_argument("--dtype", default="float64", help="of glum's design")
    options = parser.parse_args()
    workload = simulated(options.scale, options.seed)
    rec = workload.recording()
    against_a_fit(workload.model, rec)
    if options.steps:
        against_glum(workload.model, rec, options.steps, options.peers, options.dtype)


if __name__ == "__main__":
    main()
