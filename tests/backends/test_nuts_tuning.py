"""The tuning and the retries, on a backend that records its options and does not sample."""

import numpy as np
import pytest

from beyondmeans.backends.nuts_tuning import ChainInitialization, sample_with_unit_metric
from beyondmeans.backends.protocol import SamplerOutput
from beyondmeans.backends.retries import iter_sampler_runs
from beyondmeans.config.modeling import SamplerConfig
from beyondmeans.counts import CellCounts
from fits import make_stan_data

CONFIG = SamplerConfig(chains=2)


class RecordingBackend:
    def __init__(self, step_sizes=(0.1, 0.4)):
        self.step_sizes = np.array(step_sizes)
        self.options = []

    def sample(self, data, options, threads=1):
        self.options.append(options)
        values = np.ones((options.chain_count, options.draw_count, len(data.parameters.names)))
        return SamplerOutput({}, {"step_size": self.step_sizes[:, None]}, values, cpu_seconds=1.0)


@pytest.fixture
def data():
    return make_stan_data(CellCounts.from_table([[10, 20, 4], [25, 12, 9]]))


@pytest.mark.parametrize(
    ("warmup_step_sizes", "step_size", "treedepth"),
    [((0.1, 0.4), 0.2 * 1.12, 4), ((0.5, 0.9), 0.4, 3), ((1e-5, 1e-5), 1.12e-5, 10)],
)
def test_sample_with_unit_metric_derives_step_size_and_treedepth_from_the_warmup(
    data, warmup_step_sizes, step_size, treedepth
):
    backend = RecordingBackend(warmup_step_sizes)
    sample_with_unit_metric(backend, data, CONFIG, seed=1)
    _, options = backend.options
    assert options.adapt_delta is None
    assert options.step_size == pytest.approx(step_size)
    assert options.max_treedepth == treedepth


def test_sample_with_unit_metric_includes_the_cpu_time_of_the_warmup(data):
    assert sample_with_unit_metric(RecordingBackend(), data, CONFIG, seed=1).cpu_seconds == 2


def test_sample_with_unit_metric_skips_the_warmup_given_an_initialization(data):
    backend = RecordingBackend()
    initialization = ChainInitialization(np.zeros((2, len(data.parameters.names))), 0.3, 10)
    sample_with_unit_metric(backend, data, CONFIG, seed=1, initialization=initialization)
    (options,) = backend.options
    assert options.initial_values is initialization.values
    assert options.warmup_count == 10


def test_iter_sampler_runs_retries_twice_with_an_adapted_metric():
    backend = RecordingBackend()
    list(iter_sampler_runs(backend, make_stan_data(CellCounts.from_table(np.eye(2))), [CONFIG]))
    retries = [options for options in backend.options if not options.has_unit_metric]
    assert [(retry.warmup_count, retry.draw_count, retry.adapt_delta) for retry in retries] == [
        (250, 2000, 0.95),
        (500, 3000, 0.99),
    ]


def test_iter_sampler_runs_gives_each_run_a_new_seed(data):
    backend = RecordingBackend()
    list(iter_sampler_runs(backend, data, [CONFIG]))
    assert len({options.seed for options in backend.options}) == 4
