import pickle

import pytest
import torch

from flair_ranker.scoring.layer import FeatureBuffer


class Pairs:
    def of_rows(self, rows):
        return rows // 2


@pytest.mark.parametrize("seed", range(5))
def test_rows_come_back_in_corpus_order_after_each_round(seed):
    generator = torch.Generator().manual_seed(seed)
    features, order = torch.randn(90, 4, generator=generator), torch.randperm(90, generator=generator)[:60]
    kept, results = FeatureBuffer(order.sort().values, Pairs()), {}
    for stop in (20, 40, 60):
        for rows in order[stop - 20 : stop].split(7):
            kept.add(features[rows], rows)
        results[stop] = kept.result()
    for stop, result in results.items():
        rows = order[:stop].sort().values
        assert torch.equal(result.rows, rows)
        assert torch.equal(result.features, features[rows])
        assert torch.equal(result.groups, rows // 2)


def test_between_rounds_no_room_is_held_for_rows_that_have_not_come():
    kept = FeatureBuffer(torch.arange(1000), Pairs())
    kept.add(torch.ones(10, 256), torch.arange(10))
    kept.result()
    assert len(pickle.dumps(kept)) < 1000 * 256 * 4 / 10
