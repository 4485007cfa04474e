import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import interpolate

from neurojax import bases

X = np.linspace(2, 7, 101)


@given(st.integers(4, 20), st.integers(0, 3))
def test_b_splines_are_scipys(n, degree):
    x = np.r_[2, np.random.default_rng(0).uniform(2, 7, 50), 7]
    knots = np.pad(np.linspace(2, 7, n - degree + 1), degree, mode="edge")
    expected = interpolate.BSpline.design_matrix(x, knots, degree).toarray()
    np.testing.assert_allclose(bases.BSpline(n, (2, 7), degree)(x), expected, atol=1e-12)


@given(st.integers(4, 20))
def test_cyclic_splines_are_scipys(n):
    x = np.linspace(-400, 800, 97)
    bump = interpolate.BSpline.basis_element(np.arange(-2, 3), extrapolate=False)
    apart = (x[:, None] * n / 360 - np.arange(n) + n / 2) % n - n / 2
    np.testing.assert_allclose(
        bases.CyclicSpline(n, 360)(x), np.nan_to_num(bump(apart)), atol=1e-12
    )


def test_closed_forms():
    fourier = np.c_[np.cos(X), np.sin(X), np.cos(2 * X), np.sin(2 * X)]
    np.testing.assert_allclose(bases.Fourier(2)(X), fourier, atol=1e-12)
    np.testing.assert_allclose(bases.Polynomial(2, (2, 7))(X), np.c_[X, X**2])
    bumps = np.exp(-0.5 * ((X[:, None] - np.arange(2, 8)) / 0.75) ** 2)
    np.testing.assert_allclose(bases.GaussianBumps(6, (2, 7))(X), bumps)
    steps = bases.Indicators(4, span=0.012).over_time(0.001)
    np.testing.assert_array_equal(steps, np.eye(4).repeat(3, axis=0))
    product = (bases.Polynomial(2, (2, 7)) * bases.Fourier(1))(np.c_[X, X])
    np.testing.assert_allclose(
        product, np.c_[X[:, None] * fourier[:, :2], X[:, None] ** 2 * fourier[:, :2]], atol=1e-12
    )


def test_log_cosines_peak_evenly_in_log_time():
    peaks = 0.1 * 11 ** (np.arange(5) / 6) - 0.1
    basis = bases.LogCosine(5, span=1.0)
    np.testing.assert_allclose(np.diag(basis(peaks)), 1)
    np.testing.assert_allclose(basis(np.array([1.0])), 0, atol=1e-12)


@given(st.integers(1, 10), st.integers(0, 100))
def test_log_cosines_are_independent_in_any_bins(n, extra):
    kernel = bases.LogCosine(n, span=(n + extra) * 0.05).over_time(0.05)
    assert kernel.shape == (n + extra, n)
    assert np.linalg.matrix_rank(kernel, rtol=1e-7) == n


@pytest.mark.parametrize(
    "kind",
    [bases.BSpline, bases.GaussianBumps, bases.Indicators, bases.LogCosine, bases.Polynomial],
)
def test_a_basis_holds_its_edge_value_and_works_in_jax(kind):
    basis, x = kind(4, (2.0, 7.0)), np.array([-1e9, 2, 4.1, 7, 1e9])
    values = basis(x)
    np.testing.assert_array_equal(values[[0, 4]], values[[1, 3]])
    np.testing.assert_allclose(jax.jit(lambda b, x: b(x))(basis, x), values, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bases.Lags(0.1), "whole number"),
        (lambda: bases.BSpline(5, span=-1), "positive"),
        (lambda: bases.BSpline(5).over_time(0.01), "span=0.1"),
        (lambda: bases.BSpline(5, span=0.02).over_time(0.01), "2 bins"),
        (lambda: bases.BSpline(5, span=300).over_time(0.001), "in seconds"),
        (lambda: bases.Matrix([[np.nan]]), "finite"),
        (lambda: bases.CyclicSpline(3), "4 or more"),
    ],
)
def test_bad_bases(make, message):
    with pytest.raises(ValueError, match=message):
        make()
