"""Continues DistilBERT's pretraining on a new domain, masking domain-specific tokens more often. Needs keras-hub.

tfpipe build --flagfile=configs/build_bert_adaptation.flags --text=domain.csv
tfpipe build --pretrained=distilbert/distilbert-base-uncased --text=wikitext.txt --output_dir=out/general
python examples/bert_adaptation.py --flagfile=configs/bert_adaptation.flags
"""

import math
from collections import Counter

import keras_hub
import safetensors
import training
from absl import app, flags
from huggingface_hub import hf_hub_download

import tfpipe

GENERAL_DIR = flags.DEFINE_string("general_dir", None, "A dataset of general-domain text.", required=True)
MODEL_NAME = "distilbert/distilbert-base-uncased"


def load_model() -> keras_hub.models.MaskedLM:
    """Loads DistilBERT with its pretrained masked language modeling head. keras-hub loads only the backbone."""
    model = keras_hub.models.MaskedLM.from_preset(f"hf://{MODEL_NAME}", preprocessor=None)
    with safetensors.safe_open(hf_hub_download(MODEL_NAME, "model.safetensors"), "numpy") as checkpoint:
        head = model.masked_lm_head
        head._intermediate_dense.kernel.assign(checkpoint.get_tensor("vocab_transform.weight").T)
        head._intermediate_dense.bias.assign(checkpoint.get_tensor("vocab_transform.bias"))
        head._intermediate_layer_norm.gamma.assign(checkpoint.get_tensor("vocab_layer_norm.weight"))
        head._intermediate_layer_norm.beta.assign(checkpoint.get_tensor("vocab_layer_norm.bias"))
        head._bias.assign(checkpoint.get_tensor("vocab_projector.bias"))
    return model


def main(_: list[str]) -> None:
    data = training.seed_and_load_dataset()
    model = training.compile_model(load_model(), tfpipe.metrics.Perplexity())
    weighted = tfpipe.targets.Masked(weights=tfpipe.domain_weights(GENERAL_DIR.value, data))
    options = {"features": model, "bucket": True}
    # The masks of a held-out split are fixed, so the losses before and after training are comparable.
    masks = {"weighted": weighted, "uniform": "masked"}
    held_out = {name: training.make_batches(data, "validation", target=mask, **options) for name, mask in masks.items()}
    before = {name: math.log(training.evaluate_metric(model, batches)) for name, batches in held_out.items()}
    train = training.make_batches(data, "train", target=weighted, **options)
    training.fit_model(model, train)
    for name, batches in held_out.items():
        after = math.log(training.evaluate_metric(model, batches))
        print(f"Held-out loss with {name} masks: {before[name]:.2f} before, {after:.2f} after.")
    mask_counts = Counter(i for _, ids, weights in train.as_numpy_iterator() for i in ids[weights > 0].tolist())
    top_tokens = ", ".join(f"{data.vocab[i]} ({count})" for i, count in mask_counts.most_common(12))
    print(f"Most frequently masked tokens in an epoch: {top_tokens}")


if __name__ == "__main__":
    app.run(main)
