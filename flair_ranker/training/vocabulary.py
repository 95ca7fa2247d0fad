"""Optimises only the rows of the vocabulary that the train split uses. The others would get no gradient anyway."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn import functional

_ROWS = "used_rows"
_WORTHWHILE = 0.5  # The largest share of the table for which this is done.


def needs_whole_table(arguments: Mapping[str, Any]) -> bool:
    """A plugin of the user's own may freeze the table, read its gradient or average it."""
    has_own_plugins = any(not type(plugin).__module__.startswith("flair.") for plugin in arguments["plugins"])
    return has_own_plugins or bool(arguments.keys() & {"reduce_transformer_vocab", "multi_gpu"})


@contextmanager
def used_rows_only(embeddings: Any, ids: Collection[int]) -> Iterator[None]:
    """Within it the table is frozen, and a copy of these rows is trained. Every state dict has the whole table."""
    table = embeddings.model.get_input_embeddings()
    is_plain = type(table) is torch.nn.Embedding and table.max_norm is None and table.weight.requires_grad
    sharers = [one for one in embeddings.model.modules() if getattr(one, "weight", None) is getattr(table, "weight", 0)]
    if not is_plain or sharers != [table] or len(ids) > _WORTHWHILE * table.num_embeddings:
        yield
        return
    used = torch.tensor(sorted({*ids, table.padding_idx} - {None}), device=table.weight.device)
    places = used.new_full((table.num_embeddings,), -1).index_copy_(
        0, used, torch.arange(len(used), device=used.device)
    )
    rows = torch.nn.Parameter(table.weight.data[used])
    padding = None if table.padding_idx is None else int(places[table.padding_idx])

    def look_up(input: torch.Tensor) -> torch.Tensor:
        found = places[input]
        if found.min() >= 0:  # As in every training step.
            return functional.embedding(found, rows, padding)
        trained = functional.embedding(found.clamp(min=0), rows, padding)
        return torch.where(found[..., None] >= 0, trained, table.weight[input])

    def on_save(module: Any, state: dict[str, Any], prefix: str, metadata: Any) -> None:
        table.weight.data[used] = state.pop(prefix + _ROWS)

    def on_load(module: Any, state: dict[str, Any], prefix: str, *details: Any) -> None:
        state[prefix + _ROWS] = state[f"{prefix}weight"][used]

    table.weight.requires_grad_(False)
    table.register_parameter(_ROWS, rows)
    table.forward = look_up
    try:
        with table.register_state_dict_post_hook(on_save), table.register_load_state_dict_pre_hook(on_load):
            yield
    finally:
        table.weight.data[used] = rows.data
        table.weight.requires_grad_(True)
        del table.forward, table._parameters[_ROWS]
