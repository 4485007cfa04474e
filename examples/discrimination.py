"""A subthalamic neuron (Kramer and Eden): how well do its counts tell the coming movement?"""

from public_data import case_study

from neurojax import detection

data = case_study("subthalamic")
for milliseconds in (1000, 300, 100):
    before = (data["t"] < 0) & (data["t"] >= -milliseconds)
    counts = data["train"][:, before].sum(axis=1)
    present, absent = (counts[data["direction"] == side] for side in (0, 1))
    print(
        f"The {milliseconds} ms before the cue: {present.mean():.2f} and {absent.mean():.2f} spikes"
    )
    for measure in (detection.d_prime, detection.roc_area):
        value, _, lower, upper = measure(present, absent)
        print(f"  {measure.__name__:8} {value:.4f} ({lower:.2f} to {upper:.2f})")
    rules = {
        "these trials": detection.best_threshold(present, absent),
        "Poisson counts": detection.poisson_threshold(present.mean(), absent.mean()),
    }
    for name, rule in rules.items():
        print(f"  best for {name}: a threshold of {rule.threshold:.1f}, {rule.loss:.1%} errors")
