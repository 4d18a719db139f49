import numpy as np

from beyondmeans.backends.stan_data import build_stan_data
from beyondmeans.counts import CellCounts
from fits import make_model, make_stan_data, select_group_counts


def test_build_stan_data_lists_only_narrow_blocks():
    narrow_rows = [[0, 12, 0, 0], [0, 0, 1, 0], [0, 2, 3, 0], [4, 1, 0, 0]]
    wide_rows = [[30, 40, 20, 0], [0, 1, 0, 1], [9, 0, 0, 0]]
    data = make_stan_data(CellCounts.from_table(narrow_rows + wide_rows))
    assert list(data.values["narrow_blocks"]) == list(data.block_ranks[:4] + 1)


def test_build_stan_data_ranks_a_block_without_data_last():
    counts = CellCounts.from_table([[30, 40, 20], [3, 4, 2], [9, 12, 6]])
    fitted_counts = counts.weight - select_group_counts(counts, 0)
    data = build_stan_data(counts, make_model(counts), fitted_counts)
    assert data.block_ranks.tolist() == [2, 1, 0]
    assert data.is_rank_empty.tolist() == [False, False, True]


def test_split_vector_follows_the_column_major_parameter_names():
    parameters = make_stan_data(CellCounts.from_table(np.ones((4, 4)))).parameters
    variables = parameters.split_vector(np.arange(len(parameters.names)))
    assert variables["shape_raw"].shape == (2, 3)
    assert variables["shape_raw"][1, 0] == parameters.names.index("shape_raw[2,1]")
    assert variables["shape_raw"][0, 2] == parameters.names.index("shape_raw[1,3]")
