"""A reference implementation of the targets in plain Python."""

from tests.support import END, PAD, START


def truncate_longest_first(first, second, max_tokens):
    """Returns the lengths after removing one token at a time from the longer, with the tie-break of `tokenizers`."""
    first_was_longer = first > second
    while max_tokens is not None and first + second > max_tokens:
        if first > second or (first == second and not first_was_longer):
            first -= 1
        else:
            second -= 1
    return first, second


def compute_max_tokens(num_steps, special_token_count):
    return None if num_steps is None else num_steps - special_token_count


def make_encoder_row(document, num_steps):
    text, pair = document["text"], document.get("pair")
    if pair is None:
        return {"input_data": [START, *text[: compute_max_tokens(num_steps, 2)], END]}
    kept_lengths = truncate_longest_first(len(text), len(pair), compute_max_tokens(num_steps, 3))
    first, second = [START, *text[: kept_lengths[0]], END], [*pair[: kept_lengths[1]], END]
    return {"input_data": first + second, "type_ids": [0] * len(first) + [1] * len(second)}


def make_expected_row(document, target, num_steps=None):
    """Returns the unpadded features, "target" and "weights" of a document whose texts are lists of ids."""
    text, response = document["text"], document.get("response")
    if target in ("next", "completion") and response is not None:
        kept_lengths = truncate_longest_first(len(text), len(response), compute_max_tokens(num_steps, 1))
        ids = text[len(text) - kept_lengths[0] :] + response[: kept_lengths[1]]
        weights = [int(target == "next")] * kept_lengths[0] + [1] * (kept_lengths[1] + 1)
        return {"input_data": [START, *ids], "target": [*ids, [*response, END][kept_lengths[1]]], "weights": weights}
    if target == "next":
        ids = [START, *text][:num_steps]
        return {"input_data": ids, "target": [*text, END][:num_steps], "weights": [1] * len(ids)}
    row = make_encoder_row(document, num_steps)
    if target == "text":
        ids = response[: compute_max_tokens(num_steps, 1)]
        return row | {"decoder_input": [START, *ids], "target": [*ids, END], "weights": [1] * (len(ids) + 1)}
    if target == "tags":
        tags = document["tags"][: compute_max_tokens(num_steps, 2)]
        return row | {"target": [0, *tags, 0], "weights": [0, *[1] * len(tags), 0]}
    return row if target is None else row | {"target": document[target], "weights": 1}


def pad_like(row, actual):
    """Pads `row` to the lengths of `actual`. It never truncates, so a row that is too short compares unequal."""
    return {
        name: values + [PAD] * (len(actual[name]) - len(values)) if isinstance(values, list) else values
        for name, values in row.items()
    }
