"""The cricket's cercal system: four rectified-cosine cells tell the direction of the wind."""

import numpy as np

import neurojax as nj

cells = nj.coding.RectifiedCosine([45, 135, 225, 315], peak=40, threshold=-0.14, period=360)
code = nj.coding.Code(cells, window=1.0)
directions = np.arange(45, 136, 15)  # from one cell's preferred direction to the next's

decoders = {
    "vector": lambda counts: nj.decode.population_vector(code, counts).estimate,
    "ML": lambda counts: nj.decode.bayes(code, counts, grid=360, refine=True).ml,
    "Bayes": lambda counts: nj.decode.bayes(code, counts, grid=360).mean,
}
errors = {
    name: nj.coding.performance(code, decoder, directions, repeats=4000).mse ** 0.5
    for name, decoder in decoders.items()
}
errors["bound"] = nj.coding.cramer_rao(code, directions) ** 0.5

print("Root mean squared error, in degrees, from one second of Poisson spikes")
print(f"{'wind':8}" + "".join(f"{direction:6}" for direction in directions))
for name, row in errors.items():
    print(f"{name:8}" + "".join(f"{error:6.2f}" for error in row))
print("The bound is for unbiased decoders, so a biased one can pass under it.")
