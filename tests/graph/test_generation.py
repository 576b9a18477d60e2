import tfpipe
from tests.pretrained.support import write_model


def test_features_prompt_is_not_padded_with_end(tmp_path):
    table, fields = {"q": ["hi"], "a": ["a"]}, {"text_field": "q", "target_field": "a"}
    data = tfpipe.build(text=table, pretrained=write_model(tmp_path / "model"), output_dir=tmp_path / "out", **fields)
    assert data.vocab.pad_id == data.vocab.end_id
    prompt = data.features(["hi"], target="completion", num_steps=4, features=["token_ids", "padding_mask"])
    assert prompt["token_ids"].numpy().tolist() == [[data.vocab.start_id, *data.encode("hi"), 0, 0]]
    assert prompt["padding_mask"].numpy().tolist() == [[True, True, False, False]]
