"""From a bound problem to every neuron's optimum. `solve` drives the rest."""
