import functools

import pytest

from benchmarks.passes import agree, gradients_agree, timed_pass, training_step
from benchmarks.peers.compiling import compiled, eager
from benchmarks.racing import Prepared


@pytest.fixture
def public_parts(device, tiny):
    """`public_parts(preset)` is the whole-network peer's name, and its `compiled` or `eager`."""

    def choose(preset):
        way = compiled if not tiny and (preset == "paper" or device.type == "cuda") else eager
        return f"public parts, {way.__name__}", way

    return choose


@pytest.fixture
def race_network(race, autocast, device):
    """Races a case's forward pass or training step. `build()` gives the peer's forward pass."""

    def run(case, training, loss, name, build):
        network = case.network.train(training)

        def timed(forward):
            if training:
                return training_step(network, autocast(forward), loss)
            return timed_pass(autocast(forward), [], backward=False)

        # The two drop different values, so with dropout their gradients are only alike.
        share = 0.5 if network.settings.dropout else 0.1 if device.type == "cuda" else 0.002
        race(
            timed(lambda: network(case.inputs)),
            {name: build if isinstance(build, str) else Prepared(lambda: timed(build()))},
            check=functools.partial(gradients_agree, share=share) if training else agree,
            work=case.work(training),
        )

    return run
